"""The shapes of a MoGe-3 or PromptMoGe network. A checkpoint carries its own."""

from dataclasses import dataclass
from typing import Any, Literal

Resampler = Literal["conv_transpose", "bilinear"]
LOW_CONFIDENCE_WEIGHT = 0.15  # low confidence is a heuristic, and such readings are often right
ERROR_HEADS = ("sensor_error", "model_error")  # they only read the neck, and run only with a prompt


@dataclass(frozen=True)
class EncoderConfig:
    width: int
    blocks: int
    taps: tuple[int, ...]  # blocks whose output is read
    out_width: int


@dataclass(frozen=True)
class ConvStackConfig:
    """A convolution stack: the neck or a head. Every tuple runs from the coarsest level to the finest."""

    inputs: tuple[int, ...]
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    resamplers: tuple[Resampler, ...]
    outputs: tuple[int | None, ...]
    output_kernel: int = 1
    expansion: int = 1  # of the width inside a residual block


@dataclass(frozen=True)
class RefinerConfig:
    widths: tuple[int, ...]  # fine to coarse
    down_blocks: tuple[int, ...]  # fine to coarse
    bottleneck_blocks: int
    up_blocks: tuple[int, ...]  # coarse to fine
    bins_per_unit: float  # of log depth
    sees_sensor: bool = False
    weight_floor: float = 0.0  # what a confidence-0 reading still counts for
    separate_uv: bool = False  # position has its own projection, which leaves the int8 layer an aligned width
    int8: bool = False


@dataclass(frozen=True)
class PromptConfig:
    stem_width: int
    inject_blocks: tuple[int, ...]
    pyramid_widths: tuple[int, ...] | None  # coarse to fine


@dataclass(frozen=True)
class MogeConfig:
    encoder: EncoderConfig
    neck: ConvStackConfig
    heads: dict[str, ConvStackConfig]  # points, normal, mask and perhaps the ERROR_HEADS
    scale_widths: tuple[int, ...]
    refiner: RefinerConfig
    prompt: PromptConfig | None
    token_range: tuple[int, int]

    @staticmethod
    def from_json(entry: dict[str, Any]) -> "MogeConfig":
        """The inverse of `dataclasses.asdict` and JSON."""
        return MogeConfig(
            encoder=EncoderConfig(**with_tuples(entry["encoder"])),
            neck=ConvStackConfig(**with_tuples(entry["neck"])),
            heads={name: ConvStackConfig(**with_tuples(head)) for name, head in entry["heads"].items()},
            scale_widths=tuple(entry["scale_widths"]),
            refiner=RefinerConfig(**with_tuples(entry["refiner"])),
            prompt=PromptConfig(**with_tuples(entry["prompt"])) if entry["prompt"] else None,
            token_range=tuple(entry["token_range"]),
        )


def with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    """A configuration's fields as they were before JSON turned its tuples into lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def original_pyramid_widths(levels: int) -> tuple[int, ...]:
    """L's pyramid, which is widest where it is finest."""
    return tuple(16 << level for level in range(levels))


def sensor_error_head(
    neck: ConvStackConfig, levels: int, widths: tuple[int, ...] = (256, 128, 64, 32, 16)
) -> ConvStackConfig:
    doublings: tuple[Resampler, ...] = tuple("conv_transpose" for _ in range(levels - 2))
    return ConvStackConfig(
        inputs=neck.widths[:levels],
        widths=widths[:levels],
        blocks=(0, 1, 1, 1, 0)[:levels],
        resamplers=(*doublings, "bilinear"),
        outputs=(None,) * (levels - 1) + (1,),
    )
