"""The shapes of a MoGe-3 or PromptMoGe network. The values always come from a checkpoint."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class EncoderConfig:
    width: int
    blocks: int
    taps: tuple[int, ...]  # blocks whose output is read
    out_width: int


@dataclass(frozen=True)
class LadderConfig:
    """Every tuple runs from the coarsest level to the finest."""

    inputs: tuple[int, ...]
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    resamplers: tuple[Literal["conv_transpose", "bilinear"], ...]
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
    neck: LadderConfig
    heads: dict[str, LadderConfig]  # points, normal, mask and perhaps sensor_error
    scale_widths: tuple[int, ...]
    refiner: RefinerConfig
    prompt: PromptConfig | None
    token_range: tuple[int, int]
