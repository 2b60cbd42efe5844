"""The sensors that S is trained on, each with the faults that it has now and then."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import Generator

from promptmoge.simulation import phone_lidar, sensor
from promptmoge.simulation.randomness import log_uniform
from promptmoge.simulation.sensor import Grid, Reading

Sensor = Callable[[Generator, np.ndarray, np.ndarray, Grid], Reading]  # from [H, W] true metres and the photo
Mix = Mapping[Sensor, float]  # each sensor's share of the draws
_MIN_READINGS = 4


def _with_holes(rng: Generator, reading: Reading) -> Reading:
    largest = min(reading.depth.shape) * log_uniform(rng, 0.2, 0.65)
    return sensor.punch_holes(rng, reading, rng.uniform(0.2, 0.55), largest)


def _with_range_cut(rng: Generator, reading: Reading) -> Reading:
    return sensor.cut_range(reading, float(np.quantile(reading.depth, rng.uniform(0.5, 0.95))))


def _thinned(rng: Generator, reading: Reading) -> Reading:
    if rng.random() < 0.6:
        return sensor.scatter(rng, reading, log_uniform(rng, 0.01, 0.3))
    return reading.without(~sensor.random_lattice(rng, reading.depth.shape, log_uniform(rng, 3, 11)))


def _with_noise(rng: Generator, reading: Reading) -> Reading:
    is_heavy = rng.random() < 0.6
    return sensor.add_noise(rng, reading, rng.uniform(0.05, 0.13) if is_heavy else log_uniform(rng, 0.003, 0.05))


def _with_range_faults(rng: Generator, reading: Reading) -> Reading:
    """ARKit's warp, and its levelling off. Only short waves are added, since a crop cannot show longer ones."""
    if rng.random() < 0.3:
        reading = phone_lidar.warp(rng, reading, log_uniform(rng, 0.0005, 0.003), log_uniform(rng, 8, 24))
    if rng.random() < 0.04:
        knee = float(np.quantile(reading.depth, rng.uniform(0.6, 0.95)))
        reading = phone_lidar.level_off(reading, knee, knee * rng.uniform(0.6, 1.2))
    return reading


def phone(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """A phone's LiDAR whose errors owe nothing to the photo."""
    reading = _with_range_faults(rng, sensor.arkit(rng, truth, grid))
    if rng.random() < 0.2:  # many apps save no confidence
        reading = sensor.confident(reading.depth)
    if rng.random() < 0.07:
        reading = _with_noise(rng, reading)
    elif rng.random() < 0.04:
        reading = sensor.mislead(rng, reading, log_uniform(rng, 0.005, 0.05))
    if rng.random() < 0.2:
        reading = (_with_holes, _with_range_cut, _thinned, _thinned)[rng.integers(4)](rng, reading)
    return reading


def guided_phone(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """Sparse beams that the device has already spread along the photo."""
    depth = phone_lidar.spread_along_photo(rng, truth, image, grid)
    if rng.random() < 0.65:
        return sensor.confident(depth)
    return _with_range_faults(rng, Reading(depth, sensor.edge_confidence(rng, np.log(depth))))


def faultless(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """Cell means, at times with gaps along edges. On the photo's own grid this is exact depth."""
    reading = sensor.clean(truth, grid, point_sampled=rng.random() < 0.05)
    return sensor.drop_edges(rng, reading) if rng.random() < 0.3 else reading


def holed(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """`faultless` with large holes, or with nothing beyond some range."""
    remove = _with_holes if rng.random() < 0.9 else _with_range_cut
    return remove(rng, faultless(rng, truth, image, grid))


def scattered(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """Exact points at random places, down to the fewest that S works on without halving its grid."""
    return sensor.scatter(rng, sensor.clean(truth, grid, point_sampled=True), log_uniform(rng, 0.01, 0.06))


def one_pulse(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """A lattice of slightly noisy beams, as a LiDAR gives before any fusion with the photo."""
    reading = sensor.add_noise(rng, sensor.clean(truth, grid, point_sampled=True), log_uniform(rng, 0.001, 0.006))
    return reading.without(~sensor.random_lattice(rng, grid, log_uniform(rng, 3.5, 8)))


def draw_reading(rng: Generator, mix: Mix, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """The readings of one sensor of the mix. Should it leave almost none, a faultless sensor's."""
    shares = np.array(list(mix.values()))
    simulate = list(mix)[rng.choice(len(mix), p=shares / shares.sum())]
    reading = simulate(rng, truth, image, grid)
    return reading if np.count_nonzero(reading.depth) >= _MIN_READINGS else sensor.clean(truth, grid)
