"""Chooses the grid that S works on, for any sensor."""

from typing import NamedTuple

import cv2
import numpy as np
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.exact_depth import is_exact
from promptmoge.models.small.network import PHONE_CELLS, SmallConfig, can_split
from promptmoge.types.frame import is_arkit_grid

_MAX_CELLS = 640 * 480  # time and memory follow the grid, and no phone measures more finely than this
_MIN_CELLS = 64 * 48
_MIN_RATIO = 1.5  # photo pixels across a cell. A depth camera's single pixels are noise, and cost four times as much.
_MIN_SPLIT_COVERAGE = 2 / 3
_MIN_SHARE = 0.01  # of a cell; under any single reading's, so it only keeps a gap at 0
_MAX_THIN_SHARE = 0.025  # of a map's relief; ARKit's frames have up to 0.02
_THIN_STEP = 0.01  # in log depth; a lower ridge is noise
_WINDOW = np.ones((3, 3), np.uint8)


class Prompt(NamedTuple):
    depth: Tensor  # [B, 1, h, w] metres; 0 = no reading
    confidence: Tensor  # [B, 1, h, w] 0 to 2
    split: bool  # whether each cell counts as four
    exact: Tensor | None  # [B, 1, H, W] the readings as given, if S should only fill their gaps


def _needs_halving(depth: Tensor, photo_width: int, min_coverage: float) -> bool:
    """Whether S would rather work on half the grid of this [..., h, w] map."""
    cells = depth.numel()
    is_sparse = cells > _MIN_CELLS and int(depth.count_nonzero()) < min_coverage * cells
    is_as_fine_as_photo = cells > PHONE_CELLS and photo_width < _MIN_RATIO * depth.shape[-1]
    return cells > _MAX_CELLS or is_sparse or is_as_fine_as_photo


def may_halve_arkit(config: SmallConfig, grid: tuple[int, ...]) -> bool:
    return config.halves_arkit and is_arkit_grid(grid)


def _has_thin_parts(depth: np.ndarray) -> bool:
    """Whether much of an [h, w] map's relief is under three cells wide, by the top-hat transform."""
    log_depth = np.log(np.where(depth > 0, depth, 1))
    closed, opened, relief = (
        cv2.morphologyEx(log_depth, kind, _WINDOW) for kind in (cv2.MORPH_CLOSE, cv2.MORPH_OPEN, cv2.MORPH_GRADIENT)
    )
    known = cv2.erode((depth > 0).view(np.uint8), _WINDOW, iterations=2) > 0
    return np.maximum(closed - opened - _THIN_STEP, 0)[known].sum() > _MAX_THIN_SHARE * relief[known].sum()


def halved(depth: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    """The means of the [B, 1, h, w] readings that come to share a cell."""
    valid = (depth > 0).float()
    half = ((depth.shape[2] + 1) // 2, (depth.shape[3] + 1) // 2)
    coverage = F.adaptive_avg_pool2d(valid, half).clamp(min=_MIN_SHARE)
    return F.adaptive_avg_pool2d(depth, half) / coverage, F.adaptive_avg_pool2d(confidence * valid, half) / coverage


def on_working_grid(config: SmallConfig, depth: Tensor, confidence: Tensor, photo_width: int) -> tuple[Tensor, Tensor]:
    """[1, 1, h, w] readings, halved as often as suits S."""
    confidence = confidence.float()
    # ARKit spreads a few hundred dots over its grid. Half the grid holds them all, for a quarter of the work.
    if may_halve_arkit(config, depth.shape[2:]) and not _has_thin_parts(depth[0, 0].numpy()):
        depth, confidence = halved(depth, confidence)
    while _needs_halving(depth, photo_width, config.min_coverage):
        depth, confidence = halved(depth, confidence)
    return depth, confidence


def prepare(config: SmallConfig, photo: Tensor, depth: Tensor, confidence: Tensor) -> Prompt:
    """For one frame on the CPU: its [1, 3, H, W] uint8 photo and [1, 1, h, w] readings."""
    arrays = (photo[0].permute(1, 2, 0).numpy(), depth[0, 0].numpy(), confidence[0, 0].numpy())
    exact = depth if is_exact(*arrays) else None
    may_split = can_split(photo.shape[2:], depth.shape[2:])
    depth, confidence = on_working_grid(config, depth, confidence, photo.shape[3])
    # Splitting halves how far S sees, which costs more than it gains where it must move edges or cross holes.
    valid = depth > 0
    is_clean = valid.float().mean() >= _MIN_SPLIT_COVERAGE and (confidence[valid] > 1.5).all()
    return Prompt(depth, confidence, may_split and bool(is_clean), exact)
