"""Moving [H, W] maps between the three grids: the photo's, the working size, and the coarse grid at half of that."""

import cv2
import numpy as np


def coarse_size(size: tuple[int, ...]) -> tuple[int, int]:
    return (size[0] + 1) // 2, (size[1] + 1) // 2


def bilinear(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(values, size[1::-1])


def nearest(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    stored = values.view(np.uint8) if values.dtype == bool else values
    return cv2.resize(stored, size[1::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(values.dtype)


def grow(mask: np.ndarray, reach: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)).view(bool)


def extremes(values: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value within `reach` pixels."""
    window = np.ones((2 * reach + 1,) * 2, np.uint8)
    return cv2.erode(values, window), cv2.dilate(values, window)


def ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """0 up to `start` and 1 from `end` on: a threshold that leaves no seam."""
    return np.clip((values - start) / (end - start), 0, 1)
