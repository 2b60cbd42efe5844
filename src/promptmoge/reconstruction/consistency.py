"""How well frames agree. Wrong axes, wrong units and streams out of step all show here, and nowhere else."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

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


@dataclass(frozen=True)
class Agreement:
    median: float  # over the neighbouring pairs that overlap
    pairs: int
    suspects: list[str]  # frames that disagree with the one before

    def describe(self) -> str:
        text = f"Neighbouring frames agree to {self.median:.2%} of their depth (median of {self.pairs} pairs)."
        if self.median > _SUSPECT:
            return f"{text} That is poor: the poses, the depth's units or the pairing of streams is probably wrong."
        listed = ", ".join(self.suspects[:5]) + ", ..." * (len(self.suspects) > 5)
        return f"{text} Over {_SUSPECT:.0%} from the frame before: {listed}." if self.suspects else text


def measure_agreement(thumbnails: Mapping[str, DepthMap]) -> Agreement | None:
    """Compares each frame with the one before. None if no two overlap."""
    medians = {}
    for (_, previous), (name, thumbnail) in pairwise(thumbnails.items()):
        shared = differences(previous, thumbnail)
        if len(shared):
            medians[name] = float(np.median(shared))
    if not medians:
        return None
    suspects = [name for name, median in medians.items() if median > _SUSPECT]
    return Agreement(float(np.median(list(medians.values()))), len(medians), suspects)
