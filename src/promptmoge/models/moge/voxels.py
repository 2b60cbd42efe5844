"""The refiner's voxel structure, built column by column as in the report.

A column is the voxels behind one pixel. Pixel order, with each column sorted by depth, is already the
order (row, column, bin). So pooling merges four short lists, and a neighbour is found by a short search
of its column: there is no global sort and no hash table.
"""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

TAPS = 27
_EMPTY = 2**30  # pads a column; above every bin
_MAX_BINS = 2**15  # far more than any scene spans; keeps the keys of a diverged map in range


class Voxels:
    """One level's occupied voxels, from [B, H, W, S] bins: each column's distinct bins, rising, then padding."""

    def __init__(self, bins: Tensor) -> None:
        self.bins = bins
        occupied = bins < _EMPTY
        self._bins_per_column = int(torch.where(occupied, bins, 0).max()) + 3  # a spare bin at either end
        # A border of empty columns spares every look-up a bounds check.
        counts = F.pad(occupied.sum(-1, dtype=torch.int32), (1, 1, 1, 1))  # [B, H + 2, W + 2]
        fits_int32 = counts.numel() * self._bins_per_column < torch.iinfo(torch.int32).max
        index_type = torch.int32 if fits_int32 else torch.int64
        self._starts = counts.flatten().cumsum(0, dtype=index_type) - counts.flatten()  # each column's first voxel
        numbered = torch.arange(counts.numel(), dtype=index_type, device=bins.device).view_as(counts)
        self._columns = numbered[:, 1:-1, 1:-1]  # [B, H, W]

        slots = occupied.flatten().nonzero()[:, 0]
        self.pixel = slots // bins.shape[-1]  # [N] index into the flattened B×H×W
        self._column = self._columns.flatten()[self.pixel]  # [N]
        self._bin = bins.flatten()[slots]  # [N]
        overshoot = 2 * bins.shape[-1] + 3  # how far past the last voxel a search can read
        self._keys = F.pad(self._key(self._column, self._bin), (0, overshoot), value=torch.iinfo(index_type).max)

    @staticmethod
    def lift(log_depth: Tensor, bins_per_unit: float) -> "Voxels":
        """One voxel for each pixel of [B, H, W] log depth."""
        bins = (log_depth.detach() * bins_per_unit).round().nan_to_num(0, 0, 0)
        return Voxels((bins - bins.amin((1, 2), keepdim=True)).clamp(max=_MAX_BINS).int()[..., None])

    def __len__(self) -> int:
        return len(self.pixel)

    def _key(self, column: Tensor, depth_bin: Tensor) -> Tensor:
        return column * self._bins_per_column + depth_bin + 1

    def _seek(self, column: Tensor, key: Tensor) -> Tensor:
        """The first voxel at or after `key`, by bisection from the start of its column."""
        position = self._starts.index_select(0, column)
        for power in reversed(range(self.bins.shape[-1].bit_length())):
            position.add_(self._keys[2**power - 1 :].index_select(0, position) < key, alpha=2**power)
        return position

    def neighbours(self) -> Tensor:
        """[N, 27] indices in the order row, column, bin; N where there is no voxel."""
        row_length = self.bins.shape[2] + 2
        missing = len(self)
        taps = []
        for down, across in product((-1, 0, 1), repeat=2):
            column = self._column + (down * row_length + across)
            key = self._key(column, self._bin - 1)
            position = self._seek(column, key)
            for _ in range(3):  # bins that follow each other are stored next to each other
                found = (self._keys.index_select(0, position) == key).to(position.dtype)
                taps.append((position - missing).mul_(found).add_(missing))  # a `where` with no branch
                position += found
                key += 1
        return torch.stack(taps).T.contiguous()

    def pooled(self) -> tuple["Voxels", Tensor]:
        """The level with all three coordinates halved, and the [N] index in it of each voxel's parent."""
        halved = torch.where(self.bins < _EMPTY, self.bins >> 1, _EMPTY)
        blocks = halved.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3)  # [B, H/2, W/2, 2, 2, S]
        merged = blocks.flatten(3).sort().values  # [B, H/2, W/2, 4·S]
        repeated = merged[..., 1:] == merged[..., :-1]
        merged[..., 1:].masked_fill_(repeated, _EMPTY)
        longest = int((merged < _EMPTY).sum(-1).max())
        coarse = Voxels(merged.sort().values[..., :longest].contiguous())
        parent_column = coarse._columns.repeat_interleave(2, 1).repeat_interleave(2, 2).flatten()[self.pixel]
        parents = coarse._seek(parent_column, coarse._key(parent_column, self._bin >> 1))
        return coarse, parents.long()


def pool(features: Tensor, parents: Tensor, count: int) -> Tensor:
    """[count, C]: the mean of each parent's children."""
    totals = features.new_zeros(count, features.shape[1]).index_add_(0, parents, features)
    children = features.new_zeros(count).index_add_(0, parents, features.new_ones(len(parents)))
    return totals / children[:, None]
