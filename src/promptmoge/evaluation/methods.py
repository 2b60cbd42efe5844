"""A method is a predictor and a stage of the metric attachment, so that any can be given the same one."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from promptmoge.evaluation.cases import Case
from promptmoge.evaluation.predictors import Estimate, Predictor, Request
from promptmoge.models.attachment.attach import attach
from promptmoge.models.attachment.fit import trimmed_fit


class Stage(NamedTuple):
    title: str
    calibrated: bool  # stage 1
    gauge_degree: int | None = None  # None skips stages 2 and 3; 0 skips only the gauge
    oracle: bool = False  # whether scale and shift are then fitted to the truth


STAGES = {
    "raw": Stage("as it is", calibrated=False),
    "raw fit": Stage("scale and shift to the uncalibrated sensor", calibrated=False, gauge_degree=0),
    "table": Stage("stage 1", calibrated=True),
    "fit": Stage("stages 1 and 2", calibrated=True, gauge_degree=0),
    "att": Stage("stages 1 to 3", calibrated=True, gauge_degree=2),
    "oracle": Stage("scale and shift to the truth", calibrated=True, oracle=True),
    "image only": Stage("image only", calibrated=False, oracle=True),
}


class Method(NamedTuple):
    name: str
    predictor: Predictor
    stage: str  # a key of `STAGES`

    @staticmethod
    def of(name: str, predictor: Predictor, stage: str | None = None) -> "Method":
        """The plain name stands for the stage that its users run."""
        if stage in (None, predictor.usual_stage):
            return Method(name, predictor, predictor.usual_stage)
        return Method(f"{name} + {stage}", predictor, str(stage))


def resampled(depth: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Area means going down and bilinear going up; 0 wherever a missing pixel would take part."""
    interpolation = cv2.INTER_AREA if size[0] < depth.shape[0] else cv2.INTER_LINEAR
    values = cv2.resize(depth, size[::-1], interpolation=interpolation)
    missing = cv2.resize((depth <= 0).astype(np.float32), size[::-1], interpolation=interpolation)
    return np.where(missing > 0, 0, values)


def _attached(depth: np.ndarray, request: Request, gauge_degree: int) -> np.ndarray:
    """Stages 2 and 3, for a predictor that does not run them itself."""
    relative, sensor, confidence = (torch.from_numpy(x)[None, None] for x in (depth, *request.filled()))
    attached = attach(relative, relative > 0, sensor, confidence, gauge_degree)
    return torch.where(attached.mask, attached.depth, 0)[0, 0].numpy()


def _fitted_to_truth(depth: np.ndarray, truth: np.ndarray) -> np.ndarray:
    source, target = torch.from_numpy(depth)[None], torch.from_numpy(truth)[None]  # [1, H, W]
    fit = trimmed_fit(source, target, (source > 0) & (target > 0))
    return (fit.apply(source).clamp(min=0) * (source > 0))[0].numpy()


class Runner:
    """Runs methods on one case. Those that ask the same of a predictor share its run."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._estimates: dict[tuple[Predictor, bool, int | None], Estimate] = {}

    def __call__(self, method: Method) -> Estimate:
        """On the truth's grid. Raises `InputError` if the method refuses the case."""
        case, predictor, stage = self.case, method.predictor, STAGES[method.stage]
        size = case.truth.shape
        request = Request(case.image, case.sensor, size, case.calibration if stage.calibrated else None)
        if predictor.scale_free:
            # It takes the sensor only together with the fit, which the oracle's own fit then replaces.
            request = request._replace(gauge_degree=0 if method.stage == "oracle" else stage.gauge_degree)

        key = (predictor, request.table is not None, request.gauge_degree)
        if key not in self._estimates:
            self._estimates[key] = predictor.run(request)
        depth, uncertainty = self._estimates[key]

        if stage.gauge_degree is not None and not predictor.scale_free:
            depth = _attached(depth, request, stage.gauge_degree)
        depth = resampled(depth, size)
        if stage.oracle:
            depth = _fitted_to_truth(depth, case.truth)
        return Estimate(depth, None if uncertainty is None else resampled(uncertainty, size))
