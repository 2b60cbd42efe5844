"""What S is shown of the depth and the photo: local, normalised cues that are blind to scale and exposure."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

DEPTH_CUES = 14
MOVES = 10
FLAT = 0.003  # log-depth ranges below this are noise, and are not magnified further
_DULL = 0.03  # likewise for colour contrast


def blur(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def double(x: Tensor, like: Tensor) -> Tensor:
    """Bilinear enlargement by two, cut to the size of `like`, which may be odd."""
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")[..., : like.shape[-2], : like.shape[-1]]


def _widen(x: Tensor, reach: int) -> Tensor:
    """The maximum over three taps `reach` apart, along each axis. Slices are several times faster than pooling."""
    x = F.pad(x, (reach,) * 4, mode="replicate")
    x = torch.maximum(torch.maximum(x[..., : -2 * reach], x[..., reach:-reach]), x[..., 2 * reach :])
    return torch.maximum(torch.maximum(x[..., : -2 * reach, :], x[..., reach:-reach, :]), x[..., 2 * reach :, :])


class Relief(NamedTuple):
    cues: Tensor  # [B, DEPTH_CUES, h, w] about unit size
    moves: Tensor  # [B, MOVES, h, w] log-depth changes that reach the surfaces nearby; the first spans them


def relief(log_depth: Tensor) -> Relief:
    """Describes each cell of [B, 1, h, w] log depth against its 3×3, 5×5 and 9×9 neighbourhoods."""
    signed = torch.cat([log_depth, -log_depth], 1)
    within3 = _widen(signed, 1)
    within5 = _widen(within3, 1)
    reach3, reach5, reach9 = within3 - signed, within5 - signed, _widen(within5, 2) - signed
    span5, span9 = reach5.sum(1, keepdim=True), reach9.sum(1, keepdim=True)
    padded = F.pad(log_depth, (1, 1, 1, 1), mode="replicate")
    left, right, up, down = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:], padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    slopes = torch.cat([right - left, down - up], 1)
    bends = torch.cat([right + left, down + up], 1) - 2 * log_depth
    bend = bends.abs().sum(1, keepdim=True) + FLAT / 4
    local = torch.cat([reach3, reach5, slopes, bends], 1) / (span5 + FLAT)
    sizes = torch.cat([span5 + FLAT, bend], 1).log() / 2 + 2
    cues = torch.cat([2 * local, 2 * reach9 / (span9 + FLAT), bends / bend, sizes], 1)
    return Relief(cues, torch.cat([span5, reach3, reach5, reach9, bends, span9 / 4], 1))


class Colour(NamedTuple):
    cues: Tensor  # [B, 24, H/2, W/2]
    mean: Tensor  # [B, 3, H/2, W/2] local
    contrast: Tensor  # [B, 1, H/2, W/2] local


def colour(guide: Tensor) -> Colour:
    """Folds a [B, 3, H, W] picture in 0–1 to half its size, as it is and divided by its local contrast."""
    folded = F.pixel_unshuffle(guide, 2).unflatten(1, (3, 4))
    half = folded.mean(2)
    mean = double(blur(F.avg_pool2d(half, 2)), half)
    detail = (folded - mean[:, :, None]).flatten(1, 2)
    contrast = double(blur(F.avg_pool2d(detail.abs().mean(1, keepdim=True), 2)), half) + _DULL
    return Colour(torch.cat([3 * folded.flatten(1, 2) - 1.5, detail / contrast], 1), mean, contrast)
