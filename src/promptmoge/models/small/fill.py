"""S's hole fill: a fixed number of multigrid steps that spread planes, with weights from the network.

A plane is linear in inverse depth, so every cell holds one as (intercept, x slope, y slope). Any
weighted mean of equal planes is that plane, so surfaces carry on past their last reading.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.resampling import double, halve

CONTROLS = (
    12  # per cell: weights of nine neighbours and its own readings, slope to keep, and trust in the coarser level
)
_SWEEPS = 6
_CELLS_PER_UNIT = 64  # keeps coordinates and slopes near one, for 16-bit devices
_REACH = 4.0  # a plane may run to this multiple of the farthest or nearest reading; it would reach infinity


class Level(NamedTuple):
    """The readings, pooled to one level's cells. All are [B, ·, h, w]."""

    cover: Tensor  # share of the cell that has readings
    inverse_depth: Tensor  # their mean
    centroid: Tensor  # their mean position
    support: Tensor  # share of the cell whose slope is known
    slope: Tensor
    centre: Tensor


def _slopes(inverse_depth: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences, and a weight that vanishes at gaps, creases and depth edges."""
    padded = F.pad(torch.cat([inverse_depth, valid], 1), (1, 1, 1, 1))
    before = torch.stack([padded[..., 1:-1, :-2], padded[..., :-2, 1:-1]], 2)
    after = torch.stack([padded[..., 1:-1, 2:], padded[..., 2:, 1:-1]], 2)
    slope, bend = (after[:, 0] - before[:, 0]) / 2, after[:, 0] + before[:, 0] - 2 * inverse_depth
    # In this order, and with one for a gap's inverse depth, float16 cannot overflow.
    roughness = 15 * ((10 * bend.abs() + slope.abs()).sum(1, keepdim=True) / (inverse_depth + (1 - valid))).clamp(max=5)
    complete = valid * (before[:, 1] * after[:, 1]).amin(1, keepdim=True)
    return slope * _CELLS_PER_UNIT, complete * torch.exp(-roughness)


def pool_readings(inverse_depth: Tensor, valid: Tensor, at_least: int) -> list[Level]:
    """Levels from the sensor's grid down to a single cell, and no fewer than `at_least`."""
    rows, columns = ((torch.arange(n, device=valid.device) - (n - 1) / 2) / _CELLS_PER_UNIT for n in valid.shape[-2:])
    position = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).expand(len(valid), -1, -1, -1)
    slope, support = _slopes(inverse_depth, valid)
    sums = torch.cat([valid, valid * inverse_depth, valid * position, support, support * slope, position], 1)
    levels = []
    while True:
        cover, inverse_depth, centroid, support, slope, centre = sums.split([1, 1, 2, 1, 2, 2], 1)
        share = cover.clamp(min=1e-4)  # no less, for float16
        levels.append(Level(cover, inverse_depth / share, centroid / share, support, slope / (support + 1e-4), centre))
        if sums.shape[-2:] == (1, 1) and len(levels) >= at_least:
            return levels
        sums = halve(sums)


def _trust(share: Tensor) -> Tensor:
    return (8 * share).clamp(max=1)


def smooth_fill(levels: list[Level]) -> Tensor:
    """Inverse depth with its gaps blurred over, for the network's first look."""
    filled = levels[-1].inverse_depth
    for level in reversed(levels[:-1]):
        filled = torch.lerp(double(filled, level.cover), level.inverse_depth, _trust(level.cover))
    return filled


def _plane(value: Tensor, slope: Tensor, position: Tensor) -> Tensor:
    return torch.cat([value - (slope * position).sum(1, keepdim=True), slope], 1)


def _value(planes: Tensor, position: Tensor) -> Tensor:
    return planes[:, :1] + (planes[:, 1:] * position).sum(1, keepdim=True)


class PlaneField:
    """The fill's state, from the coarsest level to the sensor's grid."""

    def __init__(self, levels: list[Level]) -> None:
        self._finer, self.level = levels[:-1], levels[-1]
        self._planes = self._coarse = self._measured = _plane(
            self.level.inverse_depth, 0 * self.level.slope, self.level.centroid
        )
        readings, mean = levels[0].inverse_depth, self.level.inverse_depth
        self._lowest = torch.where(readings > 0, readings, mean).amin((2, 3), keepdim=True) / _REACH
        self._highest = readings.amax((2, 3), keepdim=True) * _REACH

    def descend_to(self, depth: int) -> None:
        """Moves down to level number `depth`, taking in each level's readings on the way."""
        while len(self._finer) > depth:
            level = self.level = self._finer.pop()
            coarse = self._coarse = double(self._planes, level.cover)
            slope = torch.lerp(coarse[:, 1:], level.slope, _trust(level.support))
            self._measured = _plane(level.inverse_depth, slope, level.centroid)
            self._planes = torch.lerp(coarse, self._measured, _trust(level.cover))

    def relax(self, controls: Tensor) -> None:
        """Jacobi sweeps: each cell becomes a weighted mean of its neighbours' planes and its own readings'."""
        level, (height, width) = self.level, controls.shape[-2:]
        neighbours, own, keep, widen = controls.split([9, 1, 1, 1], 1)
        start = torch.lerp(self._planes, self._coarse, torch.tanh(widen))  # the sweeps alone smooth only a few cells
        own = torch.where(level.cover > 0, own + 4 + level.cover.clamp(min=1e-4).log(), -1e3)
        *weights, own = torch.cat([neighbours, own], 1).softmax(1).split(1, 1)
        keep = torch.sigmoid(keep + 1)
        planes, measured = (
            _plane(_value(planes, at), planes[:, 1:] * keep, at)
            for planes, at in ((start, level.centre), (self._measured, level.centroid))
        )
        anchor = own * measured
        for _ in range(_SWEEPS):
            padded, planes = F.pad(planes, (1, 1, 1, 1), mode="replicate"), anchor
            rows = [padded.narrow(2, y, height) for y in range(3)]
            for tap, weight in enumerate(weights):
                planes = torch.addcmul(planes, weight, rows[tap // 3].narrow(3, tap % 3, width))
        self._planes = planes

    def log_depth(self) -> Tensor:
        return -torch.minimum(torch.maximum(_value(self._planes, self.level.centre), self._lowest), self._highest).log()
