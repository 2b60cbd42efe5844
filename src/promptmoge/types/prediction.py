"""What `infer` returns."""

from dataclasses import dataclass

from torch import Tensor

OUTPUTS = ("depth", "points", "normal", "mask", "intrinsics", "metric_fit", "uncertainty", "sensor_err")
MAPS = ("depth", "uncertainty", "intrinsics")  # all that fusion and the viewer need


@dataclass
class Report:
    """What was assumed and fitted for one frame."""

    measured: bool  # false without a sensor: the scale is then the network's guess
    intrinsics_source: str  # "given", "EXIF", "estimated" or "typical phone"
    calibrated: bool
    coverage: float  # share of the sensor's cells that held a reading
    confident: float  # share that held a high-confidence one
    fitted: bool  # whether scale and shift were fitted; S follows the sensor and needs no fit


class Prediction(dict[str, Tensor]):
    """Tensors by name, at the photo's size, and a `report`.

    `depth` [H, W] metres along the optical axis; `points` [H, W, 3] with x right, y down, z forward;
    `normal` [H, W, 3] towards the camera; `mask` [H, W], outside which depth and points are infinite;
    `intrinsics` [3, 3] divided by the photo's width and height; `metric_fit` (scale, shift). Where the model has
    the heads: `uncertainty` [H, W], the metres that the error stays within on 90 % of pixels, and `sensor_err`, the
    sensor's expected relative error, on a grid of its own.
    """

    report: Report
