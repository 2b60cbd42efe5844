"""Bundle adjustment: tracks set the shape, the sensor the scale, and ICP and the capture's motion hold the rest.

Each camera has seven unknowns: a turn and a shift in its own axes, and the log scale of its depth. Two more are
shared: the log scales of the focal lengths and of the capture's motion. A track has one, its log depth in its host
frame, which the Schur complement removes. Solved by Gauss-Newton with reweighting for robust losses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from promptmoge.geometry.poses import adjoint, exponential, inverse, logarithm, skew
from promptmoge.reconstruction.poses.features import lift
from promptmoge.reconstruction.poses.icp import Contacts, associate, point_to_plane
from promptmoge.reconstruction.poses.keyframe import Keyframe

_UNKNOWNS = 7
_FOCAL, _MOTION_SCALE = -2, -1  # the shared unknowns come last
_ICP_SIGMA = 0.0015  # of depth. A sensor's errors are smooth, so a whole pair counts as one measurement this good
_DEPTH_SCALE_SIGMA = 0.005
_DEPTH_OUTLIER = 0.03  # a track's distance from the sensor at which that counts half
_MAX_DEPTH_STEP = 0.2
_MOTION_SCALE_SIGMA = 0.03  # ARKit's tracking and its LiDAR differ by 0 to 4 %
_STEP_TURN_SIGMA, _STEP_SHIFT_SIGMA = 0.001, 0.001  # radians, and shares of the range, between keyframes
_STEP_GROWTH = 0.01  # and this share of the step itself
_STEP_OUTLIER = 4.0  # sigmas
_FOCAL_SIGMA, _FIXED = 0.05, 1e-9
_GRAVITY_SIGMA = 0.01  # radians
_ANCHOR_SIGMA = 0.01  # radians and metres; nothing opposes it


class Tracks(NamedTuple):
    """N points of one host frame, and where K other frames see them."""

    host: int
    rays: np.ndarray  # [N, 2]
    sensed: np.ndarray  # [N] log depth
    depth_precision: np.ndarray  # [N] one over the sigma of `sensed`
    targets: np.ndarray  # [K]
    seen: np.ndarray  # [K, N, 2] rays
    whitening: np.ndarray  # [K, N, 2, 2] from an error in rays to sigmas; zero where it is not seen


class Factor(NamedTuple):
    unknowns: np.ndarray  # [U] their numbers
    products: np.ndarray  # [U + 1, U + 1] of the Jacobian's columns, and lastly the residual


@dataclass
class Priors:
    steps: dict[tuple[int, int], np.ndarray]  # the capture's motion from one frame's axes to another's, where sound
    anchor: int  # the frame that stays where it is
    free_focal: bool
    up: np.ndarray | None = None  # [3] in the world, if it comes from gravity
    measured_up: dict[int, np.ndarray] = field(default_factory=dict)  # [3] in a camera's axes


def _pose_unknowns(*frames: int) -> np.ndarray:
    return (_UNKNOWNS * np.array(frames)[:, None] + np.arange(6)).ravel()


def _scale_unknown(frame: int) -> int:
    return _UNKNOWNS * frame + 6


def _factor(unknowns: Sequence[int] | np.ndarray, jacobian: np.ndarray, residuals: np.ndarray) -> Factor:
    rows = np.column_stack([jacobian, residuals])
    return Factor(np.asarray(unknowns), rows.T @ rows)


class Bundle:
    def __init__(self, frames: list[Keyframe], poses: np.ndarray, priors: Priors) -> None:
        self.frames, self.priors = frames, priors
        self.poses = poses.copy()  # [F, 4, 4]
        self.log_depth_scales = np.zeros(len(frames))
        self.log_focal_scale = self.log_motion_scale = 0.0
        self.track_weight = 1.0  # below 1 where the tracks' errors are correlated
        self._anchor_pose = poses[priors.anchor].copy()

    def motion(self, source: int, target: int | np.ndarray) -> np.ndarray:
        return inverse(self.poses[target]) @ self.poses[source]

    def _reproject(self, tracks: Tracks, log_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[K, N, 2] residuals in sigmas, and their [K, N, 2, 8] derivatives.

        Those are by a turn and a shift in the target's axes, by the log focal length, and by the log depth.
        """
        zoom, motions = np.exp(self.log_focal_scale), self.motion(tracks.host, tracks.targets)
        points = lift(tracks.rays / zoom, np.exp(log_depth))
        turned = points @ motions[:, :3, :3].mT  # [K, N, 3]
        moved = turned + motions[:, None, :3, 3]
        ahead = moved[..., 2] > 0.05 * points[:, 2]
        nearness = ahead / np.where(ahead, moved[..., 2], 1)
        x, y = moved[..., 0] * nearness, moved[..., 1] * nearness

        def projected(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return (change[..., 0] - x * change[..., 2]) * nearness, (change[..., 1] - y * change[..., 2]) * nearness

        by_depth, by_focal = projected(turned), projected(-points[:, :2] @ motions[:, :3, :2].mT)
        zero, error = np.zeros_like(x), np.stack([x, y]) - np.moveaxis(tracks.seen, 2, 0) / zoom
        across = [-x * y, 1 + x * x, -y, nearness, zero, -x * nearness, x + by_focal[0], by_depth[0], error[0]]
        down = [-1 - y * y, x * y, x, zero, nearness, -y * nearness, y + by_focal[1], by_depth[1], error[1]]
        rows = np.moveaxis(np.array([across, down]), (0, 1), (2, 3))  # [K, N, 2, 9]
        rows = (tracks.whitening * (zoom * ahead)[..., None, None]) @ rows
        return rows[..., 8], rows[..., :8]

    def _track_factor(self, tracks: Tracks, log_depth: np.ndarray, outlier: float) -> tuple[Factor, np.ndarray]:
        """The factor with the depths eliminated, and the [N, U + 1] rows that give their steps back."""
        residuals, jacobian = self._reproject(tracks, log_depth)
        roots = self.track_weight / np.sqrt(1 + (residuals**2).sum(2) / outlier**2)  # Cauchy
        rows = np.concatenate([jacobian, residuals[..., None]], 3) * roots[..., None, None]
        by_depth, rows = rows[..., 7], rows[..., [0, 1, 2, 3, 4, 5, 6, 8]]

        # From each target's eight columns to all of them: the host's pose, the targets', two scales, the residual.
        count = len(tracks.targets)
        spread = np.zeros((count, 8, 6 * count + 9))
        spread[:, :6, :6] = adjoint(self.motion(tracks.host, tracks.targets))
        spread[:, :6, 6:-3] = -np.eye(6 * count).reshape(count, 6, -1)
        spread[:, 6, -2] = spread[:, 7, -1] = 1
        flat = rows.reshape(count, -1, 8)
        products = (spread.mT @ (flat.mT @ flat) @ spread).sum(0)
        coupling = np.einsum("kna,knac->nkc", by_depth, rows).reshape(-1, 8 * count) @ spread.reshape(8 * count, -1)

        from_sensor = log_depth - tracks.sensed - self.log_depth_scales[tracks.host]
        weights = tracks.depth_precision**2 / (1 + np.abs(from_sensor) / _DEPTH_OUTLIER)
        prior = np.zeros_like(coupling)
        prior[:, -3], prior[:, -1] = -1, from_sensor
        products += (prior.T * weights) @ prior
        coupling += weights[:, None] * prior

        elimination = coupling / ((by_depth**2).sum((0, 2)) + weights)[:, None]
        unknowns = np.r_[_pose_unknowns(tracks.host, *tracks.targets), _scale_unknown(tracks.host), _FOCAL]
        return Factor(unknowns, products - coupling.T @ elimination), elimination.astype(np.float32)

    def contacts(self, source: int, target: int) -> Contacts:
        scales = np.exp(self.log_depth_scales[[source, target]])
        return associate(self.frames[source], self.frames[target], self.motion(source, target), scales)

    def _icp_factor(self, source: int, target: int, tolerance: float) -> Factor:
        motion = self.motion(source, target)
        rows = point_to_plane(self.contacts(source, target), motion, tolerance) / _ICP_SIGMA
        jacobian = np.hstack([rows[:, :6] @ adjoint(motion), -rows[:, :6], rows[:, 6:8]])
        unknowns = np.r_[_pose_unknowns(source, target), _scale_unknown(source), _scale_unknown(target)]
        return _factor(unknowns, jacobian, rows[:, 8])

    def _step_factor(self, source: int, target: int, given: np.ndarray) -> Factor:
        motion, given = self.motion(source, target), given.copy()
        given[:3, 3] *= np.exp(self.log_motion_scale)
        turn, shift = np.linalg.norm(logarithm(given).reshape(2, 3), axis=1)
        sigmas = (
            _STEP_TURN_SIGMA + _STEP_GROWTH * turn,
            _STEP_SHIFT_SIGMA * self.frames[target].range + _STEP_GROWTH * shift,
        )
        precision = 1 / np.repeat(sigmas, 3)
        residuals = logarithm(motion @ inverse(given))
        precision /= np.sqrt(1 + ((precision * residuals) ** 2).sum() / _STEP_OUTLIER**2)
        jacobian = np.column_stack([adjoint(motion), -np.eye(6), np.r_[0, 0, 0, -given[:3, 3]]])
        unknowns = np.r_[_pose_unknowns(source, target), _MOTION_SCALE]
        return _factor(unknowns, precision[:, None] * jacobian, precision * residuals)

    def _prior_factors(self) -> Iterator[Factor]:
        priors = self.priors
        for (source, target), given in priors.steps.items():
            yield self._step_factor(source, target, given)
        for frame, measured in priors.measured_up.items():
            up = priors.up @ self.poses[frame, :3, :3]
            sigma = np.hypot(_GRAVITY_SIGMA, np.linalg.norm(up - measured))  # Cauchy
            yield _factor(_pose_unknowns(frame)[:3], skew(up) / sigma, (up - measured) / sigma)
        strayed = logarithm(inverse(self._anchor_pose) @ self.poses[priors.anchor])
        yield _factor(_pose_unknowns(priors.anchor), np.eye(6) / _ANCHOR_SIGMA, strayed / _ANCHOR_SIGMA)
        sigmas = np.hypot(_DEPTH_SCALE_SIGMA, self.log_depth_scales / 2)  # Cauchy, so one bad frame rescales no others
        scalars = [(_scale_unknown(n), value, sigmas[n]) for n, value in enumerate(self.log_depth_scales.tolist())]
        scalars.append((_FOCAL, self.log_focal_scale, _FOCAL_SIGMA if priors.free_focal else _FIXED))
        scalars.append((_MOTION_SCALE, self.log_motion_scale, _MOTION_SCALE_SIGMA))
        for unknown, value, sigma in scalars:
            yield Factor(np.array([unknown]), np.outer([1, value], [1, value]) / sigma**2)

    def _solve(self, factors: list[Factor]) -> np.ndarray:
        size = _UNKNOWNS * len(self.frames) + 2
        numbers = [factor.unknowns.astype(np.int32) % size for factor in factors]
        rows = np.concatenate([np.repeat(own, len(own)) for own in numbers])
        columns = np.concatenate([np.tile(own, len(own)) for own in numbers])
        values = np.concatenate([factor.products[:-1, :-1].ravel() for factor in factors])
        # The identity holds a frame that nothing else does.
        hessian = sparse.csc_array((values, (rows, columns)), (size, size)) + sparse.eye_array(size)
        gradient = np.bincount(np.concatenate(numbers), np.concatenate([f.products[:-1, -1] for f in factors]), size)
        return splu(hessian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve(-gradient)

    def adjust(
        self, tracks: list[Tracks], pairs: list[tuple[int, int]], schedule: Sequence[tuple[float, float]]
    ) -> None:
        """One iteration for each entry of the schedule: what is an outlier for tracks, in sigmas, and for ICP."""
        log_depths = [own.sensed + self.log_depth_scales[own.host] for own in tracks]
        for outlier, tolerance in schedule:
            reduced = [self._track_factor(*own, outlier) for own in zip(tracks, log_depths, strict=True)]
            factors = [factor for factor, _ in reduced]
            factors += [self._icp_factor(source, target, tolerance) for source, target in pairs]
            step = self._solve([*factors, *self._prior_factors()])
            for log_depth, (factor, elimination) in zip(log_depths, reduced, strict=True):
                log_depth -= np.clip(elimination @ np.r_[step[factor.unknowns], 1], -_MAX_DEPTH_STEP, _MAX_DEPTH_STEP)
            cameras = step[:_FOCAL].reshape(-1, _UNKNOWNS)
            self.poses = self.poses @ exponential(cameras[:, :6])
            self.log_depth_scales += cameras[:, 6]
            self.log_focal_scale += step[_FOCAL]
            self.log_motion_scale += step[_MOTION_SCALE]

    def triangulate(self, tracks: Tracks, outlier: float) -> tuple[np.ndarray, np.ndarray]:
        """Under these cameras: each observation's error in sigmas, and each track's log depth less the sensor's."""
        sensed = tracks.sensed + self.log_depth_scales[tracks.host]
        log_depth = sensed.copy()
        for _ in range(3):
            _, elimination = self._track_factor(tracks, log_depth, outlier)
            log_depth -= np.clip(elimination[:, -1], -_MAX_DEPTH_STEP, _MAX_DEPTH_STEP)
        residuals, _ = self._reproject(tracks, log_depth)
        return np.linalg.norm(residuals, axis=2)[tracks.whitening.any((2, 3))], log_depth - sensed
