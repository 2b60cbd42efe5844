"""Layers with their weights made ready once, for inference. Each is built from the plain layer that it replaces."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from promptmoge.models.moge import int8
from promptmoge.models.moge.private_ops import int8_product, linear, pack_weight
from promptmoge.models.moge.sparse import FEWEST_ROWS, Rowwise, SparseBlock, VoxelLayer, by_chunks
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
        key, query = key - key.mean(2, keepdim=True), query * query.shape[-1] ** -0.5
        pairs = zip(*(x.flatten(0, 1).contiguous().split(2) for x in (query, key, value)), strict=True)
        return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in pairs]).view(query.shape)


class PackedVoxelLayer(VoxelLayer):
    """Multiplies in `dtype`. A quantised layer multiplies whole numbers, so int8 and float32 give the same sums."""

    matrix: Tensor
    input_step: Tensor | None
    output_step: Tensor | None

    def __init__(self, plain: VoxelLayer, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        matrix, input_step, output_step = plain.weight.detach().flatten(1), None, None
        if plain.input_range is not None:
            input_step, steps = int8.step_size(plain.input_range.clip), int8.weight_steps(matrix)
            matrix, output_step = int8.to_levels(matrix, steps), input_step * steps[:, 0]
        self.bias = plain.bias
        for name, tensor in {"matrix": matrix.to(dtype), "input_step": input_step, "output_step": output_step}.items():
            self.register_buffer(name, tensor)
        self.multiply = None if dtype == torch.int8 else PackedLinear(self.matrix, None, FEWEST_ROWS)

    def encode(self, x: Tensor) -> Tensor:
        return (x if self.input_step is None else int8.to_levels(x, self.input_step)).to(self.matrix.dtype)

    def finish(self, sums: Tensor) -> Tensor:
        return (sums.float() if self.output_step is None else sums.float().mul_(self.output_step)).add_(self.bias)

    def product(self) -> Rowwise:
        if (multiply := self.multiply) is None:
            return lambda rows: self.finish(int8_product(rows, self.matrix))
        return lambda rows: self.finish(multiply(rows))


class ReadoutBlock(nn.Module):
    """The refiner's last block and its linear output, whose second convolution then has one channel."""

    def __init__(self, block: SparseBlock, out: nn.Linear) -> None:
        super().__init__()
        self.block, self.out, self.second = block, out, PackedVoxelLayer(block.second, torch.float32)
        readout = out.weight if self.second.output_step is None else out.weight * self.second.output_step
        self.taps = nn.Parameter((readout @ self.second.matrix).view(TAPS, -1))
        self.offset = nn.Parameter(out.weight @ self.second.bias)

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        shares = self.block.hidden(x, neighbours, lambda rows: linear(self.second.encode(rows), self.taps, None))
        sums = by_chunks(lambda chunk: shares.gather(0, chunk.long()).sum(1, keepdim=True), neighbours, 8 * TAPS)
        return self.out(x) + self.offset + sums[:-1]
