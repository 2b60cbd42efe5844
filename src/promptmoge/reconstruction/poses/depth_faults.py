"""Depth that does not suit its photo, as matched features show: too long or short, or from another moment."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from promptmoge.geometry.poses import transform
from promptmoge.reconstruction.poses.comparison import compare
from promptmoge.reconstruction.poses.features import MIN_INLIERS, Features, fit_similarity, lift
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.matching import Measurement
from promptmoge.reconstruction.poses.pairs import Pair, evenly

WRONG_SCALE = 0.03  # less is the sensor's ordinary error, which bundle adjustment evens out
_PRIOR_WEIGHT = 0.1  # of a pair's, so that a run of up to 30 frames yields to its neighbours
_LAGS = (-2, -1, 1, 2)
_LAG_PAIRS = 24
_MAX_RESIDUAL = 0.03  # of depth
_CLEARLY_BETTER = 0.7


def find_depth_scales(frames: list[Keyframe], measured: dict[Pair, Measurement]) -> np.ndarray:
    """[F] factors that make each frame's depth agree with the others', by an L1 fit. 1 for sound frames."""
    count, ratios = len(frames), {}
    for (first, second), found in measured.items():
        if found.fit.convinces and second - first <= 2:
            # A sensor's bias changes with the range, and such small ratios would add up along a corridor.
            differs = abs(found.depth_ratio - 1) > WRONG_SCALE
            differs = differs and compare(frames[first], frames[second], found.motion).contradicts
            ratios[first, second] = found.depth_ratio if differs else 1.0
    if not ratios:
        return np.ones(count)
    ends = (np.tile([1.0, -1], len(ratios)), np.ravel(list(ratios)), np.arange(0, 2 * len(ratios) + 1, 2))
    system = sparse.vstack([sparse.csr_array(ends, (len(ratios), count)), sparse.eye_array(count)], "csr")
    targets = np.r_[np.log(list(ratios.values())), np.zeros(count)]
    importance = np.r_[np.ones(len(ratios)), np.full(count, _PRIOR_WEIGHT)]
    weights = importance
    for _ in range(20):
        weighted = system.T @ sparse.diags_array(weights)
        logs = spsolve((weighted @ system).tocsc(), weighted @ targets)
        weights = importance / np.maximum(np.abs(system @ logs - targets), 0.002)
    return np.where(np.abs(logs) > WRONG_SCALE, np.exp(logs), 1)


def _lifted(features: Features, numbers: np.ndarray, depth_from: Keyframe) -> np.ndarray:
    """[M, 3] these features, with a frame's depth at the same pixels; zero where it has none."""
    rays, thumbnail = features.rays[numbers], depth_from.thumbnail
    pixels = thumbnail.project(lift(rays, np.ones(len(rays)))).astype(int)
    columns, rows = pixels.clip(0, np.array(thumbnail.depth.shape[::-1]) - 1).T
    plane = depth_from.planes[rows, columns]
    slant = np.minimum((plane[:, :2] * rays).sum(1) + plane[:, 2], -1e-3)  # normals face the camera
    return lift(rays, plane[:, 3] / -slant)


def _rigidity_error(frames: list[Keyframe], pair: Pair, inliers: np.ndarray, lag: int) -> float:
    """How far the matches are from moving as one body, if each photo takes the depth `lag` frames on."""
    source, target = (_lifted(frames[n].features, own, frames[n + lag]) for n, own in zip(pair, inliers.T, strict=True))
    known = (source[:, 2] > 0) & (target[:, 2] > 0)
    if known.sum() < MIN_INLIERS:
        return _MAX_RESIDUAL
    source, target = source[known], target[known]
    close = np.ones(len(source), bool)
    for _ in range(3):
        (motion,), (scale,) = fit_similarity(source[None, close], target[None, close])
        errors = np.linalg.norm(scale * transform(motion, source) - target, axis=1) / target[:, 2]
        close = errors <= np.quantile(errors, 0.7)
    return float(np.minimum(errors, _MAX_RESIDUAL).mean())


def find_lag(frames: list[Keyframe], measured: dict[Pair, Measurement]) -> int:
    """How many frames later each photo's own depth is stored; 0 if the streams are in step."""
    for lag in _LAGS:
        usable = [pair for pair in measured if pair[0] + lag >= 0 and pair[1] + lag < len(frames)]
        ratios = []
        for pair in evenly(usable, _LAG_PAIRS):
            shifted, stored = (_rigidity_error(frames, pair, measured[pair].inliers, n) for n in (lag, 0))
            ratios.append((shifted + 5e-4) / (stored + 5e-4))
        if len(ratios) >= 3 and np.median(ratios) < _CLEARLY_BETTER:
            return lag
    return 0
