"""S as one graph of fixed shapes, from a photo and a sensor's readings to metres.

It always halves ARKit's grid, and no other. What `infer` decides frame by frame, such as registration, is not in it.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.device.reference import Reference, Size
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import GUIDE_SCALE
from promptmoge.models.small.preparation import halved, may_halve_arkit
from promptmoge.types.checks import READING_METRES

_POLYCAM_STEP = 127  # its confidence is 0, 127 or 255


def whole_multiple(photo: Size, sensor: Size) -> Size:
    """The photo size nearest to `photo` that makes every resize whole. A fractional one leaves the Neural Engine."""
    scale = GUIDE_SCALE * max(1, round(photo[1] / (GUIDE_SCALE * sensor[1])))
    return scale * sensor[0], scale * sensor[1]


def _on_graphs_grid(model: SmallModel, depth: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    return halved(depth, confidence) if may_halve_arkit(model.config, depth.shape[2:]) else (depth, confidence)


def expected_of(model: SmallModel, frame: Reference) -> np.ndarray:
    """[H, W] metres from the network in PyTorch."""
    photo, depth, confidence = map(torch.from_numpy, frame)
    readings = _on_graphs_grid(model, depth[None, None], confidence[None, None].float())
    log_depth = model(photo.permute(2, 0, 1)[None], *readings)
    return log_depth.exp()[0, 0].numpy()


class SmallGraph(nn.Module):
    """Takes float [1, 3, H, W] in 0–255 and two [1, 1, h, w] maps. Gives depth, and uncertainty if S has that head."""

    def __init__(self, model: SmallModel) -> None:
        super().__init__()
        self.model = model.eval()
        self.outputs = ["depth", "uncertainty"] if model.errors else ["depth"]

    def guide(self, photo: Tensor, size: Size) -> Tensor:
        """Core ML silently drops antialiasing, so this averages, after enlarging to a whole multiple if it must."""
        factor = math.ceil(photo.shape[3] / size[1])
        multiple = (factor * size[0], factor * size[1])
        if photo.shape[2:] != multiple:
            photo = F.interpolate(photo, multiple, mode="bilinear")
        return F.avg_pool2d(photo, factor)

    def forward(self, image: Tensor, lidar_depth: Tensor, lidar_conf: Tensor) -> tuple[Tensor, ...]:
        is_reading = lidar_depth.clamp(*READING_METRES) == lidar_depth  # false for NaN too
        readings, confidence = _on_graphs_grid(self.model, torch.where(is_reading, lidar_depth, 0.0), lidar_conf)
        guide = self.guide(image, (GUIDE_SCALE * readings.shape[2], GUIDE_SCALE * readings.shape[3]))
        result = self.model.run(guide, readings, confidence)
        depth = result.depth(image)
        heads = self.model.errors
        return (depth, heads.estimate(result, lidar_depth.shape[2:]).uncertainty(depth)) if heads else (depth,)


class OnnxGraph(SmallGraph):
    """Takes and gives arrays shaped and typed as `infer` does."""

    def guide(self, photo: Tensor, size: Size) -> Tensor:
        return F.interpolate(photo, size, mode="bilinear", antialias=True).round()

    def forward(self, image: Tensor, lidar_depth: Tensor, lidar_conf: Tensor) -> tuple[Tensor, ...]:
        confidence = lidar_conf.float()
        confidence = torch.where(confidence > 2, (confidence / _POLYCAM_STEP).floor(), confidence)
        photo = image.float().permute(2, 0, 1)[None]
        maps = super().forward(photo, lidar_depth[None, None], confidence[None, None])
        return tuple(x[0, 0] for x in maps)
