"""Whether a motion between two keyframes suits their depth and their photos, pixel by pixel."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.poses import transform
from promptmoge.reconstruction.consistency import reproject
from promptmoge.reconstruction.poses.keyframe import Keyframe

SAME_PLACE = 0.025  # a `displacement` that refinement removes unaided; more is a fault of the poses
OUTLINE_CONFLICT = 0.05  # what outlines and thin parts cause between sound frames
_TOLERANCE, _TOLERANCE_PER_METRE = 0.035, 0.005  # of depth; a sensor's relative error grows with the range
_MIN_OVERLAP = 0.08
_APART = 0.25  # of depth: so far in front of a surface is another object, not that surface out of place
_MAX_WARP = 0.15  # sound real scans stay under 0.03
_BARE = 0.3  # `texture` below which any two photos are alike
_PROBES = 50


class Fit(NamedTuple):
    overlap: float  # share of a frame that the other can check
    conflict: float  # share of that which lies where the other saw empty space
    warp: float  # share that lies only a little inside it, in both directions; a passer-by is nearer, and one way
    likeness: float  # of the photos where the depth agrees: 1 for the same pattern or none, 0 for unrelated ones

    @property
    def overlaps(self) -> bool:
        return self.overlap >= _MIN_OVERLAP

    @property
    def contradicts(self) -> bool:
        """A conflict of less than half is not enough, since a passer-by can cause it."""
        return self.overlaps and (self.conflict > 0.5 or self.warp > _MAX_WARP)

    @property
    def convinces(self) -> bool:
        return self.overlaps and self.conflict < 0.35 and self.likeness > 0.6


def _look(source: Keyframe, target: Keyframe, motion: np.ndarray) -> Fit:
    points = transform(motion, source.points)
    places, behind = reproject(points, target.thumbnail)
    known = source.thumbnail.depth > 0
    tolerance = _TOLERANCE + _TOLERANCE_PER_METRE * np.minimum(points[..., 2], 10)
    agreeing, in_front = known & (np.abs(behind) <= tolerance), known & (behind < -tolerance)
    checked = agreeing.sum() + in_front.sum()
    if not agreeing.any():
        return Fit(checked / max(known.sum(), 1), float(checked > 0), 0.0, 0.0)
    ours, theirs = source.texture[agreeing], cv2.remap(target.texture, places, None, cv2.INTER_LINEAR)[agreeing]
    likeness = (2 * np.mean(ours * theirs) + _BARE**2) / (np.mean(ours**2 + theirs**2) + _BARE**2)
    slightly = in_front & (behind > -_APART)
    return Fit(checked / known.sum(), in_front.sum() / checked, slightly.sum() / checked, float(likeness))


def compare(first: Keyframe, second: Keyframe, motion: np.ndarray) -> Fit:
    """`motion` is from the first's axes to the second's, and may scale. An occluded point counts for nothing."""
    both = [_look(first, second, motion), _look(second, first, np.linalg.inv(motion))]
    widest = max(both)
    conflict = max(fit.conflict for fit in both if fit.overlap >= widest.overlap / 4)
    return widest._replace(conflict=conflict, warp=min(fit.warp for fit in both))


def displacement(frame: Keyframe, motion: np.ndarray, other: np.ndarray) -> float:
    """How far apart two motions put the frame's surface, as a share of its distance."""
    points = frame.samples[0][:_PROBES]
    return float(np.mean(np.linalg.norm(transform(motion - other, points), axis=1) / np.linalg.norm(points, axis=1)))
