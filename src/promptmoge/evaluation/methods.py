"""A method is a predictor and a stage of the metric attachment, so that any can be given the same one."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from promptmoge.evaluation.cases import Case
from promptmoge.evaluation.predictors import Estimate, Predictor
from promptmoge.models.attachment.attach import attach
from promptmoge.models.attachment.fit import trimmed_fit
from promptmoge.models.attachment.prompt import nearest_fill
from promptmoge.types.calibration import calibrate

STAGES = {
    "raw": "as it is",
    "raw fit": "scale and shift to the uncalibrated sensor",
    "table": "stage 1",
    "fit": "stages 1 and 2",
    "att": "stages 1 to 3",
    "oracle": "scale and shift to the truth",
}
_GAUGE_DEGREES = {"raw fit": 0, "fit": 0, "att": 2}


class Method(NamedTuple):
    name: str
    predictor: Predictor
    stage: str

    @staticmethod
    def of(name: str, predictor: Predictor, stage: str | None = None) -> "Method":
        stage = stage or predictor.usual_stage
        return Method(name if stage == predictor.usual_stage else f"{name} + {stage}", predictor, stage)


def resampled(depth: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Area means going down and bilinear going up; 0 wherever a missing pixel would take part."""
    how = cv2.INTER_AREA if size[0] < depth.shape[0] else cv2.INTER_LINEAR
    values, missing = (cv2.resize(x, size[::-1], interpolation=how) for x in (depth, (depth <= 0).astype(np.float32)))
    return np.where(missing > 0, 0, values)


class Runner:
    """Runs methods on one case. Each predictor runs once, or twice if the table changes its input."""

    def __init__(self, case: Case) -> None:
        self.case, self._done = case, dict[tuple[Predictor, bool], Estimate]()
        table = case.calibration
        self._calibrated = case.sensor._replace(depth=calibrate(case.sensor.depth, table)) if table else case.sensor

    def __call__(self, method: Method) -> Estimate:
        """On the truth's grid. Raises `InputError` if the method refuses the case."""
        case, size = self.case, self.case.truth.shape
        reading = case.sensor if method.stage.startswith("raw") else self._calibrated
        if (key := (method.predictor, reading is case.sensor)) not in self._done:
            self._done[key] = method.predictor.run(case.image, reading, size)
        depth, uncertainty = self._done[key]
        if method.stage in _GAUGE_DEGREES:
            relative, *readings = (torch.from_numpy(x)[None, None] for x in (depth, *nearest_fill(*reading)))
            attached = attach(relative, relative > 0, readings[0], readings[1], _GAUGE_DEGREES[method.stage])
            depth = torch.where(attached.mask, attached.depth, 0)[0, 0].numpy()
        depth = resampled(depth, size)
        if method.stage == "oracle":
            relative, truth = (torch.from_numpy(x)[None] for x in (depth, case.truth))
            fit = trimmed_fit(relative, truth, (relative > 0) & (truth > 0))
            depth = (fit.apply(relative).clamp(min=0) * (relative > 0))[0].numpy()
        return Estimate(depth, None if uncertainty is None else resampled(uncertainty, size))
