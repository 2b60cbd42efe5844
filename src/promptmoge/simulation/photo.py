"""What a real camera does to a picture."""

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation.randomness import log_uniform


def recolour(rng: Generator, image: np.ndarray) -> np.ndarray:
    """[H, W, 3] bytes with another hue, saturation, white balance, gamma, exposure and black level."""
    saturation = rng.uniform(0.4, 1.5)
    if rng.random() <= 0.03:
        saturation = 0.0
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    mixing = mixing[rng.permutation(3)] * rng.uniform(0.9, 1.1, (3, 1))
    gamma = log_uniform(rng, 0.7, 1.5)
    exposure = log_uniform(rng, 0.4, 1.45)
    tone = 255 * np.linspace(0, 1, 256) ** gamma * exposure + rng.uniform(-8, 15)
    return cv2.LUT(cv2.transform(image, mixing), tone.clip(0, 255).astype(np.uint8))


def photograph(rng: Generator, image: np.ndarray) -> np.ndarray:
    """[H, W, 3] bytes with another camera's colour, focus, sharpening, noise and compression."""
    image = recolour(rng, image)
    if rng.random() < 0.6:
        image = cv2.GaussianBlur(image, (0, 0), log_uniform(rng, 0.4, 1.3))
    if rng.random() < 0.3:  # an unsharp mask, which leaves halos along edges
        amount = rng.uniform(0.3, 1.2)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 1.5), -amount, 0)
    noise = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape)
    amplitude = log_uniform(rng, 2, 16) / 255
    image = cv2.addWeighted(image, 1, noise, amplitude, -127.5 * amplitude)
    if rng.random() < 0.3:
        _, jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))))
        image = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    return image
