"""S's depth completion: pull-push interpolation of planes, with Jacobi sweeps whose weights come from the network.

A plane is linear in inverse depth, so every cell holds one as (intercept, x slope, y slope). Any weighted mean of
equal planes is that plane, so surfaces carry on past their last reading.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from promptmoge.models.small.constants import per_channel
from promptmoge.models.small.resampling import double, halve
from promptmoge.models.small.stencils import derivatives, dot, jacobi

CONTROLS = 12  # per cell: logits of nine neighbours and its own readings, slope to keep, and pull of the coarser level
_SWEEPS = 6
_CELLS_PER_UNIT = 64  # keeps coordinates and slopes near one, for float16
_MAX_EXTRAPOLATION = 4.0  # times the farthest or nearest reading; a plane would run on to infinity
_FULL_WEIGHT_SHARE = 1 / 8  # a cell with readings on this share of it owes nothing to the coarser level
_EPSILON = 1e-4  # no smaller, for float16
_CURVATURE_PENALTY, _SLOPE_PENALTY = 150.0, 15.0  # per relative change of inverse depth in one cell
_MAX_PENALTY = 75.0
_READING_LOGIT = 4.0  # untrained, a cell's own readings outweigh its nine neighbours six to one
_KEEP_LOGIT = 1.0  # untrained, a level keeps three quarters of a slope
_UNTRAINED_CONTROLS = (*[0.0] * 9, _READING_LOGIT, _KEEP_LOGIT, 0.0)


class Level(NamedTuple):
    """The readings, pooled to one level's cells. All are [B, ·, h, w]."""

    coverage: Tensor  # 1: the share of the cell that has readings
    slope_coverage: Tensor  # 1: the share whose slope is known
    weight: Tensor  # 1: of the cell's own readings against the coarser level, 0 to 1
    slope_weight: Tensor  # 1: likewise for its slope
    inverse_depth: Tensor  # 1: the readings' mean
    centroid: Tensor  # 2: their mean x and y
    slope: Tensor  # 2
    centre: Tensor  # 3: one, and the cell's own x and y, so that a plane's dot product with it is its value there


