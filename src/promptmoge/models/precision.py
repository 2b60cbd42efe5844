"""Which device and which number format to compute in."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, get_args

import torch

from promptmoge.types.exceptions import InputError

Precision = Literal["float32", "bfloat16"]


def pick_device(device: str | torch.device) -> torch.device:
    present = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if device == "auto":
        return present or torch.device("cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}; use auto, cpu, cuda or mps") from None
    if chosen.type not in ("cpu", present and present.type):
        raise InputError(f"this machine has no {chosen.type} device; use auto or cpu")
    return chosen


def reported_by_cpu(feature: str) -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(feature))
    from llvmlite.binding import get_host_cpu_features  # Numba's compiler answers for an older PyTorch

    return bool(get_host_cpu_features().get(feature.replace("_", "")))


def cpu_has(feature: Literal["avx512_bf16", "avx512_vnni"]) -> bool:
    """Whether the CPU has an AVX-512 extension and oneDNN, which does the products, is allowed to use it."""
    ceiling = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if ceiling == "AVX512_CORE_VNNI":
        allowed = feature == "avx512_vnni"
    else:
        allowed = ceiling.startswith(("ALL", "DEFAULT", "AVX10", "AVX512_CORE_"))
    return allowed and torch.backends.mkldnn.is_available() and reported_by_cpu(feature)


def pick_precision(precision: Precision | None, device: torch.device) -> Precision:
    """With None, bfloat16 where the hardware has it. Emulated, it is many times slower than float32."""
    if precision is not None:
        if precision not in get_args(Precision):
            raise InputError(f"unknown precision {precision!r}; use one of {', '.join(get_args(Precision))}")
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and cpu_has("avx512_bf16")
    return "bfloat16" if native else "float32"


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager:
    # Each weight is used once a pass, so a cache of casts gains nothing, and CUDA graphs forbid it.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision != "float32", cache_enabled=False)


def exact_convolutions(precision: Precision, device: torch.device) -> AbstractContextManager:
    """cuDNN otherwise rounds float32 to TF32's ten bits, which is as fine as the published float16 but not exact."""
    exact = precision == "float32" and device.type == "cuda"
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if exact else nullcontext()
