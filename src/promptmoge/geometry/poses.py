"""Rigid camera-to-world poses. SciPy is imported on demand, since the training feed must run without it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

# Multiplies a pose on the right, to change its camera axes between OpenGL's (and ARKit's) and OpenCV's.
FLIP_YZ = np.diag([1.0, -1, -1, 1])

_LONGEST_GAP = 0.3  # seconds; a hand-held phone can go anywhere in more
_SAME_MOMENT = 0.005
KEYFRAME_METRES = 0.08
_KEYFRAME_RADIANS = np.radians(8)
_KEYFRAME_SECONDS = 0.5


def rigid(rotation: "Rotation", translation: ArrayLike) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation.as_matrix(), translation
    return pose


def transform(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ pose[:3, :3].T + pose[:3, 3]


def inverse(poses: np.ndarray) -> np.ndarray:
    """Of [..., 4, 4] rigid poses."""
    inverted = poses.copy()
    inverted[..., :3, :3] = poses[..., :3, :3].mT
    inverted[..., :3, 3:] = -inverted[..., :3, :3] @ poses[..., :3, 3:]
    return inverted


def exponential(steps: np.ndarray) -> np.ndarray:
    """[..., 4, 4] poses from [..., 6] rotation vectors and translations."""
    from scipy.spatial.transform import Rotation

    poses = np.zeros((*steps.shape[:-1], 4, 4))
    poses[..., :3, :3] = Rotation.from_rotvec(steps[..., :3]).as_matrix()
    poses[..., :3, 3] = steps[..., 3:]
    poses[..., 3, 3] = 1
    return poses


def logarithm(poses: np.ndarray) -> np.ndarray:
    """The inverse of `exponential`."""
    from scipy.spatial.transform import Rotation

    return np.concatenate([Rotation.from_matrix(poses[..., :3, :3]).as_rotvec(), poses[..., :3, 3]], -1)


def skew(vectors: np.ndarray) -> np.ndarray:
    """[..., 3, 3] matrices that take the cross product with [..., 3] vectors."""
    matrices = np.zeros((*vectors.shape, 3))
    matrices[..., [2, 0, 1], [1, 2, 0]] = vectors
    return matrices - matrices.mT


def adjoint(poses: np.ndarray) -> np.ndarray:
    """[..., 6, 6]: for a small step, `pose @ exponential(step)` is `exponential(adjoint(pose) @ step) @ pose`."""
    matrices = np.zeros((*poses.shape[:-2], 6, 6))
    matrices[..., :3, :3] = matrices[..., 3:, 3:] = poses[..., :3, :3]
    matrices[..., 3:, :3] = skew(poses[..., :3, 3]) @ poses[..., :3, :3]
    return matrices


def blend(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """The pose `share` of the way from one to the other."""
    from scipy.spatial.transform import Rotation

    start, end = Rotation.from_matrix(first[:3, :3]), Rotation.from_matrix(second[:3, :3])
    turn = Rotation.from_rotvec(share * (start.inv() * end).as_rotvec())
    return rigid(start * turn, (1 - share) * first[:3, 3] + share * second[:3, 3])


def pose_at(time: float, times: np.ndarray, poses: Sequence[np.ndarray]) -> np.ndarray | None:
    """Interpolates a trajectory with rising `times`. None outside it and across long gaps."""
    after = int(np.searchsorted(times, time))
    if 0 < after < len(times) and (gap := times[after] - times[after - 1]) <= _LONGEST_GAP:
        return blend(poses[after - 1], poses[after], (time - times[after - 1]) / gap)
    close = (poses[n] for n in (after - 1, after) if 0 <= n < len(times) and abs(times[n] - time) <= _SAME_MOMENT)
    return next(close, None)


def separation(first: np.ndarray, second: np.ndarray, metres: float = KEYFRAME_METRES) -> float:
    """How far apart two views are, in units of the distance between keyframes: these metres, or 8°."""
    angle = np.arccos(np.clip((np.vdot(first[:3, :3], second[:3, :3]) - 1) / 2, -1, 1))
    return max(float(np.linalg.norm(first[:3, 3] - second[:3, 3])) / metres, angle / _KEYFRAME_RADIANS)


def pick_keyframes(
    poses: Sequence[np.ndarray | None],
    times: Sequence[float | None],
    metres: Callable[[int], float] = lambda _: KEYFRAME_METRES,
) -> list[int]:
    """A frame whenever the camera has turned 8° or moved far enough; with no poses, two a second; with no times, all.

    `metres` gives the distance to the next keyframe from a keyframe's number.
    """
    chosen = [0] if poses else []
    for number in range(1, len(poses)):
        pose, last_pose, time, last_time = poses[number], poses[chosen[-1]], times[number], times[chosen[-1]]
        if pose is not None:
            due = last_pose is None or separation(pose, last_pose, metres(chosen[-1])) >= 1
        else:
            due = time is None or last_time is None or abs(time - last_time) >= _KEYFRAME_SECONDS
        if due:
            chosen.append(number)
    return chosen
