"""Resizing of [B, C, H, W] float32 maps. On a CPU, OpenCV's twins are several times faster than PyTorch's own."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def is_plain_array(x: Tensor) -> bool:
    """Whether OpenCV may stand in for PyTorch: neither autograd nor an exporter needs a record of the operation."""
    return x.is_cpu and x.dtype == torch.float32 and not x.requires_grad and not torch.compiler.is_compiling()


def map_channels(function: Callable[[np.ndarray, np.ndarray], object], x: Tensor, size: tuple[int, ...]) -> Tensor:
    """[B, C, *size], filled by `function(source, target)` one channel at a time."""
    result = torch.empty(*x.shape[:2], *size)
    for sources, targets in zip(x.numpy(), result.numpy(), strict=True):
        for source, target in zip(sources, targets, strict=True):
            function(source, target)
    return result


def resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, with no antialiasing."""
    if is_plain_array(x):
        return map_channels(lambda source, target: cv2.resize(source, size[::-1], target), x, size)
    return F.interpolate(x, size, mode="bilinear")


def crop_like(x: Tensor, like: Tensor) -> Tensor:
    if x.shape[2:] == like.shape[2:]:
        return x
    return x[..., : like.shape[2], : like.shape[3]]


def double(x: Tensor, like: Tensor) -> Tensor:
    """Enlarged by two, and cut to the size of `like`, which may be odd."""
    return crop_like(resize(x, (2 * x.shape[2], 2 * x.shape[3])), like)


def halve(x: Tensor) -> Tensor:
    """Means of 2×2 cells, and of what remains along an odd side."""
    height, width = x.shape[2:]
    if is_plain_array(x) and height % 2 == width % 2 == 0:
        return resize(x, (height // 2, width // 2))  # each sample falls midway between four cells
    return F.avg_pool2d(x, 2, ceil_mode=True)
