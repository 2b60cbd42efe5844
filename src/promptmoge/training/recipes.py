"""Training recipes. Nothing heavy is imported, so that the command line can list them quickly."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from promptmoge.types.exceptions import InputError

CROPS_PER_FRAME = 20  # of S's training, by default
_MAY_BE_ZERO = ("seed", "workers", "refiner_steps", "teacher_refine_steps", "ablation_steps")
_MAX_NUMBER = 2**31
_MIN_SIZE, _MIN_GRID = 32, 8


def _check_number(name: str, number: float) -> None:
    if name.endswith("_share"):
        allowed, bounds = 0 <= number <= 1, "from 0 to 1"
    elif name in _MAY_BE_ZERO:
        allowed, bounds = 0 <= number <= _MAX_NUMBER, "at least 0, and under 2^31"
    else:
        allowed, bounds = 0 < number <= _MAX_NUMBER, "above 0, and under 2^31"
    if not allowed:
        raise InputError(f"{name} must be {bounds}")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What the trainer needs of every recipe."""

    steps: int
    """Optimiser steps in all."""
    batch_size: int
    """Samples in each step."""
    seed: int = 0
    """Fixes the initial weights and all data."""
    workers: int = 0
    """Processes that make data; 0 makes it in the training process. A GPU needs one on every core."""
    validate_every: int = 1000
    """Steps between validations."""
    save_every: int = 200
    """Steps between checkpoints."""
    tensorboard: bool = False
    """Log the losses, validations and pictures for TensorBoard."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            numbers = value if isinstance(value, tuple) else (value,)
            for number in numbers:
                if type(number) in (int, float):
                    _check_number(name, number)


@dataclass(frozen=True, kw_only=True)
class OnFrames(Recipe):
    """What the recipes that read data sets share."""

    data: tuple[Path, ...] = ()
    """ARKitScenes, Hypersim, frame folders or your own scans. By default rooms that are rendered on the fly."""
    rooms: int = 500
    """How many rooms to render, if there is no data."""
    size: tuple[int, int] | None = None
    """Height and width of the crops. By default 504×672 at 1,200 tokens, and in proportion."""
    grid: tuple[int, int] | None = None
    """The sensor's grid. By default 192×256 at 1,200 tokens, and in proportion."""
    validation_frames: int = 16
    """Frames of held-out rooms in each validation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, sides, least in (("size", self.size, _MIN_SIZE), ("grid", self.grid, _MIN_GRID)):
            if sides and min(sides) < least:
                raise InputError(f"{name} must be at least {least} {least}")


@dataclass(frozen=True, kw_only=True)
class Sensor(OnFrames):
    """Learn to simulate a sensor's depth and confidence, from pairs of its readings and the truth."""

    steps: int = 6000
    """Optimiser steps in all."""
    batch_size: int = 16
    """Frames in each step."""
    learning_rate: float = 3e-4
    """Peak rate."""
    form: Literal["dense", "beams"] = "dense"
    """dense gives ARKit's map; beams gives what one pulse of 112 beams would."""
    width: int = 32
    """Channels at the finest of the network's four levels."""


@dataclass(frozen=True, kw_only=True)
class OfMoge(OnFrames):
    """What training and compressing the report's models share."""

    batch_size: int = 4
    """Frames in each step, over all processes. With both kinds of data, one in four is synthetic."""
    base: Path | None = None
    """MoGe-3's model.pt; by default from the Hugging Face hub."""
    teacher: Path | None = None
    """The frozen, image-only teacher. By default the model that training starts from, with its prompt bypassed."""
    teacher_refine_steps: int = 1
    """Refinement steps of the teacher, which sharpen the edges that it teaches."""
    tokens: int = 1200
    """The encoder's resolution."""
    precision: Literal["float32", "bfloat16"] | None = None
    """Of the encoder and the refiner; by default bfloat16 where the device has it."""
    checkpointing: bool = True
    """Recompute activations, to save memory."""
    sensor: Path | None = None
    """A learned simulator for synthetic frames, from train sensor. By default the hand-written one."""
    beam_sensor: Path | None = None
    """A learned simulator of the beam form. By default 112 readings are kept and the rest filled from them."""
    beam_share: float = 0.05
    """Prompts that are redrawn through the 112-beam sensor. The report's released recipe has 0."""
    scattered_share: float = 0.1
    """Prompts that lose readings at random. The report's has 0."""
    replay_share: float = 0.1
    """Samples that bypass the prompt path and copy the teacher, against forgetting. The report's has 0."""
    replay: Path | None = None
    """A folder of any photos to replay; by default the training photos."""
    agreeing_fidelity: bool = True
    """Hold the output only to readings that agree with the truth. The report's holds it to all confident ones."""
    thin_weight: float = 3.0
    """What the near side of an edge counts for when the refiner is trained. The report's has 1."""
    teacher_edges: bool = True
    """Pull the output's edges to the teacher's. That needs a teacher with sharp ones, such as MoGe-3."""
    metric_weight: float = 1.0
    """Of the loss on depth in metres, beside the report's fourteen others."""
    prompt_noise: float = 0.15
    """Added to the log of a wholly uncertain reading, as a standard deviation."""
    unprompted_share: float = 0.25
    """Samples whose readings are all removed. Beside real frames, so are half of the other synthetic ones'."""
    detach_fit: bool = False
    """An ablation: no gradient through the metric fit."""


