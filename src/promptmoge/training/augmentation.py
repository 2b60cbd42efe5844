"""The report's changes to a training frame: its crop, its colours, and the damage done to its prompt."""

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.datasets.sample import Sample
from promptmoge.geometry.camera import rescale
from promptmoge.simulation.sensor import Grid, Reading


def crop(rng: Generator, sample: Sample, size: Grid, grid: Grid, truth_size: Grid) -> Sample:
    """A window of 60–100 % with the shape of `size`, mirrored half the time. Depth is never blended."""
    whole = sample.image.shape[:2]
    extent = np.maximum(np.multiply(size, min(np.divide(whole, size)) * rng.uniform(0.6, 1)).astype(int), 1)
    (top, left), mirrored = rng.integers(0, whole - extent + 1), rng.random() < 0.5

    def picked(picture: np.ndarray, shape: Grid) -> np.ndarray:
        rows, columns = (
            ((start + length * (np.arange(count) + 0.5) / count) * side / full).astype(int)
            for start, length, count, side, full in zip((top, left), extent, shape, picture.shape, whole, strict=False)
        )
        return picture[rows].take(columns[::-1] if mirrored else columns, 1)

    image = sample.image[top : top + extent[0], left : left + extent[1]]
    image = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if extent[0] > size[0] else cv2.INTER_LINEAR)
    camera = rescale(sample.intrinsics - [[0, 0, left], [0, 0, top], [0, 0, 0]], tuple(extent), size)
    camera[0, 2] = size[1] - camera[0, 2] if mirrored else camera[0, 2]
    return Sample(
        cv2.flip(image, 1) if mirrored else image,
        picked(sample.truth, truth_size),
        camera,
        sample.sensor and Reading(picked(sample.sensor.depth, grid), picked(sample.sensor.confidence, grid)),
        None if sample.normal is None else picked(sample.normal, size) * np.array([1 - 2 * mirrored, 1, 1], np.float32),
    )


def recolour(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Bytes to float32 in 0–1."""
    x = image.astype(np.float32) / 255
    x = (x - 0.5) * rng.uniform(0.8, 1.2) + 0.5 + rng.uniform(-0.2, 0.2)
    saturation = rng.uniform(0.7, 1.3)
    x = cv2.transform(x, saturation * np.eye(3) + (1 - saturation) / 3).clip(0, 1) ** rng.uniform(0.8, 1.25)
    if rng.random() < 0.2:
        x = cv2.GaussianBlur(x, (0, 0), rng.uniform(0.5, 1.5))
    if rng.random() < 0.3:
        x += rng.standard_normal(x.shape, np.float32) * (rng.uniform(2, 6) / 255)
    return x.clip(0, 1)


def rectangles(rng: Generator, count: int, smallest: float, largest: float) -> np.ndarray:
    """[count, 2, 2]: corner and sides, as shares of the picture, down and across."""
    sides = rng.uniform(smallest, largest, (count, 2))
    return np.stack([rng.random((count, 2)) * (1 - sides), sides], 1).astype(np.float32)


def _covered(boxes: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(grid, bool)
    for (top, left), (height, width) in np.rint(boxes * grid).astype(int):
        mask[top : top + height, left : left + width] = True
    return mask


def damage(rng: Generator, reading: Reading) -> Reading:
    """Holes, and patches that keep their depth but lose their confidence."""
    grid = reading.depth.shape
    if rng.random() < 0.8:
        reading = reading.without(_covered(rectangles(rng, int(rng.integers(1, 4)), 0.05, 0.35), grid))
    if rng.random() < 0.3:
        doubted = _covered(rectangles(rng, int(rng.integers(1, 3)), 0.05, 0.2), grid)
        reading = reading._replace(confidence=reading.confidence * ~doubted)
    return reading
