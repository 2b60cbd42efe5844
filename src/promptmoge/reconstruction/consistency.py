"""How well frames agree. Wrong axes, wrong units and streams out of step all show here, and nowhere else."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform

_LEAST_OVERLAP = 0.05
_SUSPECT = 0.03


def differences(source: DepthMap, target: DepthMap) -> np.ndarray:
    """Relative depth differences where the source's points fall on the target's; none if they barely overlap."""
    points = transform(np.linalg.inv(target.pose) @ source.pose, source.points().reshape(-1, 3))
    x, y = (target.project(points) - 0.5).T.astype(np.float32, order="C").reshape(2, *source.depth.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = np.where(target.depth > 0, 1 / target.depth, np.nan)
    found = cv2.remap(inverse, x, y, cv2.INTER_LINEAR, borderValue=np.nan).ravel()
    shared = np.abs(points[:, 2] * found - 1)[np.isfinite(found) & (source.depth.ravel() > 0)]
    return shared if len(shared) >= _LEAST_OVERLAP * len(points) else shared[:0]


class Agreement(NamedTuple):
    median: float | None  # over the neighbouring pairs that overlap; None if none does
    pairs: int
    suspects: list[str]  # frames that disagree with the one before

    def describe(self) -> str:
        if self.median is None:
            return "Agreement between frames is unknown: it needs two overlapping frames with poses."
        text = f"Neighbouring frames agree to {self.median:.2%} of their depth (median of {self.pairs} pairs)."
        if self.median > _SUSPECT:
            return f"{text} That is poor: the poses, the depth's units or the pairing of streams is probably wrong."
        listed = ", ".join(self.suspects[:5]) + ", ..." * (len(self.suspects) > 5)
        return f"{text} Over {_SUSPECT:.0%} from the frame before: {listed}." if self.suspects else text


class AgreementMeter:
    """Takes frames in order and keeps only the last."""

    def __init__(self) -> None:
        self._previous: DepthMap | None = None
        self._medians: dict[str, float] = {}

    def add(self, name: str, thumbnail: DepthMap) -> None:
        if self._previous is not None and len(shared := differences(self._previous, thumbnail)):
            self._medians[name] = float(np.median(shared))
        self._previous = thumbnail

    def result(self) -> Agreement:
        values = list(self._medians.values())
        suspects = [name for name, value in self._medians.items() if value > _SUSPECT]
        return Agreement(float(np.median(values)) if values else None, len(values), suspects)
