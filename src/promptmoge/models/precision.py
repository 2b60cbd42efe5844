"""Which device and which number format to compute in."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, get_args

import torch

from promptmoge.types.exceptions import InputError

Precision = Literal["float32", "bfloat16"]


def pick_device(device: str | torch.device) -> torch.device:
    present = torch.accelerator.current_accelerator(check_available=True)
    if device == "auto":
        return present or torch.device("cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}; use auto, cpu, cuda or mps") from None
    if chosen.type not in ("cpu", present and present.type):
        raise InputError(f"this machine has no {chosen.type} device; use auto or cpu")
    return chosen


def _cpu_has(feature: str) -> bool:
    """Whether the CPU has an AVX-512 extension and oneDNN, which does the products, is allowed to use it."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    capped = not cap.startswith(("ALL", "DEFAULT", "AVX10", "AVX512_CORE_"))
    capped |= cap == "AVX512_CORE_VNNI" and feature == "avx512_bf16"
    return bool(torch.cpu.get_capabilities().get(feature)) and torch.backends.mkldnn.is_available() and not capped


def has_int8_products(device: torch.device) -> bool:
    """Without VNNI, a CPU's int8 products are slow or saturate. CUDA's come with the Triton kernel."""
    return device.type == "cpu" and _cpu_has("avx512_vnni")


def pick_precision(precision: Precision | None, device: torch.device) -> Precision:
    """With None, bfloat16 where the hardware has it. Emulated, it is many times slower than float32."""
    if precision is not None:
        if precision not in get_args(Precision):
            raise InputError(f"unknown precision {precision!r}; use one of {', '.join(get_args(Precision))}")
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and _cpu_has("avx512_bf16")
    return "bfloat16" if native else "float32"


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager:
    # Each weight is used once a pass, so a cache of casts gains nothing, and CUDA graphs forbid it.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision != "float32", cache_enabled=False)


def exact_convolutions(precision: Precision, device: torch.device) -> AbstractContextManager:
    """cuDNN otherwise rounds float32 to TF32's ten bits, which is as fine as the published float16 but not exact."""
    exact = precision == "float32" and device.type == "cuda"
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if exact else nullcontext()
