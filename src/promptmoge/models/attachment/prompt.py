"""The sensor's readings as the report's networks take them: filled, then as four channels."""

import numpy as np
import torch
from torch import Tensor

from promptmoge.models.attachment.selection import masked_median

_RELIABLE_METRES, _UNRELIABLE_METRES = 3.0, 5.0  # a phone's LiDAR fades between these
_MAX_LOG_RATIO = 4  # of a reading to the frame's median


def nearest_fill(depth: np.ndarray, conf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives each [h, w] cell without a reading the nearest one, at confidence 1, which keeps it out of the fits."""
    from scipy.ndimage import distance_transform_edt  # slow to import, and S never needs it

    depth, conf = np.asarray(depth), np.asarray(conf)
    gaps = ~(np.isfinite(depth) & (depth > 0))
    if gaps.all() or not gaps.any():
        return depth, conf
    nearest = distance_transform_edt(gaps, return_distances=False, return_indices=True)
    return depth[tuple(nearest)], np.where(gaps, conf.dtype.type(1), conf)


def has_reading(depth: Tensor) -> Tensor:
    return depth.isfinite() & (depth > 0)


def is_confident(depth: Tensor, confidence: Tensor) -> Tensor:
    return has_reading(depth) & (confidence >= 2)


def uncertainty(depth: Tensor, confidence: Tensor) -> Tensor:
    """0 for a confident reading within 3 m, rising to 1 with low confidence or at 5 m."""
    far = ((depth - _RELIABLE_METRES) / (_UNRELIABLE_METRES - _RELIABLE_METRES)).clamp(0, 1)
    return 1 - (confidence / 2).clamp(0, 1) * (1 - far)


def prompt_channels(depth: Tensor, confidence: Tensor) -> Tensor:
    """[B, 4, h, w]: log depth less its median, validity, confidence and uncertainty, from two [B, 1, h, w] maps."""
    valid, confident = has_reading(depth), is_confident(depth, confidence)
    depth = torch.where(valid, depth, 1.0)
    has_confident = confident.any(dim=(2, 3), keepdim=True)
    reference = torch.where(has_confident, confident, valid)
    log_depth = depth.log()
    median = masked_median(log_depth.flatten(1), reference.flatten(1))[..., None, None]  # [B, 1, 1, 1]
    centred = torch.where(valid, (log_depth - median).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO), 0.0)
    return torch.cat([centred, valid, valid * (confidence / 2).clamp(0, 1), uncertainty(depth, valid * confidence)], 1)
