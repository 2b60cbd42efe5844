"""MoGe's image coordinates: centred, and scaled so that the half diagonal is one."""

import math

import torch
from torch import Tensor


def image_plane_axes(size: tuple[int, ...], aspect: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """u of each column and v of each row. `aspect` is the image's, which a coarser grid only approximates."""
    v, u = ((2 * torch.arange(side, device=device) + 1) / side - 1 for side in size)
    return u * (aspect / math.hypot(1, aspect)), v / math.hypot(1, aspect)


def image_plane(size: tuple[int, ...], aspect: float, device: torch.device) -> Tensor:
    """[H, W, 2]: (u, v) of each pixel."""
    return torch.stack(torch.meshgrid(*image_plane_axes(size, aspect, device), indexing="xy"), -1)
