"""Triangulation and bundle adjustment on the reprojection error alone, so that no depth has a say."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import bsr_array

from promptmoge.evaluation.scan.tracks import Observations
from promptmoge.geometry.poses import exponential, skew

_MAX_ITERATIONS = 15
_CONVERGED = 1e-3  # share of the cost by which an iteration must lower it
_FIRST_DAMPING, _DAMPING_STEP = 1e-5, 10  # Levenberg-Marquardt's; it also holds the free choice of axes and scale
_TINY = 1e-9


def _sums(numbers: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """[count, ...]: the sum of the [M, ...] values that have each number."""
    columns = values.reshape(len(values), -1).T
    return np.stack([np.bincount(numbers, column, count) for column in columns], 1).reshape(count, *values.shape[1:])


class Bundle(NamedTuple):
    seen: Observations
    intrinsics: np.ndarray  # [N, 3, 3] in the units of `seen.places`
    poses: np.ndarray  # [N, 4, 4] camera to world
    points: np.ndarray  # [P, 3] in the world

    def in_cameras(self) -> np.ndarray:
        """[M, 3]: each observation's point, in its camera's axes."""
        poses = self.poses[self.seen.photos]
        return np.einsum("mji,mj->mi", poses[:, :3, :3], self.points[self.seen.points] - poses[:, :3, 3])

    def residuals(self) -> np.ndarray:
        """[M, 2] reprojection errors; huge for a point behind its camera."""
        local = self.in_cameras()
        projected = np.einsum("mij,mj->mi", self.intrinsics[self.seen.photos, :2], local)
        return projected / np.maximum(local[:, 2:], _TINY) - self.seen.places

    def errors(self) -> np.ndarray:
        return np.linalg.norm(self.residuals(), axis=1)


def ray_directions(seen: Observations, intrinsics: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """[M, 3] unit vectors in the world."""
    to_world = (poses[:, :3, :3] @ np.linalg.inv(intrinsics))[seen.photos]  # [M, 3, 3]
    directions = np.einsum("mij,mj->mi", to_world[..., :2], seen.places) + to_world[..., 2]
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def triangulate(seen: Observations, intrinsics: np.ndarray, poses: np.ndarray) -> Bundle:
    """Each point where the sum of its squared distances from its rays is least."""
    directions, count = ray_directions(seen, intrinsics, poses), seen.points.max() + 1
    across = np.eye(3) - directions[:, :, None] * directions[:, None]  # [M, 3, 3] projects across each ray
    normal = _sums(seen.points, across, count) + _TINY * np.eye(3)
    target = _sums(seen.points, across @ poses[seen.photos, :3, 3:], count)  # [P, 3, 1]
    return Bundle(seen, intrinsics, poses, np.linalg.solve(normal, target)[..., 0])


def _block_matrix(blocks: np.ndarray, seen: Observations, photos: int, points: int) -> bsr_array:
    """[6 N, 3 P] from one [6, 3] block for each observation. They are in order of their photos."""
    row_starts = np.searchsorted(seen.photos, np.arange(photos + 1))
    return bsr_array((blocks, seen.points, row_starts), shape=(6 * photos, 3 * points))


def _damped(blocks: np.ndarray, damping: float) -> np.ndarray:
    identity = np.eye(blocks.shape[-1])
    return blocks * (1 + damping * identity) + _TINY * identity


def _step(bundle: Bundle, cauchy_scale: float, damping: float) -> Bundle:
    """One reweighted Gauss-Newton step, with the points eliminated by the Schur complement."""
    seen, photos, points = bundle.seen, len(bundle.poses), len(bundle.points)
    local, residuals = bundle.in_cameras(), bundle.residuals()
    roots = 1 / np.sqrt(1 + (residuals**2).sum(1) / cauchy_scale**2)[:, None, None]  # of the weights

    by_local = bundle.intrinsics[seen.photos, :2]  # [M, 2, 3]: the residual's derivative by the point in its camera
    by_local[..., 2] -= residuals + seen.places
    by_local *= roots / np.maximum(local[:, 2:, None], _TINY)
    by_pose = np.concatenate([by_local @ skew(local), -by_local], 2)  # [M, 2, 6]
    by_point = by_local @ bundle.poses[seen.photos, :3, :3].mT  # [M, 2, 3]
    weighted = roots * residuals[..., None]  # [M, 2, 1]

    pose_blocks = _damped(_sums(seen.photos, by_pose.mT @ by_pose, photos), damping)  # [N, 6, 6]
    point_inverses = np.linalg.inv(_damped(_sums(seen.points, by_point.mT @ by_point, points), damping))  # [P, 3, 3]
    pose_gradient = _sums(seen.photos, by_pose.mT @ weighted, photos).ravel()
    point_gradient = _sums(seen.points, by_point.mT @ weighted, points).ravel()
    coupling_blocks = by_pose.mT @ by_point  # [M, 6, 3]
    coupling = _block_matrix(coupling_blocks, seen, photos, points)
    eliminating = _block_matrix(coupling_blocks @ point_inverses[seen.points], seen, photos, points)

    reduced = block_diag(*pose_blocks) - (eliminating @ coupling.T).toarray()  # [6 N, 6 N]
    pose_steps = np.linalg.solve(reduced, eliminating @ point_gradient - pose_gradient)
    point_steps = -point_inverses @ (point_gradient + coupling.T @ pose_steps).reshape(points, 3, 1)
    poses = bundle.poses @ exponential(pose_steps.reshape(photos, 6))
    return bundle._replace(poses=poses, points=bundle.points + point_steps[..., 0])


def adjust(bundle: Bundle, cauchy_scale: float) -> Bundle:
    """Moves the poses and the points. The intrinsics stay."""

    def cost(candidate: Bundle) -> float:
        return float(np.log1p((candidate.errors() / cauchy_scale) ** 2).sum())

    current_cost, damping = cost(bundle), _FIRST_DAMPING
    for _ in range(_MAX_ITERATIONS):
        candidate = _step(bundle, cauchy_scale, damping)
        candidate_cost = cost(candidate)
        if not candidate_cost < current_cost:
            damping *= _DAMPING_STEP
            continue
        if candidate_cost > (1 - _CONVERGED) * current_cost:
            return candidate
        bundle, current_cost, damping = candidate, candidate_cost, damping / _DAMPING_STEP
    return bundle
