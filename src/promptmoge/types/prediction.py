"""What `infer` returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from promptmoge.geometry.support import supported

OUTPUTS = ("depth", "points", "normal", "mask", "intrinsics", "metric_fit", "uncertainty", "sensor_err")
MAPS = ("depth", "uncertainty", "intrinsics")  # all that fusion and the viewer need


class SensorMaps(NamedTuple):
    depth: np.ndarray  # [h, w] float32 metres; 0 = no reading
    confidence: np.ndarray  # [h, w] uint8 0, 1 or 2


@dataclass
class Report:
    """What was assumed, mended and fitted for one frame."""

    measured: bool  # false without a sensor: the scale is then the network's guess
    intrinsics_source: str  # "given", "EXIF", "estimated" or "typical phone"
    calibrated: bool = False
    coverage: float = 0  # share of the sensor's cells that held a reading
    confident: float = 0  # share that held a high-confidence one
    fitted: bool = False  # whether scale and shift were fitted; S follows the sensor and needs no fit
    enlargement: str | None = None  # "nearest", "bilinear" or "bicubic", if the depth came enlarged and that was undone
    sensor_shift: tuple[float, float] = (0, 0)  # cells to the right and down that the model moved the readings
    # False if the photo lacks the depth's outlines, which widens the uncertainty. None if either has too few to tell.
    matches_photo: bool | None = None


class Prediction(dict[str, Tensor]):
    """Tensors by name, at the photo's size, and a `report`.

    `depth` [H, W] metres along the optical axis; `points` [H, W, 3] with x right, y down, z forward;
    `normal` [H, W, 3] towards the camera; `mask` [H, W], outside which depth and points are infinite;
    `intrinsics` [3, 3] divided by the photo's width and height; `metric_fit` (scale, shift). Where the model has
    the heads: `uncertainty` [H, W], the metres that the error stays within on 90 % of pixels, and `sensor_err`, the
    sensor's expected relative error, on a grid of its own.
    """

    report: Report
    size: tuple[int, int]  # the photo's height and width
    sensor: SensorMaps | None  # the readings as they were used: calibrated, on their own grid, and moved into place

    def support(self) -> Tensor:
        """[H, W] on the CPU: false where no reading supports the depth, as in the sky. All true with no sensor."""
        if self.sensor is None:
            return torch.ones(self.size, dtype=torch.bool)
        return torch.from_numpy(supported(*self.sensor, self.size))
