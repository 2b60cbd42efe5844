"""Slides the sensor's map onto the photo when it is plainly out of place, as when the two streams are out of step.

The network moves outlines by a cell or so, but that alone would leave every slope at the wrong depth.
"""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small import stencils
from promptmoge.models.small.resampling import halve

_REACH = 4  # cells
_STEPS = range(-_REACH, _REACH + 1)
_WORSE = 0.62  # the unmoved map must match at most this well, as a share of the best offset's match
_FAINTEST = 0.002  # a best match below this is the rounding of a smooth surface, not its edges
_AGREEMENT = 3.2  # standard errors by which the frame's tiles must prefer it, so that no single edge decides


def _edge_energy(x: Tensor, gain: float) -> Tensor:
    """The structure tensor: an edge's direction, whichever side is the brighter, in two channels, and its strength."""
    across, down = (gain * stencils.gradient(x).clamp(-2, 2)).chunk(2, 1)
    level, upright, slanted = (
        (a * b).sum(1, keepdim=True) for a, b in ((across, across), (down, down), (across, down))
    )
    return torch.cat([level - upright, 2 * slanted, level + upright], 1)


def _standing_out(energy: Tensor, known: Tensor, floor: float) -> Tensor:
    """Edges against their known surroundings, so that ramps, busy textures and the rims of holes do not count."""
    edges = known * energy / (energy[:, 2:] + 1e-3).sqrt()
    around = stencils.local_mean(edges) / stencils.local_mean(known).clamp(min=0.01)
    return known * (edges - around) / (around[:, 2:] + floor)


def _mean(x: Tensor) -> Tensor:
    return x.mean((1, 2, 3), keepdim=True)


def _slide(maps: Tensor, offset: Tensor) -> Tensor:
    """Reads `maps` at [B, 2, 1, 1] whole cells down and across. Unlike a gather, slices suit neural engines."""
    for axis, padding in ((2, (0, 0, _REACH, _REACH)), (3, (_REACH, _REACH, 0, 0))):
        padded, along = F.pad(maps, padding, mode="replicate"), offset[:, axis - 2 : axis - 1]
        first, *rest = (padded.narrow(axis, _REACH + s, maps.shape[axis]) * (along == s).float() for s in _STEPS)
        maps = sum(rest, first)
    return maps


def find_offset(log_depth: Tensor, valid: Tensor, picture: Tensor) -> Tensor:
    """[B, 2, 1, 1] cells from each cell to its reading; zero unless the evidence is clear.

    `picture` is in 0–1, on twice the sensor's grid.
    """
    depth_edges = _standing_out(_edge_energy(log_depth, 15), (stencils.blur(valid) > 0.99).float(), 0.1)
    photo_edges = _standing_out(halve(_edge_energy(picture, 6)), torch.ones(valid.shape, device=valid.device), 0.08)
    padded, (height, width) = F.pad(depth_edges, (_REACH,) * 4), log_depth.shape[2:]
    offsets = list(product(_STEPS, repeat=2))
    rows = {y: padded.narrow(2, _REACH + y, height) for y in _STEPS}
    windows = (rows[y].narrow(3, _REACH + x, width) for y, x in offsets)
    matches = torch.cat([_mean(window * photo_edges) for window in windows], 1)
    best = matches.amax(1, keepdim=True)
    winners = (matches >= best).float()
    offset = F.conv2d(winners, matches.new_tensor(offsets).T[..., None, None]).float()

    gains = ((_slide(depth_edges, offset) - depth_edges) * photo_edges).sum(1, keepdim=True)
    tiles = halve(halve(halve(gains)))
    agreement = _mean(tiles) * (tiles.shape[2] * tiles.shape[3]) ** 0.5 / (_mean(tiles * tiles).sqrt() + 1e-4)
    tests = (
        _WORSE * best - _mean(depth_edges * photo_edges),
        best - _FAINTEST,
        agreement - _AGREEMENT,
        1.5 - winners.sum(1, keepdim=True),
    )
    return offset * (torch.cat(tests, 1).amin(1, keepdim=True) > 0).float()


def register(depth: Tensor, confidence: Tensor, picture: Tensor) -> tuple[Tensor, Tensor]:
    offset = find_offset(depth.clamp(min=1e-3).log(), (depth > 0).float(), picture)
    maps = _slide(torch.cat([depth, confidence], 1), offset)
    return maps[:, :1], maps[:, 1:]
