"""A scan's focal length: the one under which matched features, with their depth, move rigidly."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from promptmoge.reconstruction.poses.features import match, register, reprojection_errors
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.pairs import evenly, in_sequence

_FACTORS = np.geomspace(0.33, 3, 12)  # of the guess: from 125° across to 25°
_PAIRS = 8
_GAPS = (1, 2, 4, 8, 16)
_MIN_MATCHES = 25
_OUTLIER = 0.008  # radians
_PROBE, _MIN_RISE = 1.25, 1.1  # the error must rise this much when the focal length is that far off
_WRONG_FACTOR, _WRONG_GAIN = 1.07, 1.5  # no calibration is off by this much, and noise explains no such gain


class FocalFit(NamedTuple):
    scale: float  # the factor to the frames' focal lengths
    gain: float  # their own error over this one's

    @property
    def refutes_given(self) -> bool:
        return self.gain > _WRONG_GAIN and not 1 / _WRONG_FACTOR < self.scale < _WRONG_FACTOR


def fit_focal(frames: list[Keyframe]) -> FocalFit | None:
    """None for bare photos, or a camera that never turns."""
    candidates = []
    for first, second in (pair for gap in _GAPS for pair in evenly(in_sequence(len(frames), (gap,)), _PAIRS)):
        matches = match(frames[first].features, frames[second].features)
        found = register(frames[first].features, frames[second].features, matches)
        if found and len(matches) >= _MIN_MATCHES:
            turn = 3 - np.trace(found.motion[:3, :3])
            candidates.append((turn * len(found.inliers) ** 0.5, frames[first], frames[second], matches, found))
    chosen = sorted(candidates, key=lambda candidate: -candidate[0])[:_PAIRS]
    if not chosen:
        return None
    inliers = sum(len(found.inliers) for *_, found in chosen)

    def error(factor: float) -> float:
        """The mean squared reprojection error, capped, in the same pixels for any factor."""
        errors = []
        for _, first, second, matches, _ in chosen:
            ours, theirs = (frame.rescaled(focal=factor).features for frame in (first, second))
            found = register(ours, theirs, matches)
            if found is None:
                errors.append(np.full(len(matches), _OUTLIER))
                continue
            radians = reprojection_errors(found.motion, ours.points()[matches[:, 0]], theirs.rays[matches[:, 1]])
            errors.append(np.minimum(factor * radians, _OUTLIER))
        smallest = np.sort(np.concatenate(errors))[:inliers]  # false matches would flatten the curve
        return float(np.mean(smallest**2))

    best = int(np.argmin([error(factor) for factor in _FACTORS]))
    if best in (0, len(_FACTORS) - 1):
        return None
    found = minimize_scalar(error, bounds=_FACTORS[[best - 1, best + 1]], options={"xatol": 0.005})
    distinct = min(error(found.x * _PROBE), error(found.x / _PROBE)) > _MIN_RISE * found.fun
    return FocalFit(float(found.x), error(1) / max(found.fun, 1e-12)) if distinct else None
