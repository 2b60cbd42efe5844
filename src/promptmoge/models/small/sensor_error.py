"""The error that S inherits from a real sensor, which its learned head cannot know.

A phone's LiDAR measures a few hundred dots and interpolates between them. So its map is smoothly wrong, in ways that
neither the photo nor the readings show, and by amounts that depend on metres, to which the network is blind. Each term
here is a 90 % bound as a share of the depth, and terms add in quadrature. The model card says how they were sized.
"""

import torch
from torch import Tensor

from promptmoge.models.small.stencils import dot, local_mean
from promptmoge.types.frame import is_arkit_grid

_SCALE_ERROR = 0.003  # of a whole frame
_RANGING_ERROR = 0.003  # metres, at any distance
_RANGE_BIAS = 0.02  # metres; as a share of the depth, this offset differs between a frame's near and far parts
_STRONG_RANGE, _FADING = 1.8, 0.025  # beyond those metres the return fades, and the bound grows this much a metre
_KNEE, _LEVELLING = 7.0, 4.0  # ARKit levels off past 7 m; a reading 4 m beyond that may be half the truth
_MAX_LEVELLING = 1.4  # squared, the largest bound: a wall at 29 m has read 12 m
_CONFIDENT_RANGE = 2.2  # metres; another kind of sensor is taken to do no worse farther away, while it is confident
_RELIEF_GAIN, _MAX_RELIEF = 7.0, 0.008  # a surface bends between the dots. Larger relief is a step, for the head.
_LOW_CONFIDENCE = 0.07  # at confidence 0, and half of it at 1


def _range_terms(depth: Tensor) -> list[Tensor]:
    fading = (_FADING * depth - _FADING * _STRONG_RANGE).relu()
    levelling = (depth / _LEVELLING - _KNEE / _LEVELLING).clamp(0.0, _MAX_LEVELLING)
    ranging = depth.new_tensor([_RANGING_ERROR]) / depth  # a number over a tensor would export as Core ML's `inverse`
    return [ranging, fading, levelling * levelling]


def shared_bound(depth: Tensor) -> Tensor:
    """The part of the bound that neighbouring points of a phone's LiDAR share, for metres of any shape.

    It stretches a distance between them in proportion, instead of moving each end on its own.
    """
    return (torch.stack(_range_terms(depth)).square().sum(0) + _SCALE_ERROR**2).sqrt()


def sensor_bound(log_depth: Tensor, scale: Tensor, low_confidence: Tensor, sensor_grid: tuple[int, ...]) -> Tensor:
    """[B, 1, h, w] in per cent, whose squares stay within float16 where those of shares would vanish.

    Args:
        log_depth: [B, 1, h, w] with no gaps, relative to `scale`.
        scale: [B, 1, 1, 1] the frame's mean depth in metres.
        low_confidence: [B, 1, h, w] 1, 0.5 and 0 for a reading of confidence 0, 1 and 2; 0 in a gap.
        sensor_grid: The readings' own, before any halving.
    """
    relative = log_depth.exp()
    depth = relative * scale
    # Zero on a plane, which is linear in inverse depth.
    relief = (local_mean(torch.exp(-log_depth)) * relative - 1).abs()
    relief = relief * min(depth.shape[3] / sensor_grid[1], 1)  # a halved grid's window spans more of a bend
    bias = (1 - relative) * _RANGE_BIAS / depth
    if not is_arkit_grid(sensor_grid):  # on that grid it is ARKit's, though the app may save no confidence
        depth = torch.where(low_confidence > 0, depth, depth.clamp(max=_CONFIDENT_RANGE))
    bending = _RELIEF_GAIN * local_mean(relief.clamp(max=_MAX_RELIEF))
    terms = 100 * torch.cat([*_range_terms(depth), bias, bending, _LOW_CONFIDENCE * low_confidence], 1)
    return (dot(terms, terms) + (100 * _SCALE_ERROR) ** 2).sqrt()
