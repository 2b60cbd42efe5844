"""Point-to-plane ICP between two keyframes, with projective association."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from promptmoge.geometry.poses import exponential, transform
from promptmoge.reconstruction.poses.keyframe import Keyframe

_MIN_COSINE = 0.8  # between the normals of one surface in two frames
_ALIGNMENT_TOLERANCES = np.geomspace(0.2, 0.01, 12)  # of depth
_DAMPING = 1e-3  # keeps the guess along what the shape leaves free, such as a slide along a wall


class Contacts(NamedTuple):
    """A source's points, and the target's tangent planes that they fall on, in the target's axes."""

    points: np.ndarray  # [M, 3]
    normals: np.ndarray  # [M, 3]
    offsets: np.ndarray  # [M]
    distances: np.ndarray  # [M] signed shares of depth
    sampled: int  # points, with those that found no plane


def associate(source: Keyframe, target: Keyframe, motion: np.ndarray, scales: ArrayLike = (1, 1)) -> Contacts:
    """`motion` is from the source's axes to the target's, and `scales` multiply each frame's depth."""
    (points, normals), (source_scale, target_scale) = source.samples, np.asarray(scales)
    moved = transform(motion, source_scale * points)
    pixels = np.floor(target.thumbnail.project(moved)).astype(int)
    inside = ((pixels >= 0) & (pixels < target.thumbnail.depth.shape[::-1])).all(1)
    planes = target.planes[pixels[inside, 1], pixels[inside, 0]]
    alike = np.einsum("ij,ij->i", normals[inside] @ motion[:3, :3].T, planes[:, :3]) > _MIN_COSINE
    moved, facing, offsets = moved[inside][alike], planes[alike, :3], target_scale * planes[alike, 3]
    distances = (np.einsum("ij,ij->i", moved, facing) + offsets) / moved[:, 2]
    return Contacts(moved, facing, offsets, distances, len(points))


def point_to_plane(contacts: Contacts, motion: np.ndarray, tolerance: float) -> np.ndarray:
    """[M, 9] robustly weighted rows of a least-squares problem, whose squares sum to a mean over the source.

    The columns are derivatives by a turn and a shift in the target's axes and by each frame's log depth scale,
    then the distance.
    """
    points, normals, offsets, distances, sampled = contacts
    by_source_scale = np.einsum("ij,ij->i", points - motion[:3, 3], normals)
    jacobian = np.column_stack([np.cross(points, normals), normals, by_source_scale, offsets]) / points[:, 2:]
    roots = 1 / (1 + (distances / tolerance) ** 2) / max(sampled, 1) ** 0.5  # Geman-McClure
    return np.column_stack([jacobian, distances]) * roots[:, None]


def align(source: Keyframe, target: Keyframe, motion: np.ndarray) -> np.ndarray:
    """The [4, 4] motion from the source's axes to the target's that fits their depth best, near this guess."""
    damping = _DAMPING * np.diag([1, 1, 1, *[target.range**-2] * 3])
    for tolerance in _ALIGNMENT_TOLERANCES:
        rows = point_to_plane(associate(source, target, motion), motion, tolerance)
        jacobian, distances = rows[:, :6], rows[:, -1]
        motion = exponential(np.linalg.solve(jacobian.T @ jacobian + damping, -jacobian.T @ distances)) @ motion
    return motion
