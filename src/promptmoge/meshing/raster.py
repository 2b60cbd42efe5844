"""A z-buffer rasteriser, for visibility, masks and previews."""

import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.meshing.kernels import row

_NEAREST = 0.01  # metres; a face with a corner nearer than this is not drawn


@kernel
def barycentric_planes(
    a: tuple[float, float], b: tuple[float, float], c: tuple[float, float]
) -> tuple[float, float, float, float, float, float]:
    """The weights of a 2-D triangle's second and third corner, each as (per x, per y, constant)."""
    scale = 1 / ((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]))
    bx, by = (c[1] - a[1]) * scale, (a[0] - c[0]) * scale
    cx, cy = (a[1] - b[1]) * scale, (b[0] - a[0]) * scale
    return bx, by, -bx * a[0] - by * a[1], cx, cy, -cx * a[0] - cy * a[1]


@kernel
def pixel_range(a: float, b: float, c: float, size: int) -> tuple[int, int]:
    """The pixels, along one axis, whose centres lie between three coordinates."""
    return int(min(max(np.ceil(min(a, b, c) - 0.5), 0), size)), int(max(min(np.floor(max(a, b, c) + 0.5), size), 0))


@kernel
def _draw(pixels: np.ndarray, faces: np.ndarray, two_sided: bool, inverse_depth: np.ndarray, ids: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = row(pixels, faces[face, 0]), row(pixels, faces[face, 1]), row(pixels, faces[face, 2])
        if min(a[2], b[2], c[2]) <= 0:
            continue
        left, right = pixel_range(a[0], b[0], c[0], ids.shape[1])
        top, bottom = pixel_range(a[1], b[1], c[1], ids.shape[0])
        if left >= right or top >= bottom:
            continue
        bx, by, b0, cx, cy, c0 = barycentric_planes(a[:2], b[:2], c[:2])
        if bx * cy > by * cx and not two_sided:
            continue
        for v in range(top, bottom):
            for u in range(left, right):
                s, t = bx * (u + 0.5) + by * (v + 0.5) + b0, cx * (u + 0.5) + cy * (v + 0.5) + c0
                if min(s, t, 1 - s - t) >= -1e-9:
                    nearness = a[2] + s * (b[2] - a[2]) + t * (c[2] - a[2])
                    if nearness > inverse_depth[v, u]:
                        inverse_depth[v, u], ids[v, u] = nearness, face


def project(vertices: np.ndarray, intrinsics: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """[V, 3] pixel positions and inverse depth; all 0 behind the camera."""
    projection = intrinsics @ np.linalg.inv(pose)[:3]
    pixels = vertices @ projection[:, :3].T + projection[:, 3]
    inverse = (pixels[:, 2] > _NEAREST) / np.maximum(pixels[:, 2], _NEAREST)
    pixels[:, 2] = 1
    pixels *= inverse[:, None]
    return pixels


def rasterise(
    pixels: np.ndarray, faces: np.ndarray, size: tuple[int, ...], *, two_sided: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """For `project`ed vertices: inverse depth [H, W], 0 where nothing is, and the face at each pixel [H, W], or -1."""
    inverse_depth, ids = np.zeros(size, np.float32), np.full(size, -1, np.int32)
    _draw(pixels, faces.astype(np.int32, copy=False), two_sided, inverse_depth, ids)
    return inverse_depth, ids


@kernel
def barycentric_at(pixels: np.ndarray, faces: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """[N, 3] perspective-correct coordinates within its face, for each pixel that has one, in row-major order."""
    lines, columns = np.nonzero(ids >= 0)
    weights = np.empty((len(lines), 3), np.float32)
    for number in range(len(lines)):
        face, x, y = ids[lines[number], columns[number]], columns[number] + 0.5, lines[number] + 0.5
        a, b, c = row(pixels, faces[face, 0]), row(pixels, faces[face, 1]), row(pixels, faces[face, 2])
        bx, by, b0, cx, cy, c0 = barycentric_planes(a[:2], b[:2], c[:2])
        s, t = bx * x + by * y + b0, cx * x + cy * y + c0
        first, second, third = (1 - s - t) * a[2], s * b[2], t * c[2]
        total = first + second + third
        weights[number, 0], weights[number, 1], weights[number, 2] = first / total, second / total, third / total
    return weights


def border_fade(size: tuple[int, ...], share: float) -> np.ndarray:
    """[H, W] rising to 1 over this share of the longer side, so that a picture's edge leaves no step in a blend."""
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) + np.float32(1) for side in size)
    return np.outer(*(np.minimum(distance / (share * max(size)), 1).astype(np.float32) for distance in (rows, columns)))
