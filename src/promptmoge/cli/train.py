"""`promptmoge train` and `promptmoge compress`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro

from promptmoge.cli.options import listing_first
from promptmoge.training.recipes import Compression, Miniature, MogeErrors, Paper, Proof, Recipe, Sensor
from promptmoge.training.small_recipes import Errors, Small

if TYPE_CHECKING:
    from promptmoge.training.distributed import DistributedContext
    from promptmoge.training.task import Task

T = TypeVar("T", bound=Recipe)


@dataclass(frozen=True, kw_only=True)
class _Run:
    out: Path
    """The folder for the model and its checkpoints. The same command again resumes a run that was stopped."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""

    def run(self) -> None:
        from promptmoge.io.atomic import locked
        from promptmoge.training.distributed import DistributedContext

        distributed = DistributedContext(self.device)
        with locked(self.out) if distributed.is_main_process else nullcontext():
            if distributed.is_main_process:
                self._print_notes()
            self.train(distributed)
        if distributed.is_main_process:
            print(f"Wrote the result to {self.out}")

    def _print_notes(self) -> None:
        """Opening the data here also reconstructs any scan before workers fork, which CUDA would not survive."""
        from promptmoge.training.mixture import open_all

        for data in open_all(getattr(self, "data", ())):
            for note in data.notes:
                print(f"{data.name}: {note}")

    def train(self, distributed: "DistributedContext") -> None:
        raise NotImplementedError

    def run_task(
        self, task: Callable[[T, "DistributedContext"], "Task"], kind: type[T], distributed: "DistributedContext"
    ) -> None:
        from promptmoge.training.trainer import claim, train

        claim(self.out)  # before the task reads or renders anything
        recipe = _recipe(self, kind)
        train(task(recipe, distributed), recipe, self.out)


def _recipe(command: "_Run", kind: type[T], **changes: Any) -> T:
    """From the command's options of the same names. One that the command lacks keeps the recipe's default."""
    options = {field.name: getattr(command, field.name) for field in fields(kind) if hasattr(command, field.name)}
    return kind(**options | changes)


@listing_first("out", "start_from", "data", "textures", "steps", "batch_size", "device", "workers")
@dataclass(frozen=True, kw_only=True)
class TrainSmall(_Run, Small):
    """Train S on rendered scenes and your own scans."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.inference.loading import PACKAGED
        from promptmoge.training.small import SmallTask

        is_packaged = str(self.start_from).upper() == "S"
        command = replace(self, start_from=PACKAGED) if is_packaged else self
        command.run_task(SmallTask, Small, distributed)


@listing_first("out", "start_from", "data", "steps", "device", "workers")
@dataclass(frozen=True, kw_only=True)
class TrainErrors(_Run, Errors):
    """Give a trained model its two error heads, and calibrate them. Its depth does not change."""

    start_from: Annotated[Path | None, tyro.conf.arg(aliases=["--model"])] = None
    """S, L, A, B, a checkpoint, or a model folder. By default S."""
    learning_rate: float | None = None  # type: ignore[assignment]
    """Peak rate. By default 0.006 for S, and 0.001 for the others."""
    base: Path | None = None
    """For L, A and B: MoGe-3's model.pt; by default from the Hugging Face hub."""
    tokens: int = MogeErrors.tokens
    """For L, A and B: the encoder's resolution."""
    rooms: int = MogeErrors.rooms
    """For L, A and B: how many rooms to render, if there is no data."""
    grid: tuple[int, int] | None = None
    """For L, A and B: the sensor's grid. By default 192×256 at 1,200 tokens, and in proportion."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.inference.loading import read_plain
        from promptmoge.training.error_heads import errors_task
        from promptmoge.training.trainer import claim, train

        claim(self.out)
        name = str(self.start_from or "S")
        of_small = _recipe(
            self,
            Errors,
            start_from=None if name.upper() == "S" else self.start_from,
            learning_rate=self.learning_rate or Errors.learning_rate,
        )
        of_moge = _recipe(
            self,
            MogeErrors,
            model=name,
            learning_rate=self.learning_rate or MogeErrors.learning_rate,
            validation_frames=self.validation_batches,
        )
        train(*errors_task(read_plain(name, self.base), of_small, of_moge, distributed), self.out)


@listing_first("out", "data", "form", "steps", "device", "workers")
@dataclass(frozen=True, kw_only=True)
class TrainSensor(_Run, Sensor):
    """Learn to simulate a sensor, from pairs of its readings and the truth."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.training.sensor import SensorTask

        self.run_task(SensorTask, Sensor, distributed)


@listing_first("out", "model", "data", "steps", "refiner_steps", "batch_size", "device", "workers", "base")
@dataclass(frozen=True, kw_only=True)
class TrainPaper(_Run, Paper):
    """Make the report's model L from MoGe-3, or fine-tune L, A or B."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.inference.loading import read_moge
        from promptmoge.training.paper import train_paper

        train_paper(read_moge(self.model, self.base), _recipe(self, Paper), distributed, self.out)


@listing_first("out", "teacher_steps", "steps", "refiner_steps", "device")
@dataclass(frozen=True, kw_only=True)
class TrainMiniature(_Run, Miniature):
    """The report's recipe on a tiny model and rendered rooms, in a minute, with no download."""

    model: tyro.conf.Suppress[str] = Miniature.model  # it starts from a teacher that it trains itself

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.experiments.proof import train_miniature

        train_miniature(_recipe(self, Miniature), distributed, self.out)


@listing_first(
    "out", "teacher_steps", "steps", "refiner_steps", "ablation_steps", "compression_steps", "device", "workers"
)
@dataclass(frozen=True, kw_only=True)
class TrainProof(_Run, Proof):
    """The report's recipe on facebook/dinov2-small, with ablations, compression and a table of results."""

    model: tyro.conf.Suppress[str] = Proof.model

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.experiments.proof import run_proof

        print(run_proof(_recipe(self, Proof), distributed, self.out))


@listing_first("model", "to", "out", "data", "steps", "device", "workers", "base")
@dataclass(frozen=True, kw_only=True)
class Compress(_Run, Compression):
    """Compress a prompted model into the report's A or B."""

    model: tyro.conf.Positional[str]
    """L, a checkpoint, or a folder that train made."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.compression.compress import compress
        from promptmoge.inference.loading import read_moge

        records = compress(read_moge(self.model, self.base), _recipe(self, Compression), distributed, self.out)
        ranges = records["rescaling"]
        print("Activations: " + ", ".join(f"{name} {value:.4g}" for name, value in ranges.items()))


RECIPES = {
    command.__name__.removeprefix("Train").lower(): command
    for command in (TrainSmall, TrainErrors, TrainPaper, TrainSensor, TrainMiniature, TrainProof)
}
