"""The axes, direction and unit of poses from elsewhere, found by comparing their motion with what the frames show."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import null_space
from scipy.spatial.transform import Rotation

from promptmoge.geometry.poses import FLIP_YZ, inverse, rigid
from promptmoge.reconstruction.poses.comparison import OUTLINE_CONFLICT, SAME_PLACE, compare, displacement
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.matching import Measurement
from promptmoge.reconstruction.poses.pairs import Pair, evenly, in_sequence

SAME_SCALE = 1.1  # ARKit's tracking and its LiDAR differ by up to 5 %
_PAIRS, _DEPTH_PAIRS = 24, 6
_BASELINES = np.geomspace(0.01, 0.6, 13)  # tried between frames two apart, as shares of the range
_NOISE = 0.003  # the `displacement` of a measured motion from the true one
# The columns are OpenCV's axes in the pose's own.
_NAMED_AXES = {
    "OpenCV's axes": np.eye(3),
    "OpenGL's axes (y up, z back)": FLIP_YZ[:3, :3],
    "a robot's axes (x ahead, z up)": np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]),
}
_QUARTER_TURNS = Rotation.create_group("O").as_matrix().round()  # all 24


@dataclass(frozen=True, eq=False)
class Convention:
    axes_name: str = "OpenCV's axes"
    axes: np.ndarray = field(default_factory=lambda: np.eye(3))
    world_to_camera: bool = False
    scale: float = 1.0  # of positions, to the depth's unit; negative for a left-handed world

    def applied(self, poses: np.ndarray, up: np.ndarray | None = None) -> np.ndarray:
        """[F, 4, 4] poses in our convention, in a world where `up` still is."""
        poses = inverse(poses) if self.world_to_camera else poses.copy()
        poses[:, :3, :3] = poses[:, :3, :3] @ self.axes
        poses[:, :3, 3] *= self.scale
        if self.scale < 0 and up is not None:  # negating the world turned it over
            return rigid(Rotation.from_rotvec(np.pi * null_space(up[None])[:, 0]), 0) @ poses
        return poses

    def oddities(self) -> list[str]:
        """How its axes and direction differ from ours, each to follow "the poses are"."""
        found = ["world-to-camera"] if self.world_to_camera else []
        if self.scale < 0:
            found.append("left-handed")
        elif not np.array_equal(self.axes, np.eye(3)):
            found.append(f"in {self.axes_name}")
        return found


def _unscaled(axes: Iterable[tuple[str, np.ndarray]]) -> list[Convention]:
    return [Convention(name, turn, inverted) for name, turn in axes for inverted in (False, True)]


def _stated(convention: Convention, poses: np.ndarray, pairs: list[Pair]) -> np.ndarray:
    """[P, 4, 4] motions from each pair's earlier frame to its later."""
    earlier, later = np.transpose(pairs)
    return inverse(convention.applied(poses[later])) @ convention.applied(poses[earlier])


def _by_photos(
    frames: list[Keyframe], poses: np.ndarray, motions: dict[Pair, np.ndarray], any_axes: bool
) -> Convention:
    pairs = evenly(list(motions), _PAIRS)
    hosts, seen = [frames[first] for first, _ in pairs], np.array([motions[pair] for pair in pairs])
    baselines = np.linalg.norm(seen[:, :3, 3], axis=1)
    longer = baselines >= np.median(baselines)  # these are measured best

    def misfit(convention: Convention) -> float:
        return float(np.median(list(map(displacement, hosts, _stated(convention, poses, pairs), seen))))

    def scaled(convention: Convention) -> Convention:
        shifts = _stated(convention, poses, pairs)[:, :3, 3]
        ratios = (seen[:, :3, 3] * shifts).sum(1) / np.maximum((shifts**2).sum(1), 1e-30)
        return replace(convention, scale=float(np.median(ratios[longer])) or 1.0)

    given = misfit(Convention())
    if given < 2 * _NOISE:
        return Convention()
    every_axes = [*_NAMED_AXES.items(), *(("turned axes", turn) for turn in _QUARTER_TURNS)]
    unscaled = _unscaled(every_axes) if any_axes else [Convention()]
    fitted = [scaled(convention) for convention in unscaled]
    candidates = [*unscaled, *(c for c in fitted if c.scale > 0), *(c for c in fitted if c.scale < 0 and any_axes)]
    misfits = np.array([misfit(convention) for convention in candidates])
    if misfits.min() > min(given / 2, 2 * SAME_PLACE):
        return Convention()
    best = candidates[int(np.argmax(misfits <= 1.25 * misfits.min() + _NOISE / 2))]
    # Shrinking the poses to nothing also hides a stray one, so a scale must beat standing still.
    return best if best.scale == 1 or misfit(best) < misfit(replace(best, scale=0.0)) / 2 else Convention()


def _by_depth(frames: list[Keyframe], poses: np.ndarray) -> Convention:
    """For bare or dark photos: a search of the common conventions for the least conflict between depth maps."""
    pairs = evenly(in_sequence(len(frames), (2,)), _DEPTH_PAIRS)

    def conflict(convention: Convention) -> float:
        motions = _stated(convention, poses, pairs)
        fits = (compare(frames[i], frames[j], motion) for (i, j), motion in zip(pairs, motions, strict=True))
        return float(np.quantile([fit.conflict if fit.overlaps else 1 for fit in fits], 0.6))

    if len(pairs) < 3 or (given := conflict(Convention())) < OUTLINE_CONFLICT / 2:
        return Convention()
    unscaled = _unscaled(_NAMED_AXES.items())
    candidates = unscaled.copy()
    for convention in unscaled:
        baseline = np.median(np.linalg.norm(_stated(convention, poses, pairs)[:, :3, 3], axis=1))
        if baseline > 0:
            unit = np.median([frame.range for frame in frames]) / baseline
            candidates += [replace(convention, scale=float(unit * share)) for share in _BASELINES]
    conflicts = np.array([conflict(convention) for convention in candidates])
    best = candidates[int(np.argmax(conflicts <= 1.25 * conflicts.min()))]
    if best.scale != 1:
        best = min((replace(best, scale=best.scale * factor) for factor in np.geomspace(0.8, 1.25, 9)), key=conflict)
    least = conflict(best)
    # A flat wall looks the same from anywhere along it, and so says nothing of the scale.
    distinct = best.scale == 1 or conflict(replace(best, scale=0.0)) > 2 * least + OUTLINE_CONFLICT / 2
    return best if distinct and least < min(given / 2, OUTLINE_CONFLICT) else Convention()


def find_convention(
    frames: list[Keyframe], poses: np.ndarray, measured: dict[Pair, Measurement], from_device: bool
) -> Convention:
    """Ours, unless another explains most pairs of frames clearly better. The commonest wins a tie.

    A device's own tracking has known axes, so only its scale is in question.
    """
    motions = {pair: found.motion for pair, found in measured.items() if found.fit.convinces}
    if motions and len(motions) >= min(3, len(frames) - 1):
        return _by_photos(frames, poses, motions, any_axes=not from_device)
    return Convention() if from_device else _by_depth(frames, poses)
