"""Runs S on any sensor grid. It fills holes itself and follows the sensor, so it skips the fill, fit and gauge."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.core.geometry import surface_normals, unproject
from promptmoge.models.precision import computing_in, exact_convolutions
from promptmoge.models.small.network import SmallModel, can_split

_MOST_CELLS = 640 * 480  # time and memory follow the grid, and no phone measures more finely than this
_SPARSEST = 0.004  # the lowest share of cells with a reading that S is trained on
_FEWEST_CELLS = 64 * 48


class _Plan(NamedTuple):
    depth: Tensor
    confidence: Tensor
    split: bool


def _plan(size: tuple[int, ...], depth: Tensor, confidence: Tensor) -> _Plan:
    """The grid that S works on, for one frame's [1, 1, h, w] readings."""
    while True:  # a very large or nearly empty grid is halved, averaging the readings that come to share a cell
        valid = (depth > 0).float()
        if depth.numel() <= _MOST_CELLS and (depth.numel() <= _FEWEST_CELLS or valid.mean() >= _SPARSEST):
            break
        half = ((depth.shape[2] + 1) // 2, (depth.shape[3] + 1) // 2)
        cover = F.adaptive_avg_pool2d(valid, half).clamp(min=1e-6)
        depth, confidence = (F.adaptive_avg_pool2d(x * valid, half) / cover for x in (depth, confidence))
    # Splitting halves how far S sees, which costs more than it gains where it must move outlines or cross holes.
    sound = bool(valid.mean() >= 2 / 3 and (confidence[depth > 0] > 1.5).all())
    return _Plan(depth, confidence, sound and can_split(size, depth.shape[2:]))


def _log_depth(model: SmallModel, photo: Tensor, plans: list[_Plan]) -> Tensor:
    if len({(plan.depth.shape, plan.split) for plan in plans}) > 1:
        return torch.cat([_log_depth(model, one, [plan]) for one, plan in zip(photo.split(1), plans, strict=True)])
    depth, confidence = (
        torch.cat(maps).to(photo.device) for maps in ([p.depth for p in plans], [p.confidence for p in plans])
    )
    with computing_in(model.precision, photo.device), exact_convolutions(model.precision, photo.device):
        return model(photo, depth, confidence, plans[0].split)


def run_small(
    model: SmallModel, photo: Tensor, sensor: Tensor, confidence: Tensor, camera: Tensor
) -> dict[str, Tensor]:
    """Batched outputs for [B, 3, H, W] bytes, [B, 1, h, w] readings and normalised [B, 3, 3] intrinsics."""
    device = next(model.parameters()).device
    plans = [_plan(photo.shape[2:], *frame) for frame in zip(sensor.split(1), confidence.split(1), strict=True)]
    depth = _log_depth(model, photo.to(device), plans)[:, 0].exp_()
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
