"""Chooses the grid that S works on, for any sensor."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.network import can_split

_MAX_CELLS = 640 * 480  # time and memory follow the grid, and no phone measures more finely than this
_MIN_CELLS = 64 * 48
_MIN_COVERAGE = 0.004  # the lowest share of cells with a reading that S is trained on
_MIN_SPLIT_COVERAGE = 2 / 3


class Prompt(NamedTuple):
    depth: Tensor  # [B, 1, h, w] metres; 0 = no reading
    confidence: Tensor  # [B, 1, h, w] 0 to 2
    split: bool  # whether each cell counts as four


def _needs_halving(depth: Tensor) -> bool:
    is_sparse = depth.count_nonzero() < _MIN_COVERAGE * depth.numel()
    return depth.numel() > _MAX_CELLS or (depth.numel() > _MIN_CELLS and bool(is_sparse))


def prepare(photo_size: tuple[int, ...], depth: Tensor, confidence: Tensor) -> Prompt:
    """One frame's [1, 1, h, w] readings. A very large or nearly empty grid is halved, averaging a cell's readings."""
    while _needs_halving(depth):
        valid = (depth > 0).float()
        half = ((depth.shape[2] + 1) // 2, (depth.shape[3] + 1) // 2)
        coverage = F.adaptive_avg_pool2d(valid, half).clamp(min=1e-6)
        depth = F.adaptive_avg_pool2d(depth, half) / coverage
        confidence = F.adaptive_avg_pool2d(confidence * valid, half) / coverage
    # Splitting halves how far S sees, which costs more than it gains where it must move edges or cross holes.
    valid = depth > 0
    is_clean = valid.float().mean() >= _MIN_SPLIT_COVERAGE and (confidence[valid] > 1.5).all()
    return Prompt(depth, confidence, bool(is_clean) and can_split(photo_size, depth.shape[2:]))
