"""Depth sensors: what each would report on a coarse grid, given the true depth."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation.randomness import log_uniform, smooth_noise

Grid = tuple[int, int]  # rows, columns
BEAMS = (8, 14)  # one pulse of a phone's LiDAR
_FINE = 4  # outlines are moved on a lattice this many times finer than the sensor's


class Reading(NamedTuple):
    depth: np.ndarray  # [h, w] float32 metres; 0 = no reading
    confidence: np.ndarray  # [h, w] uint8: 0, 1 or 2

    def without(self, lost: np.ndarray) -> "Reading":
        return Reading(self.depth * ~lost, self.confidence * ~lost)


class SensorMix(NamedTuple):
    phone: float  # share of draws with ARKit's faults; the rest are clean
    holes: float  # share of the clean draws with large holes
    sparse: float  # share of the other draws that keep few readings
    scale_error: float = 0.0  # of a phone's whole frame, which nothing in the photo or the readings shows


def _disc(radius: float) -> np.ndarray:
    y, x = np.ogrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    return (x * x + y * y <= radius * radius).astype(np.uint8)


def _spread(log_depth: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(log_depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _blobs(rng: Generator, grid: tuple[int, ...], period: float, share: float) -> np.ndarray:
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
    depth = cv2.resize(truth, grid[::-1], interpolation=cv2.INTER_NEAREST_EXACT if point_sampled else cv2.INTER_AREA)
    return Reading(depth, np.full(grid, 2, np.uint8))


def _displacement(rng: Generator, grid: Grid) -> np.ndarray:
    """[h, w, 2] cells, x then y: how far from its own place each cell looks. Part is shared, and part wanders."""
    wobble, period = rng.uniform(0.1, 0.8), log_uniform(rng, 6, 28)
    shift = rng.normal(0, rng.choice([0.1, 0.5, 1.2], p=[0.62, 0.28, 0.1]), 2)
    return np.dstack([offset + wobble * smooth_noise(rng, grid, period) for offset in shift.tolist()])


def _misplace_outlines(rng: Generator, truth: np.ndarray, grid: Grid) -> np.ndarray:
    fine = clean(truth, (grid[0] * _FINE, grid[1] * _FINE)).depth
    if rng.random() < 0.3:  # thin parts fall between the beams
        thinned = cv2.morphologyEx(fine, cv2.MORPH_CLOSE, _disc(_FINE * rng.uniform(0.4, 1.2)))
        fine += (thinned - fine) * np.clip(smooth_noise(rng, fine.shape, 12 * _FINE), 0, 1)
    slim, fat = (cv2.erode(fine, _disc(_FINE * radius)) for radius in rng.uniform(0.1, (0.55, 1.5)))
    fat = slim + (fat - slim) * np.clip(smooth_noise(rng, fine.shape, 10 * _FINE) + rng.normal(-0.9, 1), 0, 1)
    # Erosion also pulls every gentle slope nearer, which a real sensor does not do.
    fine += (fat - fine) * np.clip((1 - fat / fine) / log_uniform(rng, 0.0015, 0.01) - 1, 0, 1)
    places = np.indices(fine.shape, np.float32)[::-1].transpose(1, 2, 0) + _FINE * cv2.resize(
        _displacement(rng, grid), fine.shape[::-1]
    )
    fine = cv2.remap(fine, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return clean(fine, grid, point_sampled=rng.random() < 0.25).depth


def _smear(rng: Generator, depth: np.ndarray) -> np.ndarray:
    """Returns log depth. ARKit blurs small steps widely and large ones hardly at all; other sensors blur all alike."""
    if rng.random() < 0.45:
        return cv2.bilateralFilter(np.log(depth), 7, log_uniform(rng, 0.02, 0.2), rng.uniform(0.7, 2.0))
    return np.log(cv2.GaussianBlur(depth, (0, 0), rng.uniform(0.4, 1.3), borderType=cv2.BORDER_REPLICATE))


def arkit(rng: Generator, truth: np.ndarray, grid: Grid) -> Reading:
    """A phone's LiDAR: fat, displaced, smeared outlines, lost thin parts, correlated noise, doubtful blobs."""
    log_depth = _smear(rng, _misplace_outlines(rng, truth, grid))
    doubt = _spread(log_depth) / log_uniform(rng, 0.06, 0.3)
    if rng.random() < 0.6:
        doubt *= np.exp(0.7 * smooth_noise(rng, grid, 8))
        doubt += 2 * np.maximum(smooth_noise(rng, grid, 24) - rng.uniform(0.3, 2), 0)
    confidence = (2 - np.minimum(doubt, 2).astype(np.uint8)).astype(np.uint8)
    gain: np.ndarray = np.where(confidence == 2, 1, rng.uniform(1, 5)).astype(np.float32)
    if rng.random() < 0.6:
        gain = cv2.blur(gain, (3, 3))
    log_depth += smooth_noise(rng, grid, log_uniform(rng, 3, 12)) * gain * log_uniform(rng, 0.0005, 0.004)
    return Reading(np.round(np.exp(log_depth), 3), confidence)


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
        return reading.without(_blobs(rng, reading.depth.shape, largest / 2 + 1, share))
    return punch_rectangles(rng, reading, share, largest)


