"""Pose refinement from the model's own depth: point-to-plane alignment of all overlapping frames at once.

Depth says nothing about motion along a flat floor or wall, where registering pairs one at a time would
slide. Features of the photos hold those directions, and failing them the app's own motion, as a prior.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import rigid, transform
from promptmoge.reconstruction.consistency import differences
from promptmoge.reconstruction.poses.features import Features, match

_SAMPLES = 600
_REVISITS = 3  # partners of each frame from other moments of the scan
_TOLERANCES = np.geomspace(0.08, 0.006, 10)  # of depth, narrowing as the poses settle
_PAIR_SIGMA = 0.002  # of depth. A frame's errors are correlated, so a whole pair counts as one measurement this good
_FEATURE_SIGMA = 0.0006  # likewise, for a pair's matched features
_STEP_SIGMA = np.array([0.002] * 3 + [0.003] * 3)  # radians and metres of the app's error between keyframes
_WORTHWHILE = 0.9


class _Surface(NamedTuple):
    points: np.ndarray  # [H, W, 3] in the camera's axes
    normals: np.ndarray
    samples: np.ndarray  # [N, 2, 3] a point and its normal


def _surface(thumbnail: DepthMap) -> _Surface:
    points, normals = thumbnail.points(), thumbnail.normals()
    known = np.flatnonzero(thumbnail.depth > 0)
    chosen = np.random.default_rng(0).choice(known, min(_SAMPLES, len(known)), replace=False)
    return _Surface(points, normals, np.stack([x.reshape(-1, 3)[chosen] for x in (points, normals)], 1))


def _pairs(maps: list[DepthMap], surfaces: list[_Surface]) -> list[tuple[int, int]]:
    """Neighbours in time, and later or earlier frames that look at the same place from a like direction."""
    centres = np.array([transform(m.pose, np.median(s.samples[:, 0], 0)) for m, s in zip(maps, surfaces, strict=True)])
    eyes, looks = np.array([m.pose[:3, 3] for m in maps]), np.array([m.pose[:3, 2] for m in maps])
    pairs = {(i, j) for i in range(len(maps)) for j in (i + 1, i + 3) if j < len(maps)}
    for i, reach in enumerate(np.linalg.norm(centres - eyes, axis=1)):
        apart = np.linalg.norm(centres - centres[i], axis=1) / reach + (1 - looks @ looks[i])
        taken = i
        for _ in range(_REVISITS):
            apart[max(taken - 4, 0) : taken + 5] = np.inf
            if apart[taken := int(apart.argmin())] < 1:
                pairs.add((min(i, taken), max(i, taken)))
    return sorted(pairs)


def _terms(
    points: np.ndarray, normals: np.ndarray, residuals: np.ndarray, roots: np.ndarray, pose: np.ndarray
) -> np.ndarray:
    """[7, 7]: weighted products of each distance to a plane, and its six derivatives by the point's motion."""
    points, normals = transform(pose, points), normals @ pose[:3, :3].T
    rows = np.column_stack([np.cross(points, normals), normals, residuals]) * roots[:, None]
    return rows.T @ rows


def _depth_terms(source: _Surface, pose: np.ndarray, target: _Surface, onto: DepthMap, tolerance: float) -> np.ndarray:
    relative = np.linalg.inv(onto.pose) @ pose
    points = transform(relative, source.samples[:, 0])
    pixels = np.floor(onto.project(points)).astype(int)
    inside = ((pixels >= 0) & (pixels < onto.depth.shape[::-1])).all(1)
    points, (columns, rows) = points[inside], pixels[inside].T
    normals = target.normals[rows, columns]
    residuals = ((points - target.points[rows, columns]) * normals).sum(1)
    alike = (source.samples[inside, 1] @ relative[:3, :3].T * normals).sum(1) > 0.8
    roots = alike / (1 + (residuals / (tolerance * points[:, 2])) ** 2) / (_PAIR_SIGMA * points[:, 2] * _SAMPLES**0.5)
    return _terms(points, normals, residuals, roots, onto.pose)


