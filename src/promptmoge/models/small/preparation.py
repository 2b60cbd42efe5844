"""Chooses the grid that S works on, for any sensor."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.exact_depth import is_exact
from promptmoge.models.small.network import PHONE_CELLS, can_split

_MAX_CELLS = 640 * 480  # time and memory follow the grid, and no phone measures more finely than this
_MIN_CELLS = 64 * 48
_MIN_COVERAGE = 0.004  # the lowest share of cells with a reading that S is trained on
_MIN_RATIO = 1.5  # photo pixels across a cell. A depth camera's single pixels are noise, and cost four times as much.
_MIN_SPLIT_COVERAGE = 2 / 3


class Prompt(NamedTuple):
    depth: Tensor  # [B, 1, h, w] metres; 0 = no reading
    confidence: Tensor  # [B, 1, h, w] 0 to 2
    split: bool  # whether each cell counts as four
    exact: Tensor | None  # [B, 1, H, W] the readings as given, if S should only fill their gaps


def needs_halving(depth: Tensor, photo_width: int) -> bool:
    """Whether S would rather work on half the grid of this [..., h, w] map."""
    cells = depth.numel()
    is_sparse = cells > _MIN_CELLS and int(depth.count_nonzero()) < _MIN_COVERAGE * cells
    is_as_fine_as_photo = cells > PHONE_CELLS and photo_width < _MIN_RATIO * depth.shape[-1]
    return cells > _MAX_CELLS or is_sparse or is_as_fine_as_photo


def prepare(photo: Tensor, depth: Tensor, confidence: Tensor) -> Prompt:
    """For one frame on the CPU: its [1, 3, H, W] uint8 photo and [1, 1, h, w] readings."""
    arrays = (photo[0].permute(1, 2, 0).numpy(), depth[0, 0].numpy(), confidence[0, 0].numpy())
    exact = depth if is_exact(*arrays) else None
    confidence = confidence.float()
    # Halving averages the readings that come to share a cell.
    while needs_halving(depth, photo.shape[3]):
        valid = (depth > 0).float()
        half = ((depth.shape[2] + 1) // 2, (depth.shape[3] + 1) // 2)
        coverage = F.adaptive_avg_pool2d(valid, half).clamp(min=1e-6)
        depth = F.adaptive_avg_pool2d(depth, half) / coverage
        confidence = F.adaptive_avg_pool2d(confidence * valid, half) / coverage
    # Splitting halves how far S sees, which costs more than it gains where it must move edges or cross holes.
    valid = depth > 0
    is_clean = valid.float().mean() >= _MIN_SPLIT_COVERAGE and (confidence[valid] > 1.5).all()
    return Prompt(depth, confidence, bool(is_clean) and can_split(photo.shape[2:], depth.shape[2:]), exact)
