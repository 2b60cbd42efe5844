"""The support mask: where depth rests on a sensor's readings, and is not a model's invention."""

import math

import cv2
import numpy as np

_MIN_REACH_CELLS = 3  # a phone doubts a band about this wide along each outline, and a model mends that
_MIN_REACH = _MIN_REACH_CELLS / 256  # of the longer side: the same band, for a finer sensor
_MAX_REACH = 0.1  # of the longer side, however few the readings
_MARGIN = 1 / 3  # of the reach, beyond the outermost readings
_SATURATED = 1.25  # the area around the readings grows less than this with twice the radius once their gaps are shut
_DENSE_NEIGHBOURS = 4  # of 8: a scan line has 2
_MAX_SIDE = 640  # a finer grid is pooled first, since the reach is then many cells


def _pooled(mask: np.ndarray) -> np.ndarray:
    """True where any cell of a block is."""
    factor = math.ceil(max(mask.shape) / _MAX_SIDE)
    if factor == 1:
        return mask
    size = [math.ceil(side / factor) for side in mask.shape[::-1]]
    return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0


def _distance_to(mask: np.ndarray) -> np.ndarray:
    """In cells; huge everywhere if the mask is empty."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def _reach(has_reading: np.ndarray, distance: np.ndarray) -> float:
    """How far, in cells, a reading speaks for the surface: across a sparse sensor's usual gaps, but no hole."""
    side = max(has_reading.shape)
    reach = max(_MIN_REACH_CELLS, _MIN_REACH * side)
    neighbours = cv2.boxFilter(has_reading.view(np.uint8), -1, (3, 3), normalize=False)[has_reading] - 1
    if neighbours.mean() >= _DENSE_NEIGHBOURS:
        return reach
    while reach < _MAX_REACH * side:
        if np.count_nonzero(distance <= reach) < _SATURATED * np.count_nonzero(distance <= reach / 2):
            break
        reach = min(reach * _SATURATED, _MAX_REACH * side)
    return reach


def supported(depth: np.ndarray, confidence: np.ndarray | None, size: tuple[int, ...]) -> np.ndarray:
    """A mask of this (height, width), from a sensor's [h, w] maps: among its readings, and near one with confidence.

    With no `confidence`, every reading counts.
    """
    has_reading = _pooled(depth > 0)
    trusted = has_reading if confidence is None else _pooled((depth > 0) & (confidence > 0))
    if trusted.all() or not trusted.any():
        return np.full(size[:2], trusted.all())

    distance = _distance_to(has_reading)
    reach = _reach(has_reading, distance)
    # A morphological closing, less the margin: it shuts the gaps between readings without growing their outline.
    among_readings = _distance_to(distance > reach) > (1 - _MARGIN) * reach
    mask = (among_readings | has_reading) & (_distance_to(trusted) <= reach)
    return cv2.resize(mask.view(np.uint8), size[1::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
