"""Readings on a coarse grid, given the true depth: a faultless sensor's, and the faults that any sensor may have.

`phone_lidar.py` adds to `arkit`, and `depth_cameras.py` holds other sensors.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation.randomness import log_uniform, smooth_noise

Grid = tuple[int, int]  # rows, columns
BEAMS = (8, 14)  # one pulse of a phone's LiDAR
HIGH_CONFIDENCE = np.uint8(2)
_SUPERSAMPLING = 4  # edges are moved on a lattice this many times finer than the sensor's


class Reading(NamedTuple):
    depth: np.ndarray  # [h, w] float32 metres; 0 = no reading
    confidence: np.ndarray  # [h, w] uint8: 0, 1 or 2

    def without(self, lost: np.ndarray) -> "Reading":
        return Reading(self.depth * ~lost, self.confidence * ~lost)


def confident(depth: np.ndarray) -> Reading:
    """The readings of a sensor that reports no confidence."""
    return Reading(depth.astype(np.float32, copy=False), HIGH_CONFIDENCE * (depth > 0))


def disc(radius: float) -> np.ndarray:
    """A structuring element."""
    reach = int(radius)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    return (x * x + y * y <= radius * radius).astype(np.uint8)


def local_range(log_depth: np.ndarray) -> np.ndarray:
    """The largest less the smallest value of each 3×3 window."""
    return cv2.morphologyEx(log_depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def blobs(rng: Generator, grid: tuple[int, ...], period: float, share: float) -> np.ndarray:
    """A mask over `share` of the grid, in patches about `period` cells apart."""
    noise = smooth_noise(rng, grid, period)
    return noise < np.quantile(noise, share)


def densified(depth: np.ndarray) -> np.ndarray:
    """Each gap takes a reading nearby. Quicker than the exact nearest fill, and needs no SciPy."""
    gaps = (depth <= 0).astype(np.uint8)
    if gaps.all() or not gaps.any():
        return depth
    _, nearest = cv2.distanceTransformWithLabels(gaps, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return depth[gaps == 0][nearest - 1]


def clean(truth: np.ndarray, grid: Grid, point_sampled: bool = False) -> Reading:
    """A faultless coarse sensor: each cell's mean depth, or the depth at its centre."""
    interpolation = cv2.INTER_NEAREST_EXACT if point_sampled else cv2.INTER_AREA
    return Reading(cv2.resize(truth, grid[::-1], interpolation=interpolation), np.full(grid, HIGH_CONFIDENCE))


def pooled(reading: Reading, grid: Grid) -> Reading:
    """The mean of the readings that fall in each cell of a coarser grid."""
    coverage, total, confidence = (
        cv2.resize(x.astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA)
        for x in (reading.depth > 0, *reading)
    )
    coverage = np.maximum(coverage, 1e-6)
    return Reading(total / coverage, np.rint(confidence / coverage).astype(np.uint8))


