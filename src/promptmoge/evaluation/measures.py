"""The report's measures of one depth map. Pixels with no prediction are left out, and counted in `coverage`."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from promptmoge.evaluation.cases import Case, nearest
from promptmoge.evaluation.methods import resampled
from promptmoge.evaluation.predictors import Estimate
from promptmoge.geometry import edges
from promptmoge.geometry.camera import rescale
from promptmoge.types.calibration import calibrate

_RANGES = {"0–1 m": (0, 1), "1–2 m": (1, 2), "2–3 m": (2, 3), "3 m on": (3, np.inf), "5 m on": (5, np.inf)}
SUBSETS = ("all", "confident", "low-conf", "holes", "edges", "thin", "sensor wrong", "sensor too far", *_RANGES)
QUICK = ("all", "L1", "RMSE", "coverage", "bound holds", "ranking")  # the measures that need no `thorough` scoring
_MIN_PIXELS = 100  # a smaller subset would make a frame's mean mere noise
_RANKING_STRIDE = 3  # sorting every pixel would take longer than all the other measures

# The report's definitions.
_EDGE_RADIUS = 3  # pixels
_THIN_RATIO = 0.9  # of the farthest truth nearby
_SENSOR_WRONG = 0.15  # relative error
_BOUNDARY_SIDE, _BOUNDARY_TOLERANCE = 512, 2  # pixels


class Measured(NamedTuple):
    value: float
    pixels: int


def _batch(picture: np.ndarray) -> Tensor:
    return torch.from_numpy(picture)[None, None]


def harmonic_mean(precision: float, recall: float) -> float:
    """The F-score."""
    return 2 * precision * recall / max(precision + recall, 1e-12)


def _sparsification_area(errors: np.ndarray, ranking: np.ndarray) -> float:
    """The mean error that is left as the highest-ranked pixels are dropped, averaged over every cut."""
    running_sums = np.cumsum(errors[np.argsort(ranking)], dtype=float)
    return float(np.mean(running_sums / np.arange(1, len(errors) + 1)))


def gap_closed(errors: np.ndarray, ranking: np.ndarray) -> float:
    """Sparsification: 1 if dropping pixels by `ranking` lowers the mean error as fast as can be; 0 at chance."""
    chance = errors.mean()
    ranked, oracle = _sparsification_area(errors, ranking), _sparsification_area(errors, errors)
    return float((chance - ranked) / max(chance - oracle, 1e-12))


def _share_near(boundary: Tensor, other: Tensor) -> float:
    matched = boundary & edges.dilate(other, _BOUNDARY_TOLERANCE)
    return float(matched.sum() / boundary.sum().clamp(min=1))


class Scorer:
    """Holds what depends only on the case, which every method shares. All maps are on the truth's grid."""

    def __init__(self, case: Case) -> None:
        self.case, self.truth = case, case.truth
        self._sensor = nearest(case.sensor.depth, case.truth.shape)
        self._confidence = nearest(case.sensor.confidence, case.truth.shape)

    @cached_property
    def _subsets(self) -> dict[str, np.ndarray]:
        truth, sensor, confidence = self.truth, self._sensor, self._confidence
        near_jumps = edges.dilate(edges.jumps(_batch(truth)), _EDGE_RADIUS)[0, 0].numpy()
        farthest = edges.dilate(_batch(truth), _EDGE_RADIUS)[0, 0].numpy()
        wrong = (confidence == 2) & (sensor > 0) & (np.abs(sensor - truth) > _SENSOR_WRONG * truth)
        return {
            "confident": confidence == 2,
            "low-conf": confidence == 1,
            "holes": confidence == 0,
            "edges": near_jumps,
            "thin": near_jumps & (truth < _THIN_RATIO * farthest),
            "sensor wrong": wrong,
            "sensor too far": wrong & (sensor > truth),
            **{name: (truth >= near) & (truth < far) for name, (near, far) in _RANGES.items()},
        }

    def _normal_angles(self, depth: np.ndarray, factor: int) -> np.ndarray:
        """[N] degrees, away from jumps, after pooling by `factor`."""
        known = _batch((self.truth > 0) & (depth > 0))
        pooled_truth, _ = edges.pool_known(_batch(self.truth), known, factor)
        pooled_depth, known = edges.pool_known(_batch(depth), known, factor)
        camera = torch.from_numpy(rescale(self.case.intrinsics, (factor, factor), (1, 1))).float()
        products = edges.central_normals(pooled_depth, camera) * edges.central_normals(pooled_truth, camera)
        cosines = products.sum(1, keepdim=True)[edges.smooth_interior(pooled_truth * known)]
        return np.degrees(np.arccos(cosines.numpy().clip(-1, 1)))

    def _boundary_f(self, depth: np.ndarray) -> Measured:
        shrink = min(1, _BOUNDARY_SIDE / max(depth.shape))
        size = tuple(round(side * shrink) for side in depth.shape)
        truth = nearest(self.truth, size)
        true_jumps = edges.jumps(_batch(truth))
        found_jumps = edges.jumps(_batch(resampled(depth, size) * (truth > 0)))
        precision, recall = _share_near(found_jumps, true_jumps), _share_near(true_jumps, found_jumps)
        return Measured(harmonic_mean(precision, recall), int(true_jumps.sum()))

    def _beats_sensor(self, error: np.ndarray, scored: np.ndarray) -> np.ndarray:
        confident = scored & (self._confidence == 2) & (self._sensor > 0)
        sensor = self._sensor[confident]
        if self.case.calibration:
            sensor = calibrate(sensor, self.case.calibration)
        return error[confident] < np.abs(sensor - self.truth[confident])

    def __call__(self, estimate: Estimate, thorough: bool) -> dict[str, Measured]:
        """AbsRel under each subset's name, and the other measures under theirs."""
        (depth, bound), truth = estimate, self.truth
        scored = (truth > 0) & (depth > 0)
        error = np.abs(depth - truth)
        relative = error / np.maximum(truth, 1e-6)

        # Each measure is the mean of its per-pixel values.
        samples = {
            "all": relative[scored],
            "L1": error[scored],
            "RMSE": error[scored] ** 2,
            "coverage": scored[truth > 0],
        }
        if bound is not None:
            samples["bound holds"] = error[scored] <= bound[scored]
        if thorough:
            ratio = np.exp(np.abs(np.log(depth[scored] / truth[scored])))
            angles = self._normal_angles(depth, 1)
            samples |= {name: relative[mask & scored] for name, mask in self._subsets.items()}
            samples |= {
                "δ 1.25": ratio < 1.25,
                "δ 1.05": ratio < 1.05,
                "normals": angles,
                "normals ¼": self._normal_angles(depth, 4),
                "normals 11.25°": angles < 11.25,
                "beats sensor": self._beats_sensor(error, scored),
            }
        found = {name: Measured(float(x.mean()), x.size) for name, x in samples.items() if x.size >= _MIN_PIXELS}

        if "all" in found:
            pixels = found["all"].pixels
            found["RMSE"] = Measured(found["RMSE"].value ** 0.5, pixels)
            if bound is not None:
                ranking = bound[scored] / depth[scored]
                closed = gap_closed(samples["all"][::_RANKING_STRIDE], ranking[::_RANKING_STRIDE])
                found["ranking"] = Measured(closed, pixels)
        if thorough and (boundary := self._boundary_f(depth)).pixels:
            found["boundary F"] = boundary
        return found
