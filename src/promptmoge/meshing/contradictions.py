"""Free-space violations between views (Merrell et al. 2007): passers-by, mirrors and wrong readings.

Two views conflict where one sees through the other's surface. The near surface goes if the far one is confirmed, and
the far one if only the near one is. Only wide patches go, since a sensor that misses a thin part sees through it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from promptmoge.geometry.compiled import kernel
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.meshing.kernels import apply

SIDE = 160  # pixels; the views are compared at about this size
_TOLERANCE, _TOLERANCE_METRES = 0.04, 0.01  # depths this close are one surface; several times a sensor's error
_CANDIDATES, _WITNESSES = 96, 16  # views that look at the same place, and those of them that are asked
_MIN_OVERLAP = 0.05
_WIDE = np.ones((5, 5), np.uint8)  # 6 cm at 1.5 m: wider than anything that a LiDAR overlooks
_LIMB_PIXELS = 8  # how far a wide patch takes its thin offshoots with it
_UNRELATED, _CONFIRMS, _SEES_THROUGH = 0, 1, 2


class Contradictions(NamedTuple):
    masks: list[np.ndarray]  # [h, w] bool for each view: the pixels to leave out
    noise: float  # the standard deviation of one view's depth, as a share of it; 0 if no views overlap


@kernel
def _compare(
    depth: np.ndarray, projection: np.ndarray, other: np.ndarray, other_clear: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pixel: what the other view says of it, the flat index of the pixel that says so, and the residual."""
    verdicts, targets = np.zeros(depth.size, np.int8), np.zeros(depth.size, np.int32)
    residuals = np.zeros(depth.size, np.float32)
    height, width = other.shape
    for pixel in range(depth.size):
        line, column = divmod(pixel, depth.shape[1])
        own = np.float64(depth[line, column])
        x, y, z = apply(projection, ((column + 0.5) * own, (line + 0.5) * own, own))
        u, v = x / z - 0.5, y / z - 0.5
        if not (own > 0 and z > 0 and 0 <= u < width - 1 and 0 <= v < height - 1):
            continue
        left, top, nearest_u, nearest_v = int(u), int(v), int(u + 0.5), int(v + 0.5)
        targets[pixel], tolerance = nearest_v * width + nearest_u, _TOLERANCE * z + _TOLERANCE_METRES
        if abs(other[nearest_v, nearest_u] - z) < tolerance:
            upper = other[top, left] + (u - left) * (other[top, left + 1] - other[top, left])
            lower = other[top + 1, left] + (u - left) * (other[top + 1, left + 1] - other[top + 1, left])
            verdicts[pixel], residuals[pixel] = _CONFIRMS, abs((upper + (v - top) * (lower - upper)) / z - 1)
        elif other_clear[nearest_v, nearest_u] > z + tolerance:
            verdicts[pixel] = _SEES_THROUGH
    return verdicts, targets, residuals


def _clear_depth(view: DepthMap) -> np.ndarray:
    """How far the view is sure to see nothing, even if its pose is a pixel or two off."""
    assert view.weight is not None
    usual = np.median(view.weight[view.weight > 0]) if view.weight.any() else 1
    nearest = cv2.erode(np.where(view.depth > 0, view.depth, np.inf), _WIDE)
    return np.where(view.weight >= usual / 2, nearest, np.float32(0))


def _witnesses(views: Sequence[DepthMap]) -> list[list[int]]:
    """For each view, others that overlap it, spread over the whole recording so as to outlast a passer-by."""
    samples = [transform(view.pose, view.points()[view.depth > 0][::97]) for view in views]
    centres = [np.median(s, 0) if len(s) else view.pose[:3, 3] for s, view in zip(samples, views, strict=True)]
    nearby = KDTree(centres).query(centres, range(1, min(_CANDIDATES, len(views)) + 1))[1]
    projections = np.array([view.intrinsics @ np.linalg.inv(view.pose)[:3] for view in views])  # [N, 3, 4]
    sizes = np.array([view.depth.shape[::-1] for view in views])[..., None]  # [N, 2, 1]
    chosen = []
    for number, (points, others) in enumerate(zip(samples, np.sort(nearby), strict=True)):
        pixels = projections[others, :, :3] @ points.T + projections[others, :, 3:]  # [C, 3, P]
        inside = ((pixels[:, :2] > 0) & (pixels[:, :2] < sizes[others] * pixels[:, 2:])).all(1)
        others = others[(inside.sum(1) > _MIN_OVERLAP * len(points)) & (others != number)]
        chosen.append(others[np.linspace(0, len(others) - 1, min(len(others), _WITNESSES)).astype(int)].tolist())
    return chosen


def _wide_patches(disputed: np.ndarray) -> np.ndarray:
    disputed = disputed.astype(np.uint8)
    patches = cv2.morphologyEx(disputed, cv2.MORPH_OPEN, _WIDE, borderValue=0)
    for _ in range(_LIMB_PIXELS):
        patches = cv2.dilate(patches, np.ones((3, 3), np.uint8)) & disputed
    return cv2.dilate(patches, _WIDE) > 0


def find_contradictions(views: Sequence[DepthMap]) -> Contradictions:
    """`views` are about `SIDE` pixels wide, with weights. The time grows linearly with their number."""
    trusted = [view.trusted() for view in views]
    witnesses, clear = _witnesses(trusted), [_clear_depth(view) for view in views]

    def compare(number: int, other: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        view, witness = trusted[number], trusted[other]
        projection = witness.intrinsics @ (np.linalg.inv(witness.pose) @ view.pose)[:3]
        projection[:, :3] = projection[:, :3] @ np.linalg.inv(view.intrinsics)
        return _compare(view.depth, projection, witness.depth, clear[other])

    support, medians = [np.zeros(view.depth.size, np.uint8) for view in views], []
    for number, others in enumerate(witnesses):
        for other in others:
            verdicts, _, residuals = compare(number, other)
            confirmed = verdicts == _CONFIRMS
            support[number] += confirmed
            if confirmed.mean() > _MIN_OVERLAP:
                medians.append(np.median(residuals[confirmed][::7]))

    masks, too_far = [], [np.zeros(view.depth.size, np.uint8) for view in views]
    for number, others in enumerate(witnesses):
        conflicts, sightings = np.zeros_like(support[number]), []
        for other in others:
            verdicts, targets, _ = compare(number, other)
            through = np.flatnonzero(verdicts == _SEES_THROUGH)
            conflicts[through] += support[other][targets[through]] > 0
            sightings.append((other, through, targets[through]))
        # Seeing through a wide surface is the rarer mistake, so it counts double; but one view outvotes only one.
        ghost = (2 * conflicts > support[number]) & ((conflicts > 1) | (support[number] == 0))
        masks.append(_wide_patches(ghost.reshape(views[number].depth.shape)))
        for other, through, targets in sightings:
            too_far[other][targets[(support[number][through] > 1) & ~ghost[through]]] = 1

    for mask, blamed, confirmations in zip(masks, too_far, support, strict=True):
        closed = cv2.morphologyEx(blamed.reshape(mask.shape), cv2.MORPH_CLOSE, _WIDE)
        mask |= _wide_patches(closed & (confirmations == 0).reshape(mask.shape))
    # The median of an absolute difference of two normal errors is 0.95 of one's standard deviation.
    return Contradictions(masks, float(np.median(medians)) / 0.95 if medians else 0.0)
