"""The report's changes to a training frame: its crop, its colours, and the damage done to its prompt."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.datasets.sample import Sample
from promptmoge.geometry.camera import rescale
from promptmoge.simulation.sensor import Grid, Reading

# The ranges and chances of the report's final training stage.
_ZOOM = (0.6, 1)  # of the largest window that fits
_CONTRAST, _BRIGHTNESS, _SATURATION, _GAMMA = (0.8, 1.2), (-0.2, 0.2), (0.7, 1.3), (0.8, 1.25)
_BLUR_CHANCE, _BLUR_PIXELS = 0.2, (0.5, 1.5)
_NOISE_CHANCE, _NOISE_LEVELS = 0.3, (2, 6)  # of 255
_HOLE_CHANCE, _MAX_HOLES, _HOLE_SIDES = 0.8, 3, (0.05, 0.35)
_LOW_CONFIDENCE_CHANCE, _MAX_LOW_CONFIDENCE_PATCHES, _LOW_CONFIDENCE_SIDES = 0.3, 2, (0.05, 0.2)


class _Window(NamedTuple):
    """A part of a photo, in its pixels, down and then across."""

    photo: tuple[int, ...]
    corner: np.ndarray
    extent: np.ndarray
    mirrored: bool

    def _indices(self, axis: int, count: int, side: int) -> np.ndarray:
        centres = self.corner[axis] + self.extent[axis] * (np.arange(count) + 0.5) / count
        return (centres * side / self.photo[axis]).astype(int)

    def nearest(self, values: np.ndarray, shape: Grid) -> np.ndarray:
        """Samples a map of the whole photo, on any grid, with no blending, which would make flying pixels."""
        rows = self._indices(0, shape[0], values.shape[0])
        columns = self._indices(1, shape[1], values.shape[1])
        return values[rows].take(columns[::-1] if self.mirrored else columns, 1)

    def image(self, image: np.ndarray, size: Grid) -> np.ndarray:
        (top, left), (height, width) = self.corner, self.extent
        interpolation = cv2.INTER_AREA if height > size[0] else cv2.INTER_LINEAR
        image = cv2.resize(image[top : top + height, left : left + width], size[::-1], interpolation=interpolation)
        return cv2.flip(image, 1) if self.mirrored else image

    def intrinsics(self, intrinsics: np.ndarray, size: Grid) -> np.ndarray:
        top, left = self.corner
        camera = rescale(intrinsics - [[0, 0, left], [0, 0, top], [0, 0, 0]], tuple(self.extent), size)
        if self.mirrored:
            camera[0, 2] = size[1] - camera[0, 2]
        return camera


def crop(rng: Generator, sample: Sample, size: Grid, grid: Grid, truth_size: Grid) -> Sample:
    """A random window with the shape of `size`, mirrored half the time."""
    photo = sample.image.shape[:2]
    scale = min(np.divide(photo, size)) * rng.uniform(*_ZOOM)
    extent = np.maximum(np.multiply(size, scale).astype(int), 1)
    window = _Window(photo, rng.integers(0, photo - extent + 1), extent, mirrored=rng.random() < 0.5)
    reading = normal = None
    if sample.sensor is not None:
        reading = Reading(window.nearest(sample.sensor.depth, grid), window.nearest(sample.sensor.confidence, grid))
    if sample.normal is not None:
        signs = np.array([-1 if window.mirrored else 1, 1, 1], np.float32)
        normal = window.nearest(sample.normal, size) * signs
    image, truth = window.image(sample.image, size), window.nearest(sample.truth, truth_size)
    return Sample(image, truth, window.intrinsics(sample.intrinsics, size), reading, normal)


def colour_jitter(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Bytes to float32 in 0–1."""
    x: np.ndarray = image.astype(np.float32) / 255
    x = (x - 0.5) * rng.uniform(*_CONTRAST) + 0.5 + rng.uniform(*_BRIGHTNESS)
    saturation = rng.uniform(*_SATURATION)
    x = cv2.transform(x, saturation * np.eye(3) + (1 - saturation) / 3)
    x = x.clip(0, 1) ** rng.uniform(*_GAMMA)
    if rng.random() < _BLUR_CHANCE:
        x = cv2.GaussianBlur(x, (0, 0), rng.uniform(*_BLUR_PIXELS))
    if rng.random() < _NOISE_CHANCE:
        x += rng.standard_normal(x.shape, np.float32) * (rng.uniform(*_NOISE_LEVELS) / 255)
    return x.clip(0, 1)


def rectangles(rng: Generator, count: int, smallest: float, largest: float) -> np.ndarray:
    """[count, 2, 2]: corner and sides, as shares of the picture, down and across."""
    sides = rng.uniform(smallest, largest, (count, 2))
    corners = rng.random((count, 2)) * (1 - sides)
    return np.stack([corners, sides], 1).astype(np.float32)


def _random_mask(rng: Generator, grid: tuple[int, ...], max_count: int, sides: tuple[float, float]) -> np.ndarray:
    boxes = rectangles(rng, int(rng.integers(1, max_count + 1)), *sides)
    mask = np.zeros(grid, bool)
    for (top, left), (height, width) in np.rint(boxes * grid).astype(int):
        mask[top : top + height, left : left + width] = True
    return mask


def damage(rng: Generator, reading: Reading) -> Reading:
    """Holes, and patches that keep their depth but lose their confidence."""
    grid = reading.depth.shape
    if rng.random() < _HOLE_CHANCE:
        reading = reading.without(_random_mask(rng, grid, _MAX_HOLES, _HOLE_SIDES))
    if rng.random() < _LOW_CONFIDENCE_CHANCE:
        lowered = _random_mask(rng, grid, _MAX_LOW_CONFIDENCE_PATCHES, _LOW_CONFIDENCE_SIDES)
        reading = reading._replace(confidence=reading.confidence * ~lowered)
    return reading
