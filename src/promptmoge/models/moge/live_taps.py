"""The sparse convolution as gather, product and sum over a rulebook. Its twin is `VoxelLayer`.

A surface fills only about 11 of a voxel's 27 taps, so im2col multiplies mostly zeros. Here each tap multiplies only the
neighbours that exist. That pays where products are dear beside copies: in float32 on a CPU.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge.packed import PackedLinear, PackedVoxelLayer
from promptmoge.models.moge.sparse import MIN_CHUNK_ROWS, Rowwise, VoxelLayer, by_chunks
from promptmoge.models.moge.voxels import TAPS

_ROW_BLOCK = 32  # products are padded to multiples of this, since oneDNN compiles a kernel for each number of rows
_CHUNK_BYTES_PER_VOXEL = 1536  # makes chunks of 2,730 voxels, so that a rare tap still fills a product


class _Rulebook(NamedTuple):
    sources: tuple[Tensor, ...]  # for each tap, the rows that it multiplies, padded with the row of zeros
    products: Tensor  # [P] voxel by voxel, where its terms lie among all taps' products
    starts: Tensor  # [M] each voxel's first entry of those


def _rulebook(neighbours: Tensor, missing: int) -> _Rulebook:
    """For [M, 27] indices."""
    is_live = neighbours < missing
    ranks = is_live.cumsum(0, dtype=torch.int32)  # [M, 27] from 1, within each tap
    lengths = -(-ranks[-1] // _ROW_BLOCK) * _ROW_BLOCK  # [27]
    first_rows = lengths.cumsum(0, dtype=torch.int32) - lengths
    live = is_live.flatten().nonzero()[:, 0]  # [P]
    products = (ranks + (first_rows - 1)).flatten()[live]
    sources = neighbours.new_full((int(lengths.sum()),), missing)
    sources[products] = neighbours.flatten()[live]
    counts = is_live.sum(1, dtype=torch.int32)
    return _Rulebook(sources.split(lengths.tolist()), products, counts.cumsum(0, dtype=torch.int32) - counts)


class LiveTapsLayer(PackedVoxelLayer):
    def __init__(self, plain: VoxelLayer) -> None:
        super().__init__(plain, torch.float32)

    def pack(self) -> None:
        kernels = self.matrix.unflatten(1, (TAPS, -1)).unbind(1)  # 27 of [out, in]
        self.taps = nn.ModuleList(PackedLinear(kernel, None, MIN_CHUNK_ROWS) for kernel in kernels)

    def convolve(self, encoded: Tensor, neighbours: Tensor, then: Rowwise) -> Tensor:
        def summed(chunk: Tensor) -> Tensor:
            rules = _rulebook(chunk, missing=len(encoded) - 1)
            by_tap = zip(self.taps, rules.sources, strict=True)
            products = torch.cat([tap(encoded.index_select(0, rows)) for tap, rows in by_tap if len(rows)])
            return then(self.finish(F.embedding_bag(rules.products, products, rules.starts, mode="sum")))

        return by_chunks(summed, neighbours, _CHUNK_BYTES_PER_VOXEL)
