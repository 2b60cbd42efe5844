"""A result beside its inputs and its truth."""

import cv2
import numpy as np

from promptmoge.evaluation.cases import nearest
from promptmoge.io.preview import colourise

FULL_COLOUR_ERROR = 0.1  # the relative error at the ends of the error panel's key
_PANEL_SIDE = 400


def depth_limits(truth: np.ndarray) -> np.ndarray:
    """The near and far ends, in metres, of the key that the depth panels share."""
    return np.quantile(truth[truth > 0], (0.01, 0.99)) if truth.any() else np.ones(2)


def error_colours(relative_error: np.ndarray) -> np.ndarray:
    """[H, W, 3] uint8: white for none, red for too far, and blue for too near."""
    level = (relative_error / FULL_COLOUR_ERROR).clip(-1, 1)
    too_near, too_far = -level.clip(max=0), level.clip(min=0)
    return (255 * (1 - np.dstack([too_near, too_near + too_far, too_far]))).astype(np.uint8)


def error_panels(image: np.ndarray, sensor: np.ndarray, depth: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[h, 5 w, 3] RGB: the photo, the sensor, the result, the truth, and the result's error."""
    size = tuple(max(1, round(side * _PANEL_SIDE / max(truth.shape))) for side in truth.shape)
    limits = depth_limits(truth)
    photo = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
    sensor, depth, truth = (nearest(x, size) for x in (sensor, depth, truth))
    error = np.where((truth > 0) & (depth > 0), depth / np.maximum(truth, 1e-6) - 1, 0)
    return np.hstack([photo, *(colourise(x, limits) for x in (sensor, depth, truth)), error_colours(error)])
