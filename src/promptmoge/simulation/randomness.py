"""Random draws that scenes and sensors share."""

import math

import cv2
import numpy as np
from numpy.random import Generator


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def smooth_noise(rng: Generator, shape: tuple[int, ...], period: float) -> np.ndarray:
    """Noise of about unit variance whose bumps are `period` pixels apart."""
    knots = rng.standard_normal([math.ceil(side / period) + 3 for side in shape], dtype=np.float32)
    noise = cv2.resize(knots, None, fx=period, fy=period, interpolation=cv2.INTER_CUBIC)
    top, left = rng.integers(0, math.ceil(period), 2)
    return 1.15 * noise[top : top + shape[0], left : left + shape[1]]


def random_colour(rng: Generator) -> np.ndarray:
    """Mostly the greys and muted colours of real rooms; sometimes a saturated one."""
    saturation = rng.choice([0.05, 0.25, 0.9], p=[0.3, 0.4, 0.3])
    return rng.uniform(0.12, 1.0) * (1 - saturation * rng.random(3))
