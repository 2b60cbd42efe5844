"""What every depth model offers to `infer`. Nothing outside `models` needs to know which family it holds."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from promptmoge.models.precision import Precision


class Batch(NamedTuple):
    """Checked frames of one size, on the CPU."""

    image: Tensor  # [B, 3, H, W] uint8
    depth: Tensor | None  # [B, 1, h, w] calibrated metres; 0 = no reading
    confidence: Tensor | None  # [B, 1, h, w] uint8 0, 1 or 2
    intrinsics: Tensor | None  # [B, 3, 3] float32, divided by the photo's width and height


@dataclass(frozen=True)
class Options:
    """The settings of the report's models, as `infer` documents them. A model ignores those it has no use for."""

    refine_steps: int = 1
    num_tokens: int = 1200
    gauge_poly: int = 2
    fill: bool = True


class Outputs(NamedTuple):
    tensors: dict[str, Tensor]  # the keys of a `Prediction`, each with a leading batch axis
    intrinsics_source: str  # what stands in for the intrinsics when a batch has none
    fitted: bool  # whether scale and shift were fitted to the sensor


class DepthModel(nn.Module, ABC):
    precision: Precision = "float32"
    scale_free: ClassVar[bool] = False
    """Whether its geometry comes from the photo and is then fitted to the sensor, so that it also runs with none."""

    @abstractmethod
    def for_inference(self, device: torch.device, precision: Precision, cuda_kernels: bool = False) -> Self:
        """Turns the trainable modules, in place, into the fastest form for this device."""

    @abstractmethod
    def predict(self, batch: Batch, options: Options, wanted: Collection[str]) -> Outputs:
        """Prepares the input as this family needs it, and returns at least the `wanted` outputs that it has."""
