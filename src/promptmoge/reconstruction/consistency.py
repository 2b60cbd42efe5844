"""Multi-view consistency: how well frames agree. Wrong axes, wrong units and streams out of step all show here."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform

_MIN_OVERLAP = 0.05
_HIDDEN = 0.05  # a point this far behind another frame's surface is occluded there
_QUANTILE = 0.75  # a median would let a floor that slid along itself outvote what stands on it
_POOR = 0.05  # of depth


def reproject(points: np.ndarray, target: DepthMap) -> tuple[np.ndarray, np.ndarray]:
    """For [H, W, 3] points in the target's axes: [H, W, 2] indices into it, and [H, W] shares behind its surface.

    A share is negative in front of the surface, and NaN where the target has no depth.
    """
    places = (target.project(points.reshape(-1, 3)) - 0.5).astype(np.float32).reshape(*points.shape[:2], 2)
    inverse = np.divide(1, target.depth, out=np.full_like(target.depth, np.nan), where=target.depth > 0)
    return places, points[..., 2] * cv2.remap(inverse, places, None, cv2.INTER_LINEAR, borderValue=np.nan) - 1


def _shared(source: DepthMap, target: DepthMap) -> tuple[np.ndarray, np.ndarray]:
    """[N] shares behind the target's surface and [N] depths there, of the source's points that fall on it."""
    points = transform(np.linalg.inv(target.pose) @ source.pose, source.points())
    _, behind = reproject(points, target)
    shared = np.isfinite(behind) & (source.depth > 0)
    return behind[shared], points[shared, 2] / (1 + behind[shared])


def differences(source: DepthMap, target: DepthMap) -> np.ndarray:
    """Relative depth differences where the source's points fall on the target's; none if they barely overlap."""
    behind, _ = _shared(source, target)
    return np.abs(behind) if len(behind) >= _MIN_OVERLAP * source.depth.size else behind[:0]


def _disagreement(first: DepthMap, second: DepthMap) -> tuple[float, float] | None:
    """In metres and as a share of depth, seen from the frame where it is worse. None if they barely overlap."""
    found = []
    for source, target in ((first, second), (second, first)):
        behind, depth = _shared(source, target)
        visible = behind < _HIDDEN
        if visible.sum() > _MIN_OVERLAP * np.count_nonzero(source.depth):
            shares = np.abs(behind[visible])
            found.append(
                (float(np.quantile(shares * depth[visible], _QUANTILE)), float(np.quantile(shares, _QUANTILE)))
            )
    return max(found, default=None)


def _millimetres(value: float) -> str:
    return f"{value:,.0f} mm" if value >= 9.95 else f"{value:.1f} mm"


@dataclass(frozen=True)
class Agreement:
    """Each pair of successive frames gives the distance that three quarters of their shared surface is within."""

    median: float  # over the pairs, as a share of depth
    median_mm: float
    worst_mm: float
    worst: list[str]  # the two frames of that pair
    pairs: int
    gaps: int  # successive frames that do not overlap, and so are in no figure
    suspects: list[str]  # frames that disagree badly with the one before

    def describe(self) -> str:
        text = f"Neighbouring frames agree to {_millimetres(self.median_mm)}"
        if self.pairs > 1:
            text += f", and the worst of {self.pairs} pairs ({' and '.join(self.worst)}) to "
            text += _millimetres(self.worst_mm)
        if self.gaps:
            text += f"; {self.gaps} more could not be checked for lack of overlap"
        if self.median > _POOR:
            text += "; that is poor: much of the scene moved, or the poses, the unit or the pairing of streams is wrong"
        elif self.suspects:
            text += f"; {len(self.suspects)} of the pairs differ by over {_POOR:.0%} of their depth"
        return f"{text}."


def measure_agreement(thumbnails: Mapping[str, DepthMap]) -> Agreement | None:
    """Compares each frame with the one before. None if no two overlap."""
    pairs = {}
    for earlier, later in pairwise(thumbnails):
        if found := _disagreement(thumbnails[earlier], thumbnails[later]):
            pairs[earlier, later] = found
    if not pairs:
        return None
    metres, shares = np.array(list(pairs.values())).T
    return Agreement(
        median=float(np.median(shares)),
        median_mm=1000 * float(np.median(metres)),
        worst_mm=1000 * float(metres.max()),
        worst=list(max(pairs, key=pairs.__getitem__)),
        pairs=len(pairs),
        gaps=len(thumbnails) - 1 - len(pairs),
        suspects=[later for (_, later), (_, share) in pairs.items() if share > _POOR],
    )
