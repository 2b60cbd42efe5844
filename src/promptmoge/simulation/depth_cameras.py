"""Sensors other than a phone's LiDAR: structured light, stereo, a car's spinning LiDAR, and tracked feature points.

Each takes [H, W] true metres and the [H, W, 3] photo. None reports a confidence.
"""

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation.randomness import log_uniform, smooth_noise
from promptmoge.simulation.sensor import (
    Grid,
    Reading,
    add_noise,
    blobs,
    clean,
    confident,
    displaced,
    drop_edges,
    local_range,
)

_MAX_PARALLAX = 12.0  # cells between the nearest and the farthest surface, so that shadows do not swallow a crop


def _grey(image: np.ndarray, grid: Grid) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), grid[::-1], interpolation=cv2.INTER_AREA)


def _parallax(depth: np.ndarray, cells: float) -> np.ndarray:
    """Disparity in cells from a second viewpoint, which is `cells` at the median depth unless that is too much."""
    inverse = np.median(depth) / depth
    return inverse * min(cells, _MAX_PARALLAX / max(float(np.ptp(inverse)), 1e-6))


def occluded(disparity: np.ndarray) -> np.ndarray:
    """The cells that a viewpoint to the right cannot see: background, just left of whatever is nearer."""
    seen_at = np.arange(disparity.shape[1]) - disparity
    leftmost_later = np.minimum.accumulate(seen_at[:, ::-1], axis=1)[:, ::-1]
    return seen_at > leftmost_later + 0.5


def _shadows(rng: Generator, depth: np.ndarray) -> np.ndarray:
    """`occluded` from a projector or a second camera on either side."""
    disparity = _parallax(depth, log_uniform(rng, 5, 50))
    return occluded(disparity) if rng.random() < 0.5 else occluded(disparity[:, ::-1])[:, ::-1]


def _block_matched(rng: Generator, truth: np.ndarray, grid: Grid) -> np.ndarray:
    """[h, w] metres as a matching window finds them: corners rounded, the foreground fattened, and edges ragged."""
    depth = cv2.medianBlur(clean(truth, grid, point_sampled=True).depth, int(rng.choice([1, 3, 5])))
    fattened = cv2.erode(depth, np.ones((3, 3), np.uint8), iterations=int(rng.integers(1, 3)))
    is_fattened = (fattened < 0.97 * depth) & blobs(rng, grid, 8, rng.uniform(0, 0.8))
    depth = np.where(is_fattened, fattened, depth)
    raggedness, period = rng.uniform(0.2, 1.8), log_uniform(rng, 2, 9)
    offsets = raggedness * np.dstack([smooth_noise(rng, grid, period) for _ in range(2)])
    return displaced(depth, offsets, cv2.INTER_NEAREST)


def _triangulated(depth: np.ndarray, steps: float, error: np.ndarray) -> np.ndarray:
    """Depth from disparity in whole steps, `steps` of them at the median depth, after an `error` in steps."""
    focal_baseline = steps * float(np.median(depth))
    return focal_baseline / np.maximum(np.rint(focal_baseline / depth + error), 1)


def structured_light(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """Kinect's kind: terraces from coarse disparity, ripple, the projector's shadows, and gaps on black surfaces."""
    depth = _block_matched(rng, truth, grid)
    ripple = rng.uniform(0.1, 0.7) * smooth_noise(rng, grid, log_uniform(rng, 2, 10))
    bands = rng.uniform(0, 0.3) * smooth_noise(rng, (1, grid[1]), 12)  # the correlator works in columns
    reading = confident(_triangulated(depth, log_uniform(rng, 70, 500), ripple + bands))
    reading = reading.without(_shadows(rng, depth))
    if rng.random() < 0.3:
        reading = reading.without((_grey(image, grid) < 30) & blobs(rng, grid, 6, 0.6))
    return drop_edges(rng, reading) if rng.random() < 0.3 else reading


def stereo(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """RealSense's kind: fine steps, waves that grow where the photo is bare, half occlusions and a few mismatches."""
    depth = _block_matched(rng, truth, grid)
    texture = cv2.blur(local_range(_grey(image, grid)).astype(np.float32), (7, 7))
    steps = log_uniform(rng, 300, 2000)
    waves = smooth_noise(rng, grid, log_uniform(rng, 4, 16)) * (1 + 2 * np.exp(-texture / 8))
    measured = _triangulated(depth, steps, steps * log_uniform(rng, 0.001, 0.006) * waves)
    mismatched = blobs(rng, grid, 3, log_uniform(rng, 0.0003, 0.01))
    measured = np.where(mismatched, measured * log_uniform(rng, 0.7, 1.5), measured)
    return confident(measured).without(_shadows(rng, depth))


def _seen_from_above(depth: np.ndarray, cells: float) -> np.ndarray:
    """What a sensor above the camera returns for each cell. Just under an object's top, that is what lies behind it."""
    disparity, seen = _parallax(depth, cells), depth
    for rows in range(1, int(_MAX_PARALLAX) + 1):
        above = np.maximum(np.arange(len(depth)) - rows, 0)
        seen = np.where(disparity - disparity[above] >= rows, np.maximum(seen, depth[above]), seen)
    return seen


def spinning_lidar(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """A car's LiDAR in the camera's view: curved rings, background showing through by parallax, and no sky."""
    depth = clean(truth, grid, point_sampled=True).depth
    background = _seen_from_above(depth, log_uniform(rng, 2, 20))
    depth = np.where(rng.random(grid) < rng.uniform(0, 0.6), background, depth)

    rows, columns = np.indices(grid)
    across = columns / grid[1] - rng.random()
    ring_row = rows + grid[0] * across * (rng.normal(0, 0.04) + rng.normal(0, 0.05) * across)
    spacing, step = log_uniform(rng, 2.5, 10), rng.uniform(1, 3)
    phase = rng.random(grid[0] + 1)[(ring_row // spacing).astype(int) % (grid[0] + 1)]  # each ring fires on its own
    struck = (ring_row % spacing < 1) & ((columns + step * phase) % step < 1)
    if rng.random() < 0.4:  # the top ring points barely above the horizon
        struck &= ring_row > rng.uniform(0.1, 0.45) * grid[0]
    struck &= (_grey(image, grid) > 25) | (rng.random(grid) < 0.4)  # black paint returns little
    return add_noise(rng, confident(depth * struck), log_uniform(rng, 0.0003, 0.003))


def feature_points(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """Structure from motion: corners of the photo only, on the nearer side of an edge, with noise and outliers."""
    count = max(round(grid[0] * grid[1] * log_uniform(rng, 0.005, 0.04)), 8)
    corners = cv2.goodFeaturesToTrack(_grey(image, grid), count, qualityLevel=0.003, minDistance=2)
    tracked = np.zeros(grid, bool)
    if corners is not None:
        x, y = corners.reshape(-1, 2).astype(int).T
        tracked[y, x] = True
    depth = clean(truth, grid, point_sampled=True).depth
    nearest = cv2.erode(depth, np.ones((3, 3), np.uint8))
    depth = np.where(nearest < 0.95 * depth, nearest, depth)
    depth = np.where(rng.random(grid) < 0.015, depth * rng.lognormal(0, 0.2, grid), depth)
    return add_noise(rng, confident(depth * tracked), log_uniform(rng, 0.001, 0.01))