@dataclass(frozen=True, kw_only=True)
class Paper(OfMoge):
    """Train the report's model: the prompt path and the decoder, then the refiner."""

    model: str = "MoGe-3"
    """What to start from: MoGe-3, to make L; or L, A, B or a model folder, to fine-tune it."""
    steps: int = 12_000
    """Steps of the prompt path and the decoder."""
    refiner_steps: int = 3000
    """Steps of the refiner, afterwards."""
    prompt_rate: float = 5e-5
    """Peak rate of the stem and the pyramid."""
    gate_rate: float = 2e-4
    """Peak rate of their gates."""
    decoder_rate: float = 2e-5
    """Peak rate of the neck and the heads."""
    refiner_rate: float = 2e-4
    """Peak rate of the refiner."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """muon, for the convolutions alone, needs fewer steps. The report's is adamw."""
    stem_width: int = 256
    """Channels of a new stem."""
    pyramid_widths: tuple[int, ...] | None = None
    """Channels of a new pyramid, coarse to fine. By default 16, 32 and so on."""
    paths: Literal["both", "tokens", "pyramid"] = "both"
    """An ablation: where the prompt enters."""
    zero: Literal["gates", "projections"] = "gates"
    """An ablation: what starts at zero."""
    tensorboard: bool = True
    """Log the losses, validations and pictures for TensorBoard."""


@dataclass(frozen=True, kw_only=True)
class Compression(OfMoge):
    """Compress one of the report's models for a device."""

    model: str
    """What is compressed."""
    to: Literal["A", "B"]
    """A has a cheap pyramid and a narrow int8 refiner. B also has one level fewer."""
    steps: int = 5000
    """Steps of A's refiner. B's fine-tuning takes 1.8 times as many, and its refiner 0.6."""
    pyramid_steps: int | None = None
    """Steps of the pyramid, which are far cheaper. By default as many."""
    batch_size: int = 3
    """Frames in each step, over all processes."""
    rate_scale: float = 1.0
    """Multiplies the report's learning rates, which suit its full-size model."""


@dataclass(frozen=True, kw_only=True)
class MogeErrors(OfMoge):
    """Add the two error heads to one of the report's models, and calibrate them."""

    model: str
    """What gets them."""
    learning_rate: float = 1e-3
    """Peak rate."""


@dataclass(frozen=True, kw_only=True)
class Miniature(Paper):
    """The report's recipe from end to end, on rendered rooms and a tiny model, with no download."""

    teacher_steps: int = 150
    """Steps that make the image-only teacher, from nothing."""
    steps: int = 150
    refiner_steps: int = 20
    rooms: int = 12
    tokens: int = 12
    size: tuple[int, int] | None = (48, 64)
    grid: tuple[int, int] | None = (24, 32)
    teacher_refine_steps: int = 0
    prompt_rate: float = 2e-3
    gate_rate: float = 8e-3
    decoder_rate: float = 8e-4
    refiner_rate: float = 1e-3
    stem_width: int = 16
    pyramid_widths: tuple[int, ...] | None = (16, 16, 16, 24, 24)
    checkpointing: bool = False
    tensorboard: bool = False


@dataclass(frozen=True, kw_only=True)
class Proof(Miniature):
    """Show that the recipe learns: a teacher on facebook/dinov2-small, prompted, ablated, compressed and scored."""

    teacher_steps: int = 1500
    steps: int = 6000
    refiner_steps: int = 300
    ablation_steps: int = 500
    """Steps of each ablation and of their control; 0 for none."""
    compression_steps: int = 200
    """As the steps of compress."""
    test_rooms: int = 40
    """Unseen rooms that the results are scored on."""
    rooms: int = 300
    tokens: int = 48
    size: tuple[int, int] | None = (96, 128)
    stem_width: int = 64
    # The report's settings tune a decoder that already knows depth. This one must learn it, in far fewer steps.
    optimiser: Literal["adamw", "muon"] = "muon"
    prompt_rate: float = 7e-4  # at six times this, the stem's activations grow until they die or drown the tokens
    gate_rate: float = 4e-3
    metric_weight: float = 20.0
    prompt_noise: float = 0.02
    unprompted_share: float = 0.05
    teacher_edges: bool = False
    validate_every: int = 250
