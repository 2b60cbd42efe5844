"""S as one graph of fixed shapes, from a photo and a sensor's readings to metres."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.device.manifest import Reference
from promptmoge.models.small.layers import compose
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import GUIDE_SCALE
from promptmoge.types.checks import READING_METRES


def expected_of(model: SmallModel, frame: Reference) -> np.ndarray:
    """PyTorch's depth with no cell split or merged, since a fixed graph cannot choose that frame by frame."""
    photo, depth, confidence = map(torch.from_numpy, frame)
    return model(photo.permute(2, 0, 1)[None], depth[None, None], confidence[None, None].float()).exp()[0, 0].numpy()


class SmallGraph(nn.Module):
    """Takes float [1, 3, H, W] in 0–255 and two [1, 1, h, w] maps. Gives depth, and uncertainty if S has that head."""

    def __init__(self, model: SmallModel) -> None:
        super().__init__()
        self.model, self.outputs = model.eval(), ["depth", "uncertainty"] if model.errors else ["depth"]

    def guide(self, photo: Tensor, size: list[int]) -> Tensor:
        """Core ML drops antialiasing without a word, so this enlarges to a whole multiple and averages."""
        factor = math.ceil(photo.shape[3] / size[1])
        return F.avg_pool2d(F.interpolate(photo, [factor * side for side in size], mode="bilinear"), factor)

    def forward(self, image: Tensor, lidar_depth: Tensor, lidar_conf: Tensor) -> tuple[Tensor, ...]:
        nearest, farthest = READING_METRES
        depth = torch.where(torch.logical_and(lidar_depth >= nearest, lidar_depth <= farthest), lidar_depth, 0.0)
        guide = self.guide(image, [GUIDE_SCALE * side for side in depth.shape[2:]])
        result = self.model.run_on_guide(guide, depth, lidar_conf)
        metres = compose(result.layers, image).exp()
        return (metres, self.model.errors.bound(self.model.errors(result), metres)) if self.model.errors else (metres,)


class OnnxGraph(SmallGraph):
    """Takes and gives arrays shaped and typed as `infer` does."""

    def guide(self, photo: Tensor, size: list[int]) -> Tensor:
        return F.interpolate(photo, size, mode="bilinear", antialias=True).round()

    def forward(self, image: Tensor, lidar_depth: Tensor, lidar_conf: Tensor) -> tuple[Tensor, ...]:
        levels = lidar_conf.float()
        levels = torch.where(levels > 2, (levels / 127).floor(), levels)  # Polycam's 0, 127 and 255
        maps = super().forward(image.float().permute(2, 0, 1)[None], lidar_depth[None, None], levels[None, None])
        return tuple(x[0, 0] for x in maps)
