"""Normals from noisy depth, smooth enough to supervise with and clean up to each occluding edge.

Differences between neighbouring pixels magnify a sensor's noise, and span the flying pixels along every edge. So
normals are taken on a coarse grid and away from edges, smoothed by an edge-avoiding à-trous filter, and enlarged with
the depth as their guide.
"""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry.surfaces import empty_vectors, pixel_rays, strips, surface_normals, unit_normals

_WINDOW = list(product((-1, 0, 1), repeat=2))
_SPACINGS = (1, 2, 4)  # cells between the filter's taps in each pass, so that it reaches seven
_EDGE_CURVATURE = 0.012  # a second difference of inverse depth, as a share of it, at which a slope counts half
_PLANE_TOLERANCE = 0.004  # likewise for a neighbour's distance from the cell's surface, per cell between them
_ANGLE_TOLERANCES = (0.6, 0.3, 0.15)  # and for the angle between normals, in radians; it narrows as the noise falls
_EDGE_STEP = 0.03  # a cell with a larger second difference may hold two surfaces
_MIN_WEIGHT = 1e-4  # a part too thin to have a slope keeps its own, as nothing better is known


def _neighbours(x: Tensor, spacing: int) -> list[Tensor]:
    """[B, C, h, w] maps at each tap of `_WINDOW`. The border is repeated."""
    padded, (height, width) = F.pad(x, (spacing,) * 4, mode="replicate"), x.shape[2:]
    return [padded.narrow(2, spacing * (1 + y), height).narrow(3, spacing * (1 + x), width) for y, x in _WINDOW]


def _falloff(squared_ratio: Tensor) -> Tensor:
    """A half at one, and then steeply less. It never reaches zero, so every weighted mean exists."""
    return squared_ratio.square().add_(1).reciprocal_()


def _slopes(inverse: Tensor) -> tuple[Tensor, Tensor]:
    """[B, 2, h, w] central differences along x and y, and a [B, 1, h, w] weight that vanishes at depth edges."""
    slope = torch.cat(torch.gradient(inverse, dim=(3, 2)), 1)
    across = F.pad(inverse.diff(2, dim=3), (1, 1, 0, 0), mode="replicate")
    down = F.pad(inverse.diff(2, dim=2), (0, 0, 1, 1), mode="replicate")
    curvature = (across.abs() + down.abs()) / inverse
    # The middle of a smeared edge is straight, but its neighbours are not.
    curvature = torch.stack(_neighbours(curvature, 1)).amax(0).lerp(curvature, 0.5)
    return slope, _falloff((curvature / _EDGE_CURVATURE).square()) + _MIN_WEIGHT


def _smoothed(normals: Tensor, weight: Tensor, points: Tensor, spacing: int, angle: float) -> tuple[Tensor, Tensor]:
    """One pass of the filter: each cell's mean of the neighbours whose tangent planes pass through its own point."""
    plane_distance = (normals * points).sum(1, keepdim=True)  # from the camera; negative
    tolerance = _PLANE_TOLERANCE * (1 + spacing) * points[:, 2:]
    sureness = weight.clamp(max=1) / angle**2  # a cell on an edge has no normal of its own to compare with
    total, total_weight = torch.zeros_like(normals), torch.zeros_like(weight)
    for neighbour in _neighbours(torch.cat([normals, plane_distance, weight], 1), spacing):
        normal, distance, neighbour_weight = neighbour.split([3, 1, 1], 1)
        off_plane = ((normal * points).sum(1, keepdim=True) - distance) / tolerance
        squared_angle = 2 - 2 * (normal * normals).sum(1, keepdim=True)
        share = neighbour_weight * _falloff(torch.addcmul(off_plane.square(), squared_angle, sureness))
        total.addcmul_(share, normal)
        total_weight += share
    length = total.square().sum(1, keepdim=True).sqrt().clamp(min=1e-12)
    return total / length, (total_weight / 3).clamp(max=1)


