"""Depth edges and local normals, as both the losses and the scores define them. Maps are [B, 1, H, W]."""

import torch
import torch.nn.functional as F
from torch import Tensor

JUMP = 0.1  # in log depth, between neighbours
AXES = (2, 3)


def pairs(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Each pixel but the last along `axis`, and its next neighbour."""
    return x.narrow(axis, 0, x.shape[axis] - 1), x.narrow(axis, 1, x.shape[axis] - 1)


def both(mask: Tensor, axis: int) -> Tensor:
    return torch.logical_and(*pairs(mask, axis))


def jumps(depth: Tensor) -> Tensor:
    """Both pixels of each pair of known neighbours that lie more than `JUMP` apart. Unknown is 0."""
    log_depth = depth.clamp(min=1e-6).log()
    marked = torch.zeros_like(depth, dtype=torch.bool)
    for axis in AXES:
        far_apart = (log_depth.diff(dim=axis).abs() > JUMP) & both(depth > 0, axis)
        for side in pairs(marked, axis):
            side |= far_apart
    return marked


def dilate(x: Tensor, reach: int) -> Tensor:
    """The maximum within `reach` pixels along both axes. Slices are several times faster than pooling."""
    for _ in range(reach):
        for axis in AXES:
            previous, following = pairs(x, axis)
            x = x.clone()
            all_but_last, all_but_first = pairs(x, axis)
            torch.maximum(all_but_last, following, out=all_but_last)
            torch.maximum(all_but_first, previous, out=all_but_first)
    return x


def smooth_interior(depth: Tensor) -> Tensor:
    """[B, 1, H − 2, W − 2]: where the 3×3 window is known and holds no jump."""
    return ~dilate(jumps(depth) | (depth <= 0), 1)[..., 1:-1, 1:-1]


def central_normals(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """[B, 3, H − 2, W − 2] unit normals towards the camera, for [3, 3] intrinsics in pixels. Differentiable."""
    height, width = depth.shape[2:]
    x = (torch.arange(width, device=depth.device) + 0.5 - intrinsics[0, 2]) / intrinsics[0, 0]
    y = (torch.arange(height, device=depth.device) + 0.5 - intrinsics[1, 2]) / intrinsics[1, 1]
    points = torch.cat([depth * x, depth * y[:, None], depth], 1)  # [B, 3, H, W]
    # The cross product of the central differences down and across.
    ax, ay, az = (points[..., 2:, 1:-1] - points[..., :-2, 1:-1]).split(1, 1)
    bx, by, bz = (points[..., 1:-1, 2:] - points[..., 1:-1, :-2]).split(1, 1)
    return unit(torch.cat([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], 1))


def unit(vectors: Tensor) -> Tensor:
    """[B, 3, H, W] at length one; several times faster on a CPU than `F.normalize`."""
    return vectors * (vectors.square().sum(1, keepdim=True) + 1e-24).rsqrt()


def pool_known(x: Tensor, known: Tensor, factor: int) -> tuple[Tensor, Tensor]:
    """Block means, and which blocks are wholly known."""
    if factor == 1:
        return x, known
    return F.avg_pool2d(x, factor), F.avg_pool2d(known.float(), factor) > 0.999
