"""The sparse convolution as a Triton kernel that gathers straight into the product. Its twin is `VoxelLayer`.

sums[v, o] = Σ over taps t and channels c of features[neighbours[v, t], c] · weight[o, t·C + c]
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from promptmoge.models.moge.packed import PackedVoxelLayer
from promptmoge.models.moge.sparse import Rowwise, by_chunks
from promptmoge.models.moge.voxels import TAPS

_VOXELS, _CHANNELS = 128, 32  # a tile; int8 tensor cores need 32 channels
_MIN_OUTPUTS, _MAX_OUTPUTS = 16, 128  # of a tile; Triton's product takes no fewer than 16


@triton.jit
def _kernel(
    features: tl.tensor,
    neighbours: tl.tensor,
    weight: tl.tensor,
    sums: tl.tensor,
    count: int,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TAPS: tl.constexpr,
    TILE_VOXELS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
) -> None:
    voxel = (tl.program_id(0) * TILE_VOXELS + tl.arange(0, TILE_VOXELS)).to(tl.int64)
    output = tl.program_id(1) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)
    total = tl.zeros((TILE_VOXELS, TILE_OUTPUTS), sums.dtype.element_ty)
    for tap in range(TAPS):
        source = tl.load(neighbours + voxel * TAPS + tap, voxel < count, count).to(tl.int64)
        if tl.min(source) < count:  # on smooth surfaces whole tiles lack most taps
            for start in range(0, INPUTS, TILE_INPUTS):
                channel = start + tl.arange(0, TILE_INPUTS)
                exists = (source < count)[:, None] & (channel < INPUTS)[None, :]
                rows = tl.load(features + source[:, None] * INPUTS + channel[None, :], exists, 0)
                inside = (channel < INPUTS)[:, None] & (output < OUTPUTS)[None, :]
                columns = tl.load(weight + (output[None, :] * TAPS + tap) * INPUTS + channel[:, None], inside, 0)
                total = tl.dot(rows, columns, total, input_precision="ieee", out_dtype=total.dtype)
    inside = (voxel < count)[:, None] & (output < OUTPUTS)[None, :]
    tl.store(sums + voxel[:, None] * OUTPUTS + output[None, :], total, inside)


class TritonVoxelLayer(PackedVoxelLayer):
    def convolve(self, encoded: Tensor, neighbours: Tensor, then: Rowwise) -> Tensor:
        count, inputs, outputs = len(neighbours), encoded.shape[1], len(self.matrix)
        sums = encoded.new_empty(count, outputs, dtype=torch.int32 if encoded.dtype == torch.int8 else torch.float32)
        tile_outputs = min(_MAX_OUTPUTS, max(_MIN_OUTPUTS, triton.next_power_of_2(outputs)))
        tile = (_VOXELS, _CHANNELS, tile_outputs)
        grid = (triton.cdiv(count, _VOXELS), triton.cdiv(outputs, tile_outputs))
        with torch.cuda.device_of(encoded):
            _kernel[grid](encoded, neighbours, self.matrix.contiguous(), sums, count, inputs, outputs, TAPS, *tile)
        return by_chunks(lambda rows: then(self.finish(rows)), sums, sums[0].nbytes)
