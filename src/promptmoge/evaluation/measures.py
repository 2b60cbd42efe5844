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
_FEWEST_PIXELS = 100  # a smaller subset would make a frame's mean mere noise
_BOUNDARY_SIDE = 512


class Measured(NamedTuple):
    value: float
    pixels: int


def _batch(picture: np.ndarray) -> Tensor:
    return torch.from_numpy(picture)[None, None]


def gap_closed(errors: np.ndarray, ranking: np.ndarray) -> float:
    """1 if dropping pixels in order of `ranking` lowers the mean error as fast as can be; 0 at chance."""
    kept = np.arange(1, len(errors) + 1)
    ours, best = ((np.cumsum(errors[np.argsort(by)], dtype=float) / kept).mean() for by in (ranking, errors))
    return float((errors.mean() - ours) / max(errors.mean() - best, 1e-12))


class Scorer:
    """Holds what depends only on the case, which every method shares."""

    def __init__(self, case: Case) -> None:
        self.case, self.truth = case, case.truth
        self._sensor, self._confidence = (nearest(x, case.truth.shape) for x in case.sensor)

    @cached_property
    def _subsets(self) -> dict[str, np.ndarray]:
        truth, confident = self.truth, self._confidence == 2
        near_jumps = edges.dilate(edges.jumps(_batch(truth)), 3)[0, 0].numpy()
        farthest = edges.dilate(_batch(truth), 3)[0, 0].numpy()
        wrong = confident & (self._sensor > 0) & (np.abs(self._sensor - truth) > 0.15 * truth)
        masks = [truth > 0, confident, self._confidence == 1, self._confidence == 0, near_jumps]
        masks += [near_jumps & (truth < 0.9 * farthest), wrong, wrong & (self._sensor > truth)]
        masks += [(truth >= near) & (truth < far) for near, far in _RANGES.values()]
        return dict(zip(SUBSETS, masks, strict=True))

    def _normal_angles(self, depth: np.ndarray, factor: int) -> np.ndarray:
        known = _batch((self.truth > 0) & (depth > 0))
        (ours, known), (truth, _) = (edges.pool_known(_batch(x), known, factor) for x in (depth, self.truth))
        camera = torch.from_numpy(rescale(self.case.intrinsics, (factor, factor), (1, 1))).float()
        cosines = (edges.central_normals(ours, camera) * edges.central_normals(truth, camera)).sum(1, keepdim=True)
        return np.degrees(np.arccos(cosines[edges.smooth_interior(truth * known)].numpy().clip(-1, 1)))

    def _boundary_f(self, depth: np.ndarray) -> dict[str, Measured]:
        size = tuple(round(side * min(1, _BOUNDARY_SIDE / max(depth.shape))) for side in depth.shape)
        truth = nearest(self.truth, size)
        theirs, ours = edges.jumps(_batch(truth)), edges.jumps(_batch(resampled(depth, size) * (truth > 0)))
        precision, recall = (
            float((one & edges.dilate(other, 2)).sum() / one.sum().clamp(min=1))
            for one, other in ((ours, theirs), (theirs, ours))
        )
        score = Measured(2 * precision * recall / max(precision + recall, 1e-12), int(theirs.sum()))
        return {"boundary F": score} if score.pixels else {}

    def __call__(self, estimate: Estimate, thorough: bool) -> dict[str, Measured]:
        """AbsRel under each subset's name, and the other measures under theirs. Only `thorough` gives the slow ones."""
        (depth, bound), truth = estimate, self.truth
        scored, miss = (truth > 0) & (depth > 0), np.abs(depth - truth)
        relative = miss / np.maximum(truth, 1e-6)
        samples = {
            "all": relative[scored],
            "L1": miss[scored],
            "RMSE": miss[scored] ** 2,
            "coverage": scored[truth > 0],
        }
        if thorough:
            samples |= {name: relative[mask & scored] for name, mask in self._subsets.items()}
            ratio = np.exp(np.abs(np.log(depth[scored] / truth[scored])))
            table, sure = self.case.calibration, scored & (self._confidence == 2) & (self._sensor > 0)
            sensor = calibrate(self._sensor[sure], table) if table else self._sensor[sure]
            angles = self._normal_angles(depth, 1)
            samples |= {"δ 1.25": ratio < 1.25, "δ 1.05": ratio < 1.05}
            samples |= {"normals": angles, "normals ¼": self._normal_angles(depth, 4), "normals 11.25°": angles < 11.25}
            samples["beats sensor"] = miss[sure] < np.abs(sensor - truth[sure])
        if bound is not None:
            samples["bound holds"] = miss[scored] <= bound[scored]
        found = {n: Measured(float(x.mean()), x.size) for n, x in samples.items() if x.size >= _FEWEST_PIXELS}
        if "RMSE" in found:
            found["RMSE"] = found["RMSE"]._replace(value=found["RMSE"].value ** 0.5)
            if bound is not None:
                closed = gap_closed(relative[scored][::3], bound[scored][::3] / depth[scored][::3])
                found["ranking"] = found["all"]._replace(value=closed)
        return found | (self._boundary_f(depth) if thorough else {})