def _grid_normals(depth: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """[B, 3, h, w] from [B, 1, h, w] metres on the evenly spaced rays [B, 1, 1, w] x/z and [B, 1, h, 1] y/z."""
    inverse = depth.reciprocal()
    slope, weight = _slopes(inverse)
    # A plane is inverse = a x + b y + c, with the normal -(a, b, c).
    a = slope[:, :1] / (x[..., 1:2] - x[..., :1])
    b = slope[:, 1:] / (y[..., 1:2, :] - y[..., :1, :])
    normals = -torch.cat([a, b, inverse - a * x - b * y], 1)
    normals = normals / normals.square().sum(1, keepdim=True).sqrt()
    points = torch.cat([depth * x, depth * y, depth], 1)
    for spacing, angle in zip(_SPACINGS, _ANGLE_TOLERANCES, strict=True):
        normals, weight = _smoothed(normals, weight, points, spacing, angle)
    return normals


def _enlarged(normals: Tensor, depth: Tensor, stride: int) -> Tensor:
    """[B, H, W, 3] unit vectors, bilinearly: first along x, and then along y in strips that stay in the cache."""
    height, width = depth.shape[1:]
    wide = F.interpolate(normals.flatten(1, 2), scale_factor=stride, mode="linear")[..., :width]
    wide = wide.unflatten(1, (3, -1))  # [B, 3, h, W]
    place = ((torch.arange(height, device=depth.device) + 0.5) / stride - 0.5).clamp(0, normals.shape[2] - 1)
    above, below, share = place.floor().long(), place.ceil().long(), place.frac()[:, None]
    enlarged = empty_vectors(depth)
    for rows in strips(depth):
        blended = wide.index_select(2, above[rows]).lerp_(wide.index_select(2, below[rows]), share[rows])
        enlarged[:, rows] = unit_normals(blended, None)
    return enlarged


def _sharpen_edges(enlarged: Tensor, normals: Tensor, depth: Tensor, grid_depth: Tensor, stride: int) -> None:
    """Beside a depth edge, gives each pixel of `enlarged` the normal of the nearby cell that is closest in depth."""
    height, width = depth.shape[1:]
    depths = torch.stack(_neighbours(grid_depth, 1))[:, :, 0]  # [9, B, h, w]
    inverse = depths.reciprocal()
    curvature = (inverse[:4] + inverse[5:].flip(0) - 2 * inverse[4]).abs().amax(0) * depths[4]
    frame, row, column = (curvature > _EDGE_STEP).nonzero().unbind(1)  # [M] cells
    offsets = torch.arange(stride, device=depth.device)
    rows = (stride * row[:, None] + offsets).clamp(max=height - 1)  # [M, stride]
    columns = (stride * column[:, None] + offsets).clamp(max=width - 1)
    pixels = ((frame[:, None] * height + rows)[..., None] * width + columns[:, None]).flatten(1)  # [M, stride²]

    # The tap rides in the distance's lowest bits, so that the minimum vectorises.
    distances = (depth.flatten()[pixels] - depths[:, frame, row, column, None]).abs_().float()  # [9, M, stride²]
    taps = torch.arange(len(_WINDOW), dtype=torch.int32, device=depth.device).view(-1, 1, 1)
    tap = distances.view(torch.int32).bitwise_and_(~15).bitwise_or_(taps).amin(0) & 15
    candidates = torch.stack([x[frame, :, row, column] for x in _neighbours(normals, 1)], 1)  # [M, 9, 3]
    chosen = candidates.gather(1, tap.long()[..., None].expand(-1, -1, 3))
    enlarged.view(-1, 3)[pixels] = chosen


def smooth_normals(depth: Tensor, intrinsics: Tensor, stride: int) -> Tensor:
    """[B, H, W, 3] unit normals towards the camera, from [B, H, W] metres with no gaps.

    `intrinsics` are [B, 3, 3] in its pixels. `stride` is the pixels across one cell of the sensor that measured it.
    """
    height, width = depth.shape[1:]
    stride = max(1, min(stride, height // 3, width // 3))
    if min(height, width) < 3:
        return surface_normals(depth, intrinsics)
    grid_depth = depth[:, None, stride // 2 :: stride, stride // 2 :: stride].contiguous()
    x, y = pixel_rays(depth, intrinsics)
    normals = _grid_normals(grid_depth, x[:, None, :, stride // 2 :: stride], y[:, None, stride // 2 :: stride])
    # A last row or column of cells may be cut short of its centre.
    missing = (0, -(-width // stride) - normals.shape[3], 0, -(-height // stride) - normals.shape[2])
    normals, grid_depth = (F.pad(maps, missing, mode="replicate") for maps in (normals, grid_depth))
    enlarged = _enlarged(normals, depth, stride)
    if stride > 1:
        _sharpen_edges(enlarged, normals, depth, grid_depth, stride)
    return enlarged
