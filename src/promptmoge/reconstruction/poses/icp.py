"""Point-to-plane ICP between two keyframes, with projective association."""

import numpy as np

from promptmoge.geometry.poses import exponential, transform
from promptmoge.reconstruction.poses.keyframe import Keyframe

_MIN_COSINE = 0.8  # between the normals of one surface in two frames
_ALIGNMENT_TOLERANCES = np.geomspace(0.2, 0.01, 12)  # of depth
_DAMPING = 1e-3  # keeps the guess along what the shape leaves free, such as a slide along a wall


def point_to_plane(
    source: Keyframe, target: Keyframe, motion: np.ndarray, tolerance: float, scales: tuple[float, float] = (1, 1)
) -> np.ndarray:
    """[M, 9] rows of a least-squares problem, Cauchy-weighted, whose squares sum to a mean over the source.

    The columns are derivatives by a turn and a shift in the target's axes and by each frame's log depth scale,
    then the distance as a share of depth.
    """
    points, normals = source.samples
    moved = transform(motion, scales[0] * points)
    pixels = np.floor(target.thumbnail.project(moved)).astype(int)
    inside = ((pixels >= 0) & (pixels < target.thumbnail.depth.shape[::-1])).all(1)
    moved, planes = moved[inside], target.planes[pixels[inside, 1], pixels[inside, 0]]
    facing, offsets = planes[:, :3], scales[1] * planes[:, 3]
    along = np.einsum("ij,ij->i", moved, facing)
    distances = along + offsets
    alike = np.einsum("ij,ij->i", normals[inside] @ motion[:3, :3].T, facing) > _MIN_COSINE
    depth = moved[:, 2]
    roots = alike / (1 + (distances / (tolerance * depth)) ** 2) / (depth * max(len(points), 1) ** 0.5)
    rows = np.column_stack([np.cross(moved, facing), facing, along - facing @ motion[:3, 3], offsets, distances])
    return rows * roots[:, None]


def align(source: Keyframe, target: Keyframe, motion: np.ndarray) -> np.ndarray:
    """The [4, 4] motion from the source's axes to the target's that fits their depth best, near this guess."""
    damping = _DAMPING * np.diag([1, 1, 1, *[target.range**-2] * 3])
    for tolerance in _ALIGNMENT_TOLERANCES:
        rows = point_to_plane(source, target, motion, tolerance)
        jacobian, distances = rows[:, :6], rows[:, -1]
        motion = exponential(np.linalg.solve(jacobian.T @ jacobian + damping, -jacobian.T @ distances)) @ motion
    return motion
