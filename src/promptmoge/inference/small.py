"""Runs S on any sensor grid. It fills holes itself and follows the sensor, so it skips the fill, fit and gauge."""

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.core.geometry import surface_normals, unproject
from promptmoge.models.precision import computing_in, exact_convolutions
from promptmoge.models.small.network import SmallModel

_MOST_CELLS = 640 * 480  # time and memory follow the grid, and no phone measures more finely than this
_SPARSEST = 0.004  # the lowest share of cells with a reading that S is trained on
_FEWEST_CELLS = 64 * 48


def _working_grid(depth: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    """Halves a grid while it is very large or nearly empty, averaging the readings that come to share a cell."""
    while True:
        valid, cells = (depth > 0).float(), depth[0].numel()
        if cells <= _MOST_CELLS and (cells <= _FEWEST_CELLS or valid.mean((1, 2, 3)).max() >= _SPARSEST):
            return depth, confidence
        size = ((depth.shape[2] + 1) // 2, (depth.shape[3] + 1) // 2)
        cover = F.adaptive_avg_pool2d(valid, size).clamp(min=1e-6)
        depth, confidence = (F.adaptive_avg_pool2d(x * valid, size) / cover for x in (depth, confidence))


def run_small(
    model: SmallModel, photo: Tensor, sensor: Tensor, confidence: Tensor, camera: Tensor
) -> dict[str, Tensor]:
    """Batched outputs for [B, 3, H, W] bytes, [B, 1, h, w] readings and normalised [B, 3, 3] intrinsics."""
    device = next(model.parameters()).device
    sensor, confidence = (x.to(device) for x in _working_grid(sensor, confidence))
    with computing_in(model.precision, device), exact_convolutions(model.precision, device):
        depth = model(photo.to(device), sensor, confidence)[:, 0].exp_()
    camera = camera.to(device)
    in_pixels = camera * camera.new_tensor([[depth.shape[2]], [depth.shape[1]], [1]])
    return {
        "depth": depth,
        "points": unproject(depth, in_pixels),
        "normal": surface_normals(depth, in_pixels),
        "mask": depth < torch.inf,
        "intrinsics": camera,
        "metric_fit": depth.new_tensor([1, 0]).repeat(len(depth), 1),
    }
