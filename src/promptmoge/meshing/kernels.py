"""What the meshing kernels share. Vectors are tuples, which Numba keeps in registers."""

import numpy as np

from promptmoge.geometry.compiled import kernel

Vector = tuple[float, float, float]


@kernel
def row(points: np.ndarray, index: int) -> Vector:
    return np.float64(points[index, 0]), np.float64(points[index, 1]), np.float64(points[index, 2])


@kernel
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def apply(matrix: np.ndarray, point: Vector) -> Vector:
    """A [3, 4] or [4, 4] matrix times a point."""
    return (
        dot(row(matrix, 0), point) + matrix[0, 3],
        dot(row(matrix, 1), point) + matrix[1, 3],
        dot(row(matrix, 2), point) + matrix[2, 3],
    )
