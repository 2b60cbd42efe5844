"""Resizing of [B, C, H, W] float32 maps. PyTorch's own is several times slower on a CPU than the twins here."""

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor


def _plain_numbers(x: Tensor) -> bool:
    """Whether nothing needs a record of the operation: neither a gradient nor an exporter."""
    return x.is_cpu and x.dtype == torch.float32 and not x.requires_grad and not torch.compiler.is_exporting()


def resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, with no antialiasing."""
    if not _plain_numbers(x):
        return F.interpolate(x, size, mode="bilinear")
    resized = torch.empty(*x.shape[:2], *size)
    for plane, target in zip(x.flatten(0, 1).contiguous().numpy(), resized.flatten(0, 1).numpy(), strict=True):
        cv2.resize(plane, size[::-1], target)
    return resized


def double(x: Tensor, like: Tensor) -> Tensor:
    """Enlarged by two, and cut to the size of `like`, which may be odd."""
    return resize(x, (2 * x.shape[2], 2 * x.shape[3]))[..., : like.shape[-2], : like.shape[-1]]


def halve(x: Tensor) -> Tensor:
    """Means of 2×2 cells, and of what remains along an odd side."""
    if not _plain_numbers(x) or x.shape[2] % 2 or x.shape[3] % 2:
        return F.avg_pool2d(x, 2, ceil_mode=True)
    rows = x[..., ::2, :] + x[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)
