"""The refiner's voxel structure, built column by column as in the report.

A column is the voxels behind one pixel. Pixel order, with each column sorted by depth, is already the
order (row, column, bin). So pooling merges four short lists, and a neighbour is found by a short search
of its column: there is no global sort and no hash table.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

TAPS = 27
_EMPTY = 2**30  # pads a column; above every bin
_MOST_BINS = 2**15


class Voxels:
    """One level's occupied voxels, from [B, H, W, S] bins: each column's distinct bins, rising, then padding."""

    def __init__(self, bins: Tensor) -> None:
        self.bins = bins
        self._bins_per_column = int(torch.where(bins < _EMPTY, bins, 0).max()) + 3  # a spare bin at either end
        # A border of empty columns spares every look-up a bounds check.
        counts = F.pad((bins < _EMPTY).sum(-1, dtype=torch.int32), (1, 1, 1, 1))
        index_type = torch.int32 if counts.numel() * self._bins_per_column < 2**31 - 1 else torch.int64
        self._starts = counts.flatten().cumsum(0, dtype=index_type) - counts.flatten()
        self._columns = torch.arange(counts.numel(), dtype=index_type, device=bins.device).view_as(counts)[
            :, 1:-1, 1:-1
        ]
        slots = (bins.flatten() < _EMPTY).nonzero()[:, 0]
        self.pixel = slots // bins.shape[-1]  # [N] index into the flattened B×H×W
        self._column, self._bin = self._columns.flatten()[self.pixel], bins.flatten()[slots]
        keys = self._key(self._column, self._bin)
        self._keys = F.pad(keys, (0, 2 * bins.shape[-1] + 3), value=torch.iinfo(index_type).max)

    @staticmethod
    def lift(log_depth: Tensor, bins_per_unit: float) -> "Voxels":
        """One voxel for each pixel of [B, H, W] log depth."""
        bins = (log_depth.detach() * bins_per_unit).round().nan_to_num(0, 0, 0)
        return Voxels((bins - bins.amin((1, 2), keepdim=True)).clamp(max=_MOST_BINS).int()[..., None])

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
        taps, row_length = [], self.bins.shape[2] + 2
        for offset in (down * row_length + across for down in (-1, 0, 1) for across in (-1, 0, 1)):
            column = self._column + offset
            key = self._key(column, self._bin - 1)
            position = self._seek(column, key)
            for _ in range(3):
                found = (self._keys.index_select(0, position) == key).to(position.dtype)
                taps.append((position - len(self)).mul_(found).add_(len(self)))
                position += found
                key += 1
        return torch.stack(taps).T.contiguous()

    def pooled(self) -> tuple["Voxels", Tensor]:
        """The level with all three coordinates halved, and the index in it of each voxel's parent."""
        halved = torch.where(self.bins < _EMPTY, self.bins >> 1, _EMPTY)
        merged = halved.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3).sort().values
        merged[..., 1:].masked_fill_(merged[..., 1:] == merged[..., :-1], _EMPTY)
        coarse = Voxels(merged.sort().values[..., : int((merged < _EMPTY).sum(-1).max())].contiguous())
        above = coarse._columns.repeat_interleave(2, 1).repeat_interleave(2, 2).flatten()[self.pixel]
        return coarse, coarse._seek(above, coarse._key(above, self._bin >> 1)).long()


def pool(features: Tensor, parents: Tensor, count: int) -> Tensor:
    """The mean of each parent's children."""
    totals = features.new_zeros(count, features.shape[1]).index_add_(0, parents, features)
    return totals / features.new_zeros(count).index_add_(0, parents, features.new_ones(len(parents)))[:, None]
