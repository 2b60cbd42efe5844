"""One frame's depth against the triangulated points, and against the withheld photos beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.evaluation.cases import nearest
from promptmoge.evaluation.predictors import Estimate
from promptmoge.evaluation.scan.reference import ReferenceView
from promptmoge.geometry.poses import inverse

_MAX_ERROR = 0.25  # in log depth, so that no one point decides a mean; a point with no depth counts as this
_EDGE_JUMP, _EDGE_WINDOW = 0.1, 5  # the sensor's log depth spans this much within so many cells
_COMPARED_SIDE, _PATCH = 960, 5  # pixels, of the photos that are compared and of their patches
_NOISE_VARIANCE = 1e-4  # of grey levels from 0 to 1: patches flatter than this count as alike
_DEPTH_RANGE = (1e-3, 1e4)  # metres; keeps pixels with no depth finite


@dataclass(frozen=True)
class Photo:
    grey: np.ndarray  # [h, w] uint8, at the size that is compared
    intrinsics: np.ndarray  # [3, 3] in its pixels
    reference: ReferenceView


class Mean(NamedTuple):
    total: float
    samples: int

    @staticmethod
    def of(values: np.ndarray) -> "Mean":
        return Mean(float(values.sum(dtype=float)), values.size)


def compared_grey(image: np.ndarray) -> np.ndarray:
    shrink = min(1, _COMPARED_SIDE / max(image.shape))
    size = [max(1, round(side * shrink)) for side in image.shape[1::-1]]
    return cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)


def _dissimilarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[h, w]: 1 less SSIM's contrast and structure terms, capped at 1. Brightness does not count."""

    def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        mean_a, mean_b, mean_product = (cv2.boxFilter(x, -1, (_PATCH, _PATCH)) for x in (a, b, a * b))
        return mean_product - mean_a * mean_b

    first, second = first / np.float32(255), second / np.float32(255)
    difference = first - second
    spread = covariance(first, first) + covariance(second, second) + _NOISE_VARIANCE
    return np.minimum(covariance(difference, difference) / spread, 1)


class FrameScorer:
    """Holds what every method shares: where the sensor's edges are, and what each withheld photo sees."""

    def __init__(self, photo: Photo, withheld: Sequence[Photo], sensor: np.ndarray) -> None:
        """`sensor` is the depth on its own grid, with its gaps filled."""
        self.photo, self.withheld = photo, withheld
        window = np.ones((_EDGE_WINDOW, _EDGE_WINDOW), np.uint8)
        edges = (cv2.morphologyEx(np.log(sensor), cv2.MORPH_GRADIENT, window) > _EDGE_JUMP).view(np.uint8)
        self._edge_points = self._at_points(edges) > 0
        self._edge_pixels = nearest(edges, photo.grey.shape) > 0

        _, scale = self._point_errors(sensor)
        smooth = cv2.resize(sensor, photo.grey.shape[::-1]) / scale
        self._in_view = []
        for other in withheld:
            pixels = self._pixels_in(other, smooth)
            self._in_view.append(((pixels >= 0) & (pixels <= np.subtract(other.grey.shape[::-1], 1))).all(2))

    def _at_points(self, values: np.ndarray) -> np.ndarray:
        """[K] from a map of the photo's view, on any grid."""
        size = self.photo.grey.shape
        shares = self.photo.reference.places * max(size) / size[::-1]
        columns, rows = (shares * values.shape[::-1]).astype(int).clip(0, np.subtract(values.shape[::-1], 1)).T
        return values[rows, columns]

    def _point_errors(self, depth: np.ndarray) -> tuple[np.ndarray, float]:
        """[K] errors in log depth after one scale for the frame, and that scale, in metres per reference unit."""
        found = self._at_points(depth)
        known = found > 0
        log_ratios = np.log(found[known] / self.photo.reference.depths[known])
        log_scale = float(np.median(log_ratios)) if known.any() else 0.0
        errors = np.full(len(found), _MAX_ERROR)
        errors[known] = np.minimum(np.abs(log_ratios - log_scale), _MAX_ERROR)
        return errors, float(np.exp(log_scale))

    def _pixels_in(self, other: Photo, depth: np.ndarray) -> np.ndarray:
        """[h, w, 2]: where each pixel falls in the other photo, as `cv2.remap` counts, at this depth."""
        motion = inverse(other.reference.pose) @ self.photo.reference.pose
        homography = other.intrinsics @ motion[:3, :3] @ np.linalg.inv(self.photo.intrinsics)
        projection = np.column_stack([homography, other.intrinsics @ motion[:3, 3]])  # [3, 4]
        rows, columns = np.indices(depth.shape, np.float32) + np.float32(0.5)
        projected = cv2.transform(cv2.merge([columns * depth, rows * depth, depth]), projection)
        return projected[..., :2] / np.maximum(projected[..., 2:], np.float32(1e-6)) - np.float32(0.5)

    def __call__(self, estimate: Estimate) -> dict[str, Mean]:
        errors, scale = self._point_errors(estimate.depth)
        found = {"points": Mean.of(errors), "edge points": Mean.of(errors[self._edge_points])}
        if estimate.uncertainty is not None:
            depths = self._at_points(estimate.depth)
            holds = (depths > 0) & (errors * depths <= self._at_points(estimate.uncertainty))
            found["bound holds"] = Mean.of(holds)

        depth = nearest(estimate.depth, self.photo.grey.shape).clip(*_DEPTH_RANGE) / np.float32(scale)
        everywhere, at_edges = [], []
        for other, in_view in zip(self.withheld, self._in_view, strict=True):
            warped = cv2.remap(other.grey.astype(np.float32), self._pixels_in(other, depth), None, cv2.INTER_LINEAR)
            dissimilarity = _dissimilarity(self.photo.grey, warped)
            everywhere.append(dissimilarity[in_view])
            at_edges.append(dissimilarity[in_view & self._edge_pixels])
        if self.withheld:
            found |= {"photos": Mean.of(np.concatenate(everywhere)), "edge photos": Mean.of(np.concatenate(at_edges))}
        return found