def displaced(depth: np.ndarray, offsets: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Each cell reads the depth that lies [h, w, 2] cells away, x then y."""
    rows, columns = np.indices(depth.shape, np.float32)
    x, y = columns + offsets[..., 0], rows + offsets[..., 1]
    return cv2.remap(depth, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)


def _misregistration(rng: Generator, grid: Grid) -> np.ndarray:
    """[h, w, 2] cells, x then y. Part is shared by the whole frame, and part wanders."""
    wobble = rng.uniform(0.1, 0.8)
    period = log_uniform(rng, 6, 28)
    spread = rng.choice([0.1, 0.5, 1.2], p=[0.62, 0.28, 0.1])
    shift = rng.normal(0, spread, 2)
    return np.dstack([offset + wobble * smooth_noise(rng, grid, period) for offset in shift.tolist()])


def _misplace_edges(rng: Generator, truth: np.ndarray, grid: Grid) -> np.ndarray:
    """[h, w] metres, with thin parts lost, the foreground fattened, and everything a little out of place."""
    fine = clean(truth, (grid[0] * _SUPERSAMPLING, grid[1] * _SUPERSAMPLING)).depth
    if rng.random() < 0.3:  # thin parts fall between the beams
        closed = cv2.morphologyEx(fine, cv2.MORPH_CLOSE, disc(_SUPERSAMPLING * rng.uniform(0.4, 1.2)))
        fine += (closed - fine) * np.clip(smooth_noise(rng, fine.shape, 12 * _SUPERSAMPLING), 0, 1)

    # Eroding depth grows the foreground. How far varies across the frame.
    slim, fat = (cv2.erode(fine, disc(_SUPERSAMPLING * radius)) for radius in rng.uniform(0.1, (0.55, 1.5)))
    fatness = np.clip(smooth_noise(rng, fine.shape, 10 * _SUPERSAMPLING) + rng.normal(-0.9, 1), 0, 1)
    fattened = slim + (fat - slim) * fatness
    # Erosion also pulls every gentle slope nearer, which a real sensor does not do.
    is_step = np.clip((1 - fattened / fine) / log_uniform(rng, 0.0015, 0.01) - 1, 0, 1)
    fine += (fattened - fine) * is_step

    offsets = _SUPERSAMPLING * cv2.resize(_misregistration(rng, grid), fine.shape[::-1])
    return clean(displaced(fine, offsets), grid, point_sampled=rng.random() < 0.25).depth


def _blurred_log_depth(rng: Generator, depth: np.ndarray) -> np.ndarray:
    """ARKit blurs small steps widely and large ones hardly at all; other sensors blur all alike."""
    if rng.random() < 0.45:
        return cv2.bilateralFilter(np.log(depth), 7, log_uniform(rng, 0.02, 0.2), rng.uniform(0.7, 2.0))
    return np.log(cv2.GaussianBlur(depth, (0, 0), rng.uniform(0.4, 1.3), borderType=cv2.BORDER_REPLICATE))


def edge_confidence(rng: Generator, log_depth: np.ndarray) -> np.ndarray:
    """ARKit's three levels: lower along depth edges, and often in a few blobs."""
    levels_lost = local_range(log_depth) / log_uniform(rng, 0.06, 0.3)
    if rng.random() < 0.6:
        levels_lost *= np.exp(0.7 * smooth_noise(rng, log_depth.shape, 8))
        levels_lost += 2 * np.maximum(smooth_noise(rng, log_depth.shape, 24) - rng.uniform(0.3, 2), 0)
    return HIGH_CONFIDENCE - np.minimum(levels_lost, 2).astype(np.uint8)


def arkit(rng: Generator, truth: np.ndarray, grid: Grid) -> Reading:
    """The local faults of a phone's LiDAR: fat, displaced, blurred edges, lost thin parts, and correlated noise."""
    log_depth = _blurred_log_depth(rng, _misplace_edges(rng, truth, grid))
    confidence = edge_confidence(rng, log_depth)
    noise_gain: np.ndarray = np.where(confidence == HIGH_CONFIDENCE, 1, rng.uniform(1, 5)).astype(np.float32)
    if rng.random() < 0.6:
        noise_gain = cv2.blur(noise_gain, (3, 3))
    noise = smooth_noise(rng, grid, log_uniform(rng, 3, 12))
    log_depth += noise * noise_gain * log_uniform(rng, 0.0005, 0.004)
    return Reading(np.round(np.exp(log_depth), 3), confidence)  # apps save whole millimetres


def punch_rectangles(rng: Generator, reading: Reading, share: float, largest: np.ndarray | float) -> Reading:
    """Removes about `share` of the readings, in rectangles up to `largest` cells across."""
    grid = reading.depth.shape
    lost = np.zeros(grid, bool)
    while lost.mean() < share:
        height, width = np.minimum(rng.uniform(0.2, 1, 2) * largest + 1, np.multiply(grid, 0.7)).astype(int)
        top, left = rng.integers(-1, np.subtract(grid, (height, width)) + 2).clip(0)
        lost[top : top + height + 1, left : left + width + 1] = True
    return reading.without(lost)


def punch_holes(rng: Generator, reading: Reading, share: float, largest: float) -> Reading:
    """Rectangles, or sometimes blobs."""
    if rng.random() < 0.25:
        return reading.without(blobs(rng, reading.depth.shape, largest / 2 + 1, share))
    return punch_rectangles(rng, reading, share, largest)


def drop_edges(rng: Generator, reading: Reading) -> Reading:
    """Raw time-of-flight and stereo streams have gaps along depth edges."""
    steep = local_range(np.log(np.maximum(reading.depth, 1e-3))) > log_uniform(rng, 0.04, 0.2)
    return reading.without(steep & blobs(rng, steep.shape, 3, rng.uniform(0.1, 0.6)))


def cut_range(reading: Reading, limit: float) -> Reading:
    return reading.without(reading.depth > limit)


def scatter(rng: Generator, reading: Reading, kept: float) -> Reading:
    return reading.without(rng.random(reading.depth.shape) >= kept)


def add_noise(rng: Generator, reading: Reading, sigma: float) -> Reading:
    """Independent relative noise on every reading."""
    noise = np.exp(sigma * rng.standard_normal(reading.depth.shape, dtype=np.float32))
    return reading._replace(depth=reading.depth * noise)


def beam_cells(grid: tuple[int, ...], lattice: Grid = BEAMS) -> np.ndarray:
    """The cells that one pulse's beams strike: a triangular lattice, with every other column half a step lower."""
    row, column = np.indices(lattice)
    down = (row + 0.25 + column % 2 / 2) / lattice[0]
    across = (column + 0.5) / lattice[1]
    struck = np.zeros(grid, bool)
    struck[(down * grid[0]).astype(int), (across * grid[1]).astype(int)] = True
    return struck


def random_lattice(rng: Generator, grid: tuple[int, ...], spacing: float) -> np.ndarray:
    """`beam_cells` that are `spacing` cells apart, or up to half as much again along each axis."""
    rows, columns = np.maximum(np.divide(grid, spacing * rng.uniform(1, 1.5, 2)), 2)
    return beam_cells(grid, (int(rows), int(columns)))


def mislead(rng: Generator, reading: Reading, share: float) -> Reading:
    """Glass, mirrors and black surfaces: patches that read 20 % or more too far, with full confidence."""
    wrong = blobs(rng, reading.depth.shape, log_uniform(rng, 3, 10), share)
    depth = np.where(wrong, reading.depth * np.float32(log_uniform(rng, 1.2, 1.8)), reading.depth)
    return Reading(depth, np.where(wrong & (depth > 0), HIGH_CONFIDENCE, reading.confidence))
