"""Layers with their weights made ready once, for inference. Each is built from the plain layer that it replaces."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from promptmoge.models.moge import int8
from promptmoge.models.moge.private_ops import int8_product, linear, pack_weight
from promptmoge.models.moge.sparse import MIN_CHUNK_ROWS, Rowwise, SparseBlock, VoxelLayer, by_chunks
from promptmoge.models.moge.voxels import TAPS


class PackedLinear(nn.Module):
    """With `usual_rows`, a CPU's weight is copied into oneDNN's own layout once, and not at every call."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, usual_rows: int | None) -> None:
        super().__init__()
        weight = weight.detach().contiguous()
        if usual_rows:
            weight = pack_weight(weight, usual_rows)
        self.register_buffer("weight", weight)
        self.register_buffer("bias", None if bias is None else bias.detach().to(weight.dtype))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if self.weight.is_mkldnn and not fn(torch.empty(0)).is_cpu:  # that layout cannot leave the CPU
            self.weight = self.weight.to_dense()
        return super()._apply(fn, recurse)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class InPlaceGelu(nn.Module):
    """On a large map, getting fresh memory from the system takes longer than the function itself."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.aten.gelu_(x)


class HeadwiseAttention(nn.Module):
    """Attention two heads at a time, for bfloat16 on a CPU, where PyTorch's fused kernel multiplies in float32."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Softmax ignores the mean key. Without it the logits are small, and lose little to bfloat16.
        key = key - key.mean(2, keepdim=True)
        query = query * query.shape[-1] ** -0.5
        queries, keys, values = (x.flatten(0, 1).contiguous().split(2) for x in (query, key, value))  # [2, N, 64]
        attended = [(q @ k.mT).softmax(-1) @ v for q, k, v in zip(queries, keys, values, strict=True)]
        return torch.cat(attended).view(query.shape)


class PackedVoxelLayer(VoxelLayer):
    """Multiplies in `dtype`. A quantised layer multiplies whole numbers, so int8 and float32 give the same sums."""

    matrix: Tensor  # [out, taps·in]
    input_step: Tensor | None
    output_step: Tensor | None  # [out]

    def __init__(self, plain: VoxelLayer, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        matrix = plain.weight.detach().flatten(1)
        input_step = output_step = None
        if plain.input_range is not None:
            weight_steps = int8.weight_steps(matrix)
            matrix = int8.to_levels(matrix, weight_steps)
            input_step = int8.step_size(plain.input_range.clip)
            output_step = input_step * weight_steps[:, 0]
        self.bias = plain.bias
        self.register_buffer("matrix", matrix.to(dtype))
        self.register_buffer("input_step", input_step)
        self.register_buffer("output_step", output_step)
        self.pack()

    def pack(self) -> None:
        self.multiply = None if self.matrix.dtype == torch.int8 else PackedLinear(self.matrix, None, MIN_CHUNK_ROWS)

    def encode(self, x: Tensor) -> Tensor:
        if self.input_step is not None:
            x = int8.to_levels(x, self.input_step)
        return x.to(self.matrix.dtype)

    def finish(self, sums: Tensor) -> Tensor:
        """Dequantises, and adds the bias."""
        sums = sums.float()
        if self.output_step is not None:
            sums.mul_(self.output_step)
        return sums.add_(self.bias)

    def product(self) -> Rowwise:
        multiply = self.multiply
        if multiply is None:
            return lambda rows: self.finish(int8_product(rows, self.matrix))
        return lambda rows: self.finish(multiply(rows))


class ReadoutBlock(nn.Module):
    """The refiner's last block and its linear output, folded so that the second convolution has one channel.

    Each voxel first works out what it gives at each tap, and its neighbours then gather one number each.
    """

    def __init__(self, block: SparseBlock, out: nn.Linear) -> None:
        super().__init__()
        self.block, self.out = block, out
        self.second = PackedVoxelLayer(block.second, torch.float32)
        readout = out.weight if self.second.output_step is None else out.weight * self.second.output_step
        self.taps = nn.Parameter((readout @ self.second.matrix).view(TAPS, -1))  # [27, width]
        self.offset = nn.Parameter(out.weight @ self.second.bias)

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        def at_each_tap(hidden: Tensor) -> Tensor:
            return linear(self.second.encode(hidden), self.taps, None)

        given = self.block.hidden(x, neighbours, at_each_tap)  # [N + 1, 27]

        def summed(chunk: Tensor) -> Tensor:
            return given.gather(0, chunk.long()).sum(1, keepdim=True)

        sums = by_chunks(summed, neighbours, torch.int64.itemsize * TAPS)
        return self.out(x) + self.offset + sums[:-1]