def _feature_terms(matches: np.ndarray, pose: np.ndarray, onto: np.ndarray, tolerance: float) -> np.ndarray:
    """A spot must lie on the ray through its match, which is where two planes meet."""
    points, depth = transform(np.linalg.inv(onto) @ pose, matches[:, 0]), matches[:, 1, 2]
    normals = np.cross(np.eye(3)[:2, None], matches[:, 1] / depth[:, None])
    residuals = (points * normals).sum(-1)
    spread = np.linalg.norm(residuals, axis=0) / (tolerance * depth)
    roots = 1 / (1 + spread**2) / (_FEATURE_SIGMA * depth * max(len(matches), 50) ** 0.5)
    return _terms(np.tile(points, (2, 1)), normals.reshape(-1, 3), residuals.ravel(), np.tile(roots, 2), onto)


def _step_terms(position: np.ndarray, change: np.ndarray) -> np.ndarray:
    """[7, 7] as above, for how the corrections of two neighbours differ at a camera's position."""
    at_camera = np.eye(6)
    at_camera[3:, :3] = np.cross(position, np.eye(3))
    rows = np.column_stack([at_camera, at_camera @ change]) / _STEP_SIGMA[:, None]
    return rows.T @ rows


def _solve(pairs: list[tuple[int, int]], terms: np.ndarray, count: int) -> np.ndarray:
    """[count, 6] small rotations and shifts. A term depends on its two frames' difference; frame 0 stays."""
    ends = (np.tile([1.0, -1], len(pairs)), np.ravel(pairs), np.arange(0, 2 * len(pairs) + 1, 2))
    difference = sparse.kron(sparse.csr_array(ends, (len(pairs), count))[:, 1:], sparse.eye_array(6), "csr")
    blocks = sparse.bsr_array((terms[:, :6, :6], np.arange(len(pairs)), np.arange(len(pairs) + 1)))
    motion = spsolve((difference.T @ blocks @ difference).tocsc(), -(difference.T @ terms[:, :6, 6].ravel()))
    return np.vstack([np.zeros(6), motion.reshape(-1, 6)])


def _disagreement(maps: list[DepthMap], pairs: list[tuple[int, int]]) -> float:
    """Looks from the second frame of each pair into the first, with all pixels; the solver did the reverse with few."""
    medians = [np.median(shared) for i, j in pairs if len(shared := differences(maps[j], maps[i]))]
    return float(np.mean(np.minimum(medians, 0.05))) if medians else np.inf


class Refinement(NamedTuple):
    poses: list[np.ndarray]
    before: float  # mean relative depth difference between overlapping frames
    after: float

    @property
    def kept(self) -> bool:
        return self.after < _WORTHWHILE * self.before


def refine_poses(thumbnails: list[DepthMap], features: list[Features]) -> Refinement:
    """The refined poses if they make frames agree clearly better, else the given ones."""
    given, surfaces = [thumbnail.pose for thumbnail in thumbnails], [_surface(thumbnail) for thumbnail in thumbnails]
    if len(given) < 3:
        return Refinement(given, np.inf, np.inf)
    origin = rigid(Rotation.identity(), given[0][:3, 3])  # rotations are small only about a point nearby
    maps = [replace(thumbnail, pose=np.linalg.inv(origin) @ thumbnail.pose) for thumbnail in thumbnails]
    pairs, steps = _pairs(maps, surfaces), [(i, i + 1) for i in range(len(maps) - 1)]
    before, corrections = _disagreement(maps, pairs), np.zeros((len(maps), 6))
    matches = [match(features[i], features[j]) for i, j in pairs]
    for tolerance in _TOLERANCES:
        terms = [
            _depth_terms(surfaces[i], maps[i].pose, surfaces[j], maps[j], tolerance)
            + _feature_terms(matched, maps[i].pose, maps[j].pose, tolerance)
            for (i, j), matched in zip(pairs, matches, strict=True)
        ]
        terms += [_step_terms(maps[j].pose[:3, 3], corrections[i] - corrections[j]) for i, j in steps]
        motions = _solve(pairs + steps, np.array(terms), len(maps))
        corrections += motions
        maps = [
            replace(m, pose=rigid(Rotation.from_rotvec(x[:3]), x[3:]) @ m.pose)
            for m, x in zip(maps, motions, strict=True)
        ]
    refinement = Refinement([origin @ m.pose for m in maps], before, _disagreement(maps, pairs))
    return refinement if refinement.kept else refinement._replace(poses=given)
