"""What a phone's LiDAR gets wrong beyond `sensor.arkit`: it follows the photo, is warped, and levels off far away."""

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation.randomness import log_uniform, smooth_noise
from promptmoge.simulation.sensor import HIGH_CONFIDENCE, Grid, Reading, clean, densified, random_lattice

_WARP_BY_CONFIDENCE = np.array([6, 4, 1], np.float32)  # real scans err by 3.1, 1.9 and 0.5 % at confidence 0, 1 and 2
_CONFIDENT_RANGE = (0.57, 0.79)  # shares of the knee at which confidence falls to 1 and to 0: 4 and 5.5 m of 7 m
_GUIDED_FILTER_CHANCE = 0.35  # the other maps are spread by diffusion
_MIN_CONDUCTANCE = 0.01  # so that depth reaches a patch of colour that no beam struck


def warp(rng: Generator, reading: Reading, size: float, period: float) -> Reading:
    """A smooth relative error of about `size`, with bumps `period` cells apart. It grows where confidence is low."""
    gain = cv2.GaussianBlur(_WARP_BY_CONFIDENCE[reading.confidence], (0, 0), 3)
    error = size * gain * smooth_noise(rng, reading.depth.shape, period)
    return reading._replace(depth=reading.depth * np.exp(error))


def level_off(reading: Reading, knee: float, headroom: float) -> Reading:
    """Depth beyond `knee` metres approaches `knee + headroom`, and loses its confidence before that."""
    beyond = np.maximum(reading.depth - knee, 0)
    depth = reading.depth - beyond * (beyond / (beyond + headroom))
    by_range = HIGH_CONFIDENCE - np.digitize(reading.depth / knee, _CONFIDENT_RANGE).astype(np.uint8)
    return Reading(depth, np.minimum(reading.confidence, by_range))


def _diffuse(values: np.ndarray, pinned: np.ndarray, colour: np.ndarray, contrast: float, sweeps: int) -> np.ndarray:
    """Anisotropic diffusion from the `pinned` cells, which a change of colour well over `contrast` stops."""
    across, down = (
        np.exp(-np.linalg.norm(np.diff(colour, axis=axis), axis=2) / contrast) + _MIN_CONDUCTANCE for axis in (1, 0)
    )

    def neighbour_sum(x: np.ndarray) -> np.ndarray:
        total = _MIN_CONDUCTANCE * x  # damps the chequerboard that plain Jacobi sweeps leave
        total[:, 1:] += across * x[:, :-1]
        total[:, :-1] += across * x[:, 1:]
        total[1:] += down * x[:-1]
        total[:-1] += down * x[1:]
        return total

    weight = neighbour_sum(np.ones_like(values))
    for _ in range(sweeps):
        values = np.where(pinned, values, (values + 3 * neighbour_sum(values) / weight) / 4)
    return values


def _guided_filter(values: np.ndarray, colour: np.ndarray, contrast: float, sigma: float) -> np.ndarray:
    """He's guided filter with Gaussian windows: locally, the values become a linear function of the colour."""

    def mean(x: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(x.reshape(*values.shape, -1), (0, 0), sigma).reshape(x.shape)

    mean_colour, mean_value = mean(colour), mean(values)
    products = mean(colour[..., None] * colour[..., None, :]) - mean_colour[..., None] * mean_colour[..., None, :]
    covariance = mean(colour * values[..., None]) - mean_colour * mean_value[..., None]
    gains = np.linalg.solve(products + contrast**2 * np.eye(3, dtype=np.float32), covariance[..., None])[..., 0]
    offset = mean_value - (gains * mean_colour).sum(2)
    return np.clip((mean(gains) * colour).sum(2) + mean(offset), values.min(), values.max())


def spread_along_photo(rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> np.ndarray:
    """[h, w] metres from a lattice of beams. Edges are about right where the photo has contrast, and prints leak in."""
    spacing = log_uniform(rng, 2.5, 7)
    struck = random_lattice(rng, grid, spacing)
    noise = np.exp(log_uniform(rng, 0.0005, 0.004) * rng.standard_normal(grid, dtype=np.float32))
    beams = clean(truth, grid, point_sampled=True).depth * noise * struck
    colour = cv2.resize(image, grid[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
    nearest, contrast = 1 / densified(beams), log_uniform(rng, 5, 30)
    if rng.random() < _GUIDED_FILTER_CHANCE:
        return 1 / _guided_filter(nearest, colour, contrast / 2, spacing * rng.uniform(0.3, 0.6))
    inverse = _diffuse(nearest, struck, colour, contrast, sweeps=round(1.5 * spacing**2))
    # Diffusion leaves a cusp at each beam, which no real map shows.
    return np.exp(-cv2.bilateralFilter(np.log(inverse), 5, 0.05, rng.uniform(0.6, 1.6)))
