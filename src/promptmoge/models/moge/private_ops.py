"""PyTorch's private operations, which only the fast path uses. Each is looked up on first use, and may be absent."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.precision import cpu_has, reported_by_cpu


@cache
def _onednn(name: str) -> Callable[..., Any] | None:
    return getattr(torch.ops.mkldnn, name, None) if torch.backends.mkldnn.is_available() else None


@cache
def _has_wide_registers() -> bool:
    return reported_by_cpu("avx512_f")


def _onednn_linear_for(weight: Tensor) -> Callable[..., Tensor] | None:
    if not weight.is_cpu:
        return None
    if weight.dtype == torch.bfloat16:
        has_bfloat16 = _onednn("_is_mkldnn_bf16_supported")
        if not (has_bfloat16 and has_bfloat16()):
            return None
    elif not _has_wide_registers():
        return None
    return _onednn("_linear_pointwise")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, but through oneDNN on a CPU with AVX-512.

    For float32, PyTorch's default is three times slower on AMD's. On one that has only AVX2, it is a third faster.
    """
    x = x.to(weight.dtype)
    if onednn_linear := _onednn_linear_for(weight):
        return onednn_linear(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def pack_weight(weight: Tensor, usual_rows: int) -> Tensor:
    """The weight in oneDNN's blocked layout, into which `linear` would otherwise copy it at every call."""
    reorder = _onednn("_reorder_linear_weight")
    return reorder(weight, usual_rows) if reorder and _onednn_linear_for(weight) else weight


def has_int8_products(device: torch.device) -> bool:
    """Without VNNI, a CPU's int8 products are slow or saturate. CUDA's come with the Triton kernel."""
    return device.type == "cpu" and hasattr(torch, "_int_mm") and cpu_has("avx512_vnni")


def int8_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """[N, out] int32 sums of [N, in] int8 rows and an [out, in] int8 matrix, where `has_int8_products`."""
    return torch._int_mm(rows, matrix.T)
