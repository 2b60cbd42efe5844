"""What S is trained on: square crops of a photo, its sensor's readings and the truth."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from promptmoge.simulation.sensor import Reading, densified


class Batch(NamedTuple):
    photo: Tensor  # [B, 3, H, W] uint8
    depth: Tensor  # [B, 1, h, w] metres; 0 = no reading
    confidence: Tensor  # [B, 1, h, w]
    truth: Tensor  # [B, 1, H, W] metres, or at the centre of each 3×3 pixels; 0 = unknown
    baseline: Tensor  # [B] mean absolute log error of nearest fill and bilinear enlargement


def as_example(image: np.ndarray, reading: Reading, truth: np.ndarray) -> Batch:
    """One crop, with no batch axis."""
    known = truth > 0
    interpolated = cv2.resize(np.log(densified(reading.depth)), truth.shape[::-1])
    total_error = cv2.norm(interpolated, np.log(np.where(known, truth, 1)), cv2.NORM_L1, known.view(np.uint8))
    return Batch(
        torch.from_numpy(image).permute(2, 0, 1),
        torch.from_numpy(reading.depth)[None],
        torch.from_numpy(reading.confidence)[None],
        torch.from_numpy(truth)[None],
        torch.tensor(total_error / max(int(known.sum()), 1), dtype=torch.float32),
    )


def randomly_turned(rng: Generator, *maps: np.ndarray) -> list[np.ndarray]:
    """All mirrored or not, and at times turned, since phones store frames sideways when held upright."""
    turned = list(maps)
    if rng.random() < 0.5:
        turned = [cv2.flip(x, 1) for x in turned]
    if rng.random() < 0.3:
        rotation = int(rng.integers(3))
        turned = [cv2.rotate(x, rotation) for x in turned]
    return turned
