"""Layers on voxels, in plain PyTorch: a submanifold sparse convolution is a gather and a matrix product."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge import int8
from promptmoge.models.moge.vit import NORM_EPSILON

Rowwise = Callable[[Tensor], Tensor]
MIN_CHUNK_ROWS = 512  # fewer leave a matrix product mostly overhead
_CPU_CHUNK_BYTES, _GPU_CHUNK_BYTES = 2**22, 2**28  # a chunk's temporaries stay in the CPU's cache


def _chunk_rows(rows: Tensor, bytes_per_row: int) -> int:
    return max(MIN_CHUNK_ROWS, (_CPU_CHUNK_BYTES if rows.is_cpu else _GPU_CHUNK_BYTES) // bytes_per_row)


def by_chunks(function: Rowwise, rows: Tensor, bytes_per_row: int) -> Tensor:
    """`function` of all rows, and then a row of zeros, which is where a missing neighbour's index points."""
    step = _chunk_rows(rows, bytes_per_row)
    first = function(rows[:step])
    out = first.new_empty(len(rows) + 1, first.shape[1])
    out[: len(first)] = first
    out[-1] = 0
    for start in range(step, len(rows), step):
        out[start : min(start + step, len(rows))] = function(rows[start : start + step])
    return out


def _gather(padded: Tensor, neighbours: Tensor) -> Tensor:
    """im2col: [M, 27·C], from [N + 1, C] features and [M, 27] indices."""
    return padded.index_select(0, neighbours.flatten()).view(len(neighbours), -1)


def _gathered_chunks(rows: Tensor, neighbours: Tensor) -> Iterator[Tensor]:
    padded = F.pad(rows, (0, 0, 0, 1))
    for chunk in neighbours.split(_chunk_rows(rows, neighbours.shape[1] * rows[0].nbytes)):
        yield _gather(padded, chunk)


class SparseConvolution(torch.autograd.Function):
    """For training. Autograd would keep every gathered row, 27 times the input, and scatter its gradient.

    Voxels are each other's neighbours at opposite taps, so one gather of the output's gradient gives both gradients.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        context.save_for_backward(x, weight, neighbours)
        return torch.cat([rows @ weight.T for rows in _gathered_chunks(x, neighbours)])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, neighbours = context.saved_tensors
        mirrored = weight.view(len(weight), -1, x.shape[1]).flip(1).transpose(0, 1)  # [27, out, in]
        matrix = mirrored.flatten(0, 1)
        x_gradients = []
        matrix_gradient = torch.zeros_like(matrix, dtype=torch.float32)
        start = 0
        for rows in _gathered_chunks(gradient, neighbours):  # [M, 27·out]
            x_gradients.append(rows @ matrix)
            matrix_gradient += rows.T @ x[start : start + len(rows)]
            start += len(rows)
        weight_gradient = matrix_gradient.reshape(mirrored.shape).flip(0).transpose(0, 1).flatten(1)
        return torch.cat(x_gradients), weight_gradient, None


class VoxelLayer(nn.Module):
    """A linear layer, or with `spatial` a 3×3×3 convolution that keeps the set of voxels. May simulate int8."""

    def __init__(self, inputs: int, outputs: int, quantised: bool, spatial: bool = False) -> None:
        super().__init__()
        shape = (outputs, 3, 3, 3, inputs) if spatial else (outputs, inputs)
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.zeros(outputs))
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)  # as nn.Linear does
        self.input_range = int8.InputRange() if quantised else None

    def encode(self, x: Tensor) -> Tensor:
        """The input as the product takes it."""
        return x if self.input_range is None else self.input_range(x)

    def _matrix(self) -> Tensor:
        weight = self.weight.flatten(1)
        return weight if self.input_range is None else int8.simulate(weight, int8.weight_steps(weight))

    def product(self) -> Rowwise:
        weight = self._matrix()
        return lambda rows: F.linear(rows, weight, self.bias)

    def convolve_with_gradients(self, x: Tensor, neighbours: Tensor) -> Tensor:
        dtype = torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype
        return SparseConvolution.apply(self.encode(x).to(dtype), self._matrix().to(dtype), neighbours) + self.bias

    def forward(self, x: Tensor) -> Tensor:
        return self.product()(self.encode(x))

    def convolve(self, encoded: Tensor, neighbours: Tensor, then: Rowwise) -> Tensor:
        """`then` of the convolution. Both `encoded` and the result end with the row of zeros."""
        product = self.product()

        def gathered(chunk: Tensor) -> Tensor:
            return then(product(_gather(encoded, chunk)))

        return by_chunks(gathered, neighbours, neighbours.shape[1] * encoded[0].nbytes)


class SparseBlock(nn.Module):
    """x + conv(SiLU(conv(SiLU(norm(x))))), in three passes over the voxels, as the report's kernels do it."""

    def __init__(self, width: int, quantised: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, NORM_EPSILON)
        self.first = VoxelLayer(width, width, quantised, spatial=True)
        self.second = VoxelLayer(width, width, quantised, spatial=True)

    def hidden(self, x: Tensor, neighbours: Tensor, then: Rowwise) -> Tensor:
        """`then` of the first convolution's activations, with the row of zeros."""
        temporaries = 4  # of the input's size, in the norm, the activation and the quantisation
        encoded = by_chunks(lambda rows: self.first.encode(F.silu(self.norm(rows))), x, temporaries * x[0].nbytes)
        return self.first.convolve(encoded, neighbours, lambda rows: then(F.silu(rows)))

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        if torch.is_grad_enabled() and self.norm.weight.requires_grad:
            hidden = F.silu(self.first.convolve_with_gradients(F.silu(self.norm(x)), neighbours))
            return x + self.second.convolve_with_gradients(hidden, neighbours)
        hidden = self.hidden(x, neighbours, self.second.encode)
        return self.second.convolve(hidden, neighbours, Tensor.float)[:-1].add_(x)


class Stage(nn.ModuleList):
    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        for block in self:
            x = block(x, neighbours)
        return x
