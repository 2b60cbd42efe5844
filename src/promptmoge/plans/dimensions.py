"""The size of a mesh whose +Y is up."""

from typing import NamedTuple

import numpy as np

from promptmoge.io.meshes import trimesh

_STRAYS = 0.005
_SLICE = 0.02  # metres
_LEAST_AREA = 0.4  # square metres of floor or ceiling
_LOWEST_CEILING = 1.9  # anything lower is the underside of furniture


class Dimensions(NamedTuple):
    length: float  # of the smallest rectangle around the plan
    width: float
    height: float
    ceiling: float | None  # above the floor, if both were seen

    def describe(self) -> str:
        size = f"Size: {self.length:.2f} x {self.width:.2f} m, {self.height:.2f} m high."
        return size if self.ceiling is None else f"{size} Ceiling height: {self.ceiling:.2f} m."


def _lowest_plane(heights: np.ndarray, areas: np.ndarray) -> float | None:
    """The height of the lowest level that is large, both in itself and beside the largest."""
    if not len(heights):
        return None
    slices = ((heights - heights.min()) / _SLICE).astype(int) + 1
    totals = np.convolve(np.bincount(slices, areas, slices.max() + 2), np.ones(3), "same")
    large = np.flatnonzero(totals >= max(_LEAST_AREA, 0.2 * totals.max()))
    if not len(large):
        return None
    peak = large[0] + totals[large[0] : large[0] + 5].argmax()
    return float(np.median(heights[np.abs(slices - peak) <= 1]))


def _extent(coordinates: np.ndarray) -> np.ndarray:
    """Along the last axis, without the outermost points, which are strays or the far side of a wall's noise."""
    return np.ptp(np.quantile(coordinates, (_STRAYS, 1 - _STRAYS), axis=-1), axis=0)


def _plan(points: np.ndarray) -> list[float]:
    """The sides of the smallest rectangle around [N, 2] points, shorter first."""
    angles = np.radians(np.arange(0, 180, 0.25))
    sides = _extent(np.column_stack([np.cos(angles), np.sin(angles)]) @ points.T).reshape(2, -1)
    return sorted(sides[:, sides.prod(0).argmin()].tolist())


def measure(mesh: trimesh.Trimesh) -> Dimensions:
    vertices = np.asarray(mesh.vertices, np.float32)
    first, second, third = (vertices[corner] for corner in mesh.faces.T)
    doubled = np.cross(second - first, third - first)
    areas, upward, heights = np.linalg.norm(doubled, axis=1) / 2, doubled[:, 1] / 2, first[:, 1]
    floor, top = (
        _lowest_plane(s * heights[facing], areas[facing]) for s in (1, -1) for facing in [s * upward > 0.9 * areas]
    )
    ceiling = None if floor is None or top is None or -top - floor < _LOWEST_CEILING else -top - floor
    sample = vertices[np.random.default_rng(0).integers(len(vertices), size=10_000)]
    width, length = _plan(sample[:, ::2])
    return Dimensions(length, width, float(_extent(sample[:, 1])), ceiling)
