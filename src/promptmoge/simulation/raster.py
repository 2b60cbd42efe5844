"""Visibility: which triangle each pixel sees."""

import numba
import numpy as np

NEAR = 0.02  # metres to the near plane


@numba.njit(cache=True, inline="always")
def cross(a: tuple, b: tuple) -> tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@numba.njit(cache=True, inline="always")
def dot(a: tuple, b: tuple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@numba.njit(cache=True, inline="always")
def row(array: np.ndarray, index: int) -> tuple:
    """A tuple stays in registers, where an array view would be reference-counted."""
    return array[index, 0], array[index, 1], array[index, 2]


@numba.njit(cache=True, error_model="numpy")
def rasterise(projected: np.ndarray, faces: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The nearest face at each pixel centre (-1 for none) and its inverse depth.

    `projected` is [V, 3]: intrinsics × camera-space vertices. This is homogeneous rasterisation, whose edge functions
    hold for triangles that reach behind the camera, so nothing needs clipping. Both results are [height, width].
    """
    nearest = np.full((height, width), -1, np.int32)
    inverse_depth = np.zeros((height, width), np.float32)
    for face in range(len(faces)):
        a, b, c = row(projected, faces[face, 0]), row(projected, faces[face, 1]), row(projected, faces[face, 2])
        if max(a[2], b[2], c[2]) < NEAR:
            continue
        top, bottom = 0.0, float(height)
        if min(a[2], b[2], c[2]) > 0:
            xs = (a[0] / a[2], b[0] / b[2], c[0] / c[2])
            ys = (a[1] / a[2], b[1] / b[2], c[1] / c[2])
            if max(xs) < 0 or min(xs) > width:
                continue
            top = min(max(min(ys), 0.0), bottom)
            bottom = max(min(max(ys) + 0.5, bottom), 0.0)
        edges = (cross(b, c), cross(c, a), cross(a, b))
        volume = dot(a, edges[0])
        if abs(volume) < 1e-12:  # seen edge-on
            continue
        for y in range(int(top), int(bottom)):
            # Each edge function is linear in x and bounds the row's span. Their sum is the inverse depth.
            left, right = 0.0, float(width)
            slope, offset = 0.0, 0.0
            for edge in edges:
                gain = edge[0] / volume
                start = (edge[1] * (y + 0.5) + edge[2]) / volume
                slope += gain
                offset += start
                if gain > 0:
                    left = max(left, -start / gain)
                elif gain < 0:
                    right = min(right, -start / gain)
                elif start < 0:
                    right = -1.0
            if left > right:
                continue
            for x in range(int(left + 0.499999), int(right + 0.500001)):  # a hair wide, so no cracks open
                closeness = slope * (x + 0.5) + offset
                if inverse_depth[y, x] < closeness < 1 / NEAR:
                    inverse_depth[y, x], nearest[y, x] = closeness, face
    return nearest, inverse_depth
