"""Points and normals from depth. Depth is [B, H, W] metres; intrinsics are [B, 3, 3] in its pixels."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_STRIP_PIXELS = 2**17
_MAX_SLOPE = 8.0  # tan 83°: a surface seen more obliquely than this is flying pixels between two real ones
_MAX_STEP = 0.03  # in log depth, between neighbours on one surface, however coarse the picture


def strips(depth: Tensor) -> Iterator[slice]:
    """Ranges of rows that are small enough for a CPU's cache."""
    height = depth.shape[1]
    rows = max(1, _STRIP_PIXELS // depth[:, 0].numel()) if depth.is_cpu else height
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def pixel_rays(depth: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor]:
    """x/z as [B, 1, W] and y/z as [B, H, 1]."""
    rows, columns = (torch.arange(side, device=depth.device) + 0.5 for side in depth.shape[1:])
    x = (columns - intrinsics[:, 0, 2:]) / intrinsics[:, 0, :1]
    y = (rows - intrinsics[:, 1, 2:]) / intrinsics[:, 1, 1:2]
    return x[:, None], y[:, :, None]


def empty_vectors(like: Tensor) -> Tensor:
    """[B, H, W, 3] for a [B, H, W] map. NumPy asks for huge pages, which halves the time to fill a large one."""
    if like.is_cpu and like.dtype == torch.float32:
        return torch.from_numpy(np.empty((*like.shape, 3), np.float32))
    return like.new_empty(*like.shape, 3)


def _interleave(target: Tensor, *channels: Tensor) -> None:
    """Writes [B, rows, W] channels into whole rows of a [B, H, W, C] map."""
    if not target.is_cpu or any(channel.requires_grad for channel in channels):
        target.copy_(torch.stack(channels, 3))
        return
    for frame, rows in enumerate(target.numpy()):  # vectorised, and four times as fast as PyTorch's strided copy
        cv2.merge([channel[frame].numpy() for channel in channels], rows)


def unproject(depth: Tensor, intrinsics: Tensor, hidden: Tensor | None = None) -> Tensor:
    """[B, H, W, 3] points in the camera's axes; infinite where `hidden`."""
    x, y = pixel_rays(depth, intrinsics)
    points = empty_vectors(depth)
    for rows in strips(depth):
        z = depth[:, rows]
        channels = [z * x, z * y[:, rows], z]
        if hidden is not None:
            channels = [channel.masked_fill(hidden[:, rows], torch.inf) for channel in channels]
        _interleave(points[:, rows], *channels)
    return points


def unit_normals(directions: Tensor, mask: Tensor | None) -> Tensor:
    """[B, H, W, 3] from [B, 3, H, W] vectors of any length; zero outside the mask."""
    normals = empty_vectors(directions[:, 0])
    for rows in strips(directions[:, 0]):
        x, y, z = directions[:, :, rows].unbind(1)
        scale = z.square().addcmul_(x, x).addcmul_(y, y).clamp_(min=1e-24).rsqrt_()
        if mask is not None:
            scale.mul_(mask[:, rows])
        _interleave(normals[:, rows], x * scale, y * scale, z * scale)
    return normals


def _minmod(steps: Tensor, axis: int) -> Tensor:
    """Of the steps before and after each pixel, the smaller; zero at a ridge. So no slope spans a depth edge."""
    before, after = (steps.narrow(axis, start, steps.shape[axis] - 1) for start in (0, 1))
    return before.clamp(after.clamp(max=0), after.clamp(min=0))


def surface_normals(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """[B, H, W, 3] unit normals towards the camera. Exact on planes, which are linear in inverse depth.

    They come from adjacent pixels, and so suit exact depth. For a sensor's, see `normals.smooth_normals`.
    """
    x, y = pixel_rays(depth, intrinsics)
    fx, fy = intrinsics[:, :1, :1], intrinsics[:, 1:2, 1:2]
    normals, height = empty_vectors(depth), depth.shape[1]
    for rows in strips(depth):
        above = min(rows.start, 1)  # a row of overlap with each neighbouring strip
        below = min(height - rows.stop, 1)
        window = depth[:, rows.start - above : rows.stop + below].reciprocal()
        inverse = window[:, above : window.shape[1] - below]
        nx = ny = torch.zeros_like(inverse[:, :1, :1])
        if depth.shape[2] > 1:
            steps = F.pad(inverse.diff(dim=2), (1, 1), mode="replicate")  # [B, rows, W + 1]
            nx = _minmod(steps, 2).mul_(-fx)
        if height > 1:
            steps = F.pad(window.diff(dim=1), (0, 0, 1 - above, 1 - below), mode="replicate")  # [B, rows + 1, W]
            ny = _minmod(steps, 1).mul_(-fy)
        nz = inverse.addcmul(nx, x).addcmul_(ny, y[:, rows]).neg_()
        scale = nz.square().addcmul_(nx, nx).addcmul_(ny, ny).rsqrt_()
        _interleave(normals[:, rows], nx * scale, ny * scale, nz * scale)
    return normals


def _without_steps(depth: Tensor, intrinsics: Tensor) -> Tensor:
    log_depth = depth.log()
    keep = log_depth.isfinite()
    for axis, focal in ((2, intrinsics[:, :1, :1]), (1, intrinsics[:, 1:2, 1:2])):
        steps = log_depth.diff(dim=axis).abs_().nan_to_num_(0, 0)  # a step into a gap is no edge
        steep = steps > (_MAX_SLOPE / focal).clamp(max=_MAX_STEP)
        for start in (0, 1):
            keep.narrow(axis, start, steep.shape[axis]).logical_and_(~steep)
    return keep


def on_surface(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """[B, H, W]: false where there is no depth, and on the flying pixels between near and far surfaces."""
    keep = torch.ones_like(depth, dtype=torch.bool)
    for rows in strips(depth):
        overlapping = slice(rows.start, rows.stop + 1)  # so that each step between two rows lies in some strip
        keep[:, overlapping] &= _without_steps(depth[:, overlapping], intrinsics)
    return keep
