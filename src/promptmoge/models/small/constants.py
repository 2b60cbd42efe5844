"""Constants that stay on their device. A copy to a GPU makes it wait, and cannot be part of a CUDA graph."""

from functools import cache

import torch
from torch import Tensor


@cache
@torch.inference_mode(False)  # or training could not use what inference had cached
def _kept(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device).view(1, -1, 1, 1)


def per_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    """[1, C, 1, 1] float32, on the device of `like`. It must not be changed in place."""
    if torch.compiler.is_compiling():  # an exporter's tensors are symbolic, and must not outlive it
        return like.new_tensor(values).view(1, -1, 1, 1)
    return _kept(values, like.device)
