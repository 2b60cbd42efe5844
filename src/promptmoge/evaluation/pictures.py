"""A result beside its inputs and its truth."""

import cv2
import numpy as np

from promptmoge.evaluation.cases import nearest
from promptmoge.io.preview import colourise

PANELS = "photo, sensor, result, truth, and error (red is too far, blue too near; full colour at 10 %)"
_SIDE = 400


def error_panels(image: np.ndarray, sensor: np.ndarray, depth: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """RGB; see `PANELS`."""
    size = tuple(max(1, round(side * _SIDE / max(truth.shape))) for side in truth.shape)
    limits = np.quantile(truth[truth > 0], (0.01, 0.99)) if truth.any() else np.ones(2)
    sensor, depth, truth = (nearest(x, size) for x in (sensor, depth, truth))
    error = np.where((truth > 0) & (depth > 0), 10 * (depth / np.maximum(truth, 1e-6) - 1), 0).clip(-1, 1)
    errors = (255 * (1 - np.dstack([-error.clip(max=0), np.abs(error), error.clip(min=0)]))).astype(np.uint8)
    photo = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
    return np.hstack([photo, *(colourise(x, limits) for x in (sensor, depth, truth)), errors])


def error_picture(*maps: np.ndarray) -> bytes:
    """`error_panels` as a JPEG."""
    return cv2.imencode(".jpg", error_panels(*maps)[..., ::-1])[1].tobytes()