def _slopes(inverse_depth: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences per unit, and a weight that vanishes at gaps, creases and depth edges."""
    difference, curvature = derivatives(inverse_depth)
    roughness = (difference.abs() / 2 + curvature.abs() * (_CURVATURE_PENALTY / _SLOPE_PENALTY)).sum(1, keepdim=True)
    # Dividing by one in a gap, and clamping before the last factor, keep this within float16.
    relative = (roughness / (inverse_depth + (1 - valid))).clamp(max=_MAX_PENALTY / _SLOPE_PENALTY)
    # At a reading, the mask's Laplacian is minus the number of neighbours that have none.
    laplacian = derivatives(valid, padding="constant")[1].sum(1, keepdim=True)
    surrounded = valid * (laplacian + 1).relu()
    return difference * (_CELLS_PER_UNIT / 2), surrounded * torch.exp(-_SLOPE_PENALTY * relative)


def _pair_means(values: Tensor) -> Tensor:
    """Of [N] values. An odd one out stays as it is."""
    if len(values) % 2:
        values = torch.cat([values, values[-1:]])
    return values.view(-1, 2).mean(1)


def _cell_centres(like: Tensor) -> Iterator[Tensor]:
    """[1, 3, h, w] (1, x, y) for the grid of `like` and each halving of it."""
    height, width = like.shape[2:]
    y = (torch.arange(height, device=like.device) - (height - 1) / 2) / _CELLS_PER_UNIT
    x = (torch.arange(width, device=like.device) - (width - 1) / 2) / _CELLS_PER_UNIT
    while True:
        columns, rows = x.repeat(len(y), 1), y[:, None].repeat(1, len(x))
        yield torch.stack([torch.ones_like(rows), columns, rows])[None]
        x, y = _pair_means(x), _pair_means(y)


def pool_readings(inverse_depth: Tensor, valid: Tensor, min_levels: int) -> list[Level]:
    """The pull phase: a pyramid from the sensor's [B, 1, h, w] grid down to a single cell."""
    slope, has_slope = _slopes(inverse_depth, valid)
    position = next(_cell_centres(valid))[:, 1:]
    # Every map of a level is a pooled sum over another, or over a floor. So a level takes one division.
    none = torch.zeros_like(valid)
    sums = torch.cat(
        [valid, has_slope, valid, has_slope, valid * inverse_depth, valid * position, has_slope * slope], 1
    )
    divisors = torch.cat([none, none, valid, has_slope, valid, valid, valid, *[has_slope + _EPSILON] * 2], 1)
    floors = per_channel((1, 1, _FULL_WEIGHT_SHARE, _FULL_WEIGHT_SHARE, *[_EPSILON] * 5), valid)
    levels: list[Level] = []
    for centre in _cell_centres(valid):
        maps = (sums / torch.maximum(divisors, floors)).split([1, 1, 1, 1, 1, 2, 2], 1)
        levels.append(Level._make([*maps, centre]))
        if sums.shape[2:] == (1, 1) and len(levels) >= min_levels:
            break
        sums, divisors = halve(sums), halve(divisors)
    return levels


def smooth_fill(levels: list[Level]) -> Tensor:
    """[B, 1, h, w] inverse depth with its gaps blurred over by the push phase, for the network's first look."""
    filled = levels[-1].inverse_depth
    for level in reversed(levels[:-1]):
        filled = torch.lerp(double(filled, level.weight), level.inverse_depth, level.weight)
    return filled


def _plane_through(value: Tensor, slope: Tensor, position: Tensor) -> Tensor:
    return torch.cat([value - dot(slope, position), slope], 1)


class PlaneField:
    """The fill's state, from the coarsest level to the sensor's grid."""

    def __init__(self, levels: list[Level]) -> None:
        self._finer, self.level = levels[:-1], levels[-1]
        mean = self.level.inverse_depth  # [B, 1, 1, 1]
        self._slope = torch.zeros_like(self.level.slope)  # that goes with this level's readings
        self._planes = self._coarse = torch.cat([mean, self._slope], 1)  # [B, 3, h, w]
        readings = levels[0].inverse_depth
        self._lowest = torch.where(readings > 0, readings, mean).amin((2, 3), keepdim=True) / _MAX_EXTRAPOLATION
        self._highest = readings.amax((2, 3), keepdim=True) * _MAX_EXTRAPOLATION

    def descend_to(self, number: int) -> None:
        """Moves down to level `number`, blending in each level's readings on the way."""
        while len(self._finer) > number:
            self.level = level = self._finer.pop()
            self._coarse = double(self._planes, level.weight)
            self._slope = torch.lerp(self._coarse[:, 1:], level.slope, level.slope_weight)
            measured = _plane_through(level.inverse_depth, self._slope, level.centroid)
            self._planes = torch.lerp(self._coarse, measured, level.weight)

    def relax(self, controls: Tensor) -> None:
        """Each cell becomes a weighted mean of its neighbours' planes and its own readings', by [B, CONTROLS, h, w]."""
        level = self.level
        controls = controls + per_channel(_UNTRAINED_CONTROLS, controls)
        neighbour_logits, own_logit, keep_logit, coarse_pull = controls.split([9, 1, 1, 1], 1)
        own_logit = own_logit + level.coverage.clamp(min=_EPSILON).log()
        own_logit = torch.where(level.coverage > 0, own_logit, -1e3)
        weights = torch.cat([neighbour_logits, own_logit], 1).softmax(1)

        # The sweeps alone smooth over only a few cells, so the start can lean on the coarser level.
        start = torch.lerp(self._planes, self._coarse, torch.tanh(coarse_pull))
        # Slopes are damped about the cell's own place, so that its depth there stays.
        keep = torch.sigmoid(keep_logit)
        flat = dot(start, level.centre) * per_channel((1, 0, 0), start)
        start = torch.lerp(flat, start, keep)
        measured = _plane_through(level.inverse_depth, self._slope * keep, level.centroid)
        self._planes = jacobi(start, measured, weights, _SWEEPS)

    def log_depth(self) -> Tensor:
        """[B, 1, h, w] at the present level."""
        inverse_depth = dot(self._planes, self.level.centre)
        return -torch.minimum(torch.maximum(inverse_depth, self._lowest), self._highest).log()
