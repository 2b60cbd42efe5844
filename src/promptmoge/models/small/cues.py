"""What S is shown of the depth and the photo: local, normalised cues that are blind to scale and exposure."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.resampling import double, halve

DEPTH_CUES = 14
MOVES = 10
SIDE_CUES = 8
FLAT = 0.003  # log-depth ranges below this are noise, and are not magnified further
_DULL = 0.03  # likewise for colour contrast


def blur(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def local_mean(x: Tensor) -> Tensor:
    """Over about seven cells."""
    return double(blur(halve(x)), x)


def _neighbours(x: Tensor) -> tuple[Tensor, Tensor]:
    """The cells to the left and above, and those to the right and below."""
    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    before = torch.cat([padded[..., 1:-1, :-2], padded[..., :-2, 1:-1]], 1)
    return before, torch.cat([padded[..., 1:-1, 2:], padded[..., 2:, 1:-1]], 1)


def slopes(x: Tensor) -> Tensor:
    before, after = _neighbours(x)
    return after - before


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
    before, after = _neighbours(log_depth)
    bends = before + after - 2 * log_depth
    bend = bends.abs().sum(1, keepdim=True) + FLAT / 4
    local = torch.cat([reach3, reach5, after - before, bends], 1) / (span5 + FLAT)
    sizes = torch.cat([span5 + FLAT, bend], 1).log() / 2 + 2
    cues = torch.cat([2 * local, 2 * reach9 / (span9 + FLAT), bends / bend, sizes], 1)
    return Relief(cues, torch.cat([span5, reach3, reach5, reach9, bends, span9 / 4], 1))


class Colour(NamedTuple):
    cues: Tensor  # [B, 24, H/2, W/2]
    mean: Tensor  # [B, 3, H/2, W/2] local
    contrast: Tensor  # [B, 1, H/2, W/2] local
    detail: Tensor  # [B, 3, 4, H/2, W/2] each pixel less the local mean
    half_detail: Tensor  # [B, 3, H/2, W/2] the mean of those four


def colour(guide: Tensor) -> Colour:
    """Folds a [B, 3, H, W] picture in 0–1 to half its size, as it is and divided by its local contrast."""
    folded = F.pixel_unshuffle(guide, 2)
    half = halve(guide)
    mean = local_mean(half)
    detail = folded.unflatten(1, (3, 4)) - mean[:, :, None]
    contrast = local_mean(detail.flatten(1, 2).abs().mean(1, keepdim=True)) + _DULL
    return Colour(
        torch.cat([3 * folded - 1.5, detail.flatten(1, 2) / contrast], 1), mean, contrast, detail, half - mean
    )


class Sides(NamedTuple):
    cues: Tensor  # [B, SIDE_CUES, H/2, W/2]
    gains: Tensor  # [B, 3, H/2, W/2] times a pixel's detail gives about -1 on the near side's colour and 1 on the far's


def sides(log_depth: Tensor, span: Tensor, colour: Colour) -> Sides:
    """Regresses colour on depth around each cell, to tell which side of an outline a pixel looks like.

    That takes products of the two, which convolutions learn slowly. Depth and its local span are at half the guide.
    """
    behind = 4 * (log_depth - local_mean(log_depth)) / span
    moments = torch.cat([behind * behind, behind * colour.half_detail], 1)
    spread, covariance = blur(halve(moments)).split([1, 3], 1)
    axis = covariance / (spread + 0.01).sqrt()
    length = (axis * axis).sum(1, keepdim=True)
    gains, strength = double(torch.cat([axis / (length + _DULL**2), length.sqrt()], 1), behind).split([3, 1], 1)
    looks = (colour.detail * gains[:, :, None]).sum(1).clamp(-3, 3)
    return Sides(torch.cat([looks, gains * strength, strength / colour.contrast], 1), gains)