def drop_outlines(rng: Generator, reading: Reading) -> Reading:
    """Raw time-of-flight and stereo streams have gaps along depth edges."""
    steep = _spread(np.log(np.maximum(reading.depth, 1e-3))) > log_uniform(rng, 0.04, 0.2)
    return reading.without(steep & _blobs(rng, steep.shape, 3, rng.uniform(0.1, 0.6)))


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
    struck = np.zeros(grid, bool)
    down, across = (row + 0.25 + column % 2 / 2) / lattice[0], (column + 0.5) / lattice[1]
    struck[(down * grid[0]).astype(int), (across * grid[1]).astype(int)] = True
    return struck


def mislead(rng: Generator, reading: Reading, share: float) -> Reading:
    """Glass, mirrors and black surfaces: patches that read 20 % or more too far, with full confidence."""
    wrong = _blobs(rng, reading.depth.shape, log_uniform(rng, 3, 10), share)
    depth = np.where(wrong, reading.depth * np.float32(log_uniform(rng, 1.2, 1.8)), reading.depth)
    return Reading(depth, np.where(wrong & (depth > 0), np.uint8(2), reading.confidence))


def _thin_out(rng: Generator, reading: Reading) -> Reading:
    if rng.random() < 0.6:
        return scatter(rng, reading, log_uniform(rng, 0.01, 0.3))
    rows, columns = np.maximum(np.divide(reading.depth.shape, log_uniform(rng, 3, 11) * rng.uniform(1, 1.5, 2)), 2)
    return reading.without(~beam_cells(reading.depth.shape, (int(rows), int(columns))))


def random_sensor(rng: Generator, truth: np.ndarray, grid: Grid, mix: SensorMix) -> Reading:
    """One draw from all the sensors and faults above, for training."""
    is_phone = rng.random() < mix.phone
    whole = arkit(rng, truth, grid) if is_phone else clean(truth, grid, rng.random() < 0.05)
    if is_phone and rng.random() < 0.2:  # many apps save no confidence
        whole = whole._replace(confidence=np.full(grid, 2, np.uint8))
    if is_phone and mix.scale_error:
        whole = whole._replace(depth=whole.depth * np.float32(rng.lognormal(0, mix.scale_error)))
    reading = whole
    if not is_phone and rng.random() < 0.3:
        reading = drop_outlines(rng, reading)
    if rng.random() < (0.09 if is_phone else 0.02):
        reading = add_noise(
            rng, reading, rng.uniform(0.05, 0.13) if rng.random() < 0.6 else log_uniform(rng, 0.003, 0.05)
        )
    elif is_phone and rng.random() < 0.04:
        reading = mislead(rng, reading, log_uniform(rng, 0.005, 0.05))
    if rng.random() < (0.04 if is_phone else mix.holes):
        reading = punch_holes(rng, reading, rng.uniform(0.2, 0.55), min(grid) * log_uniform(rng, 0.2, 0.65))
    elif rng.random() < 0.05:
        reading = cut_range(reading, float(np.quantile(whole.depth, rng.uniform(0.5, 0.95))))
    elif rng.random() < mix.sparse:
        reading = _thin_out(rng, reading)
    return reading if np.count_nonzero(reading.depth) >= 4 else whole
