"""An endless, seeded stream of training crops from scenes that are rendered as they are needed."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from promptmoge.simulation.photo import photograph
from promptmoge.simulation.randomness import log_uniform
from promptmoge.simulation.render import outline_share, render
from promptmoge.simulation.scenes import random_pose, random_scene
from promptmoge.simulation.sensor import Reading, SensorMix, densified, random_sensor

_FRAME = (480, 640)
_WINDOW = 400  # crops come from this many of the newest frames, which bounds memory at 0.9 GB a stream
_CROPS_PER_FRAME = 20
# Photo pixels per sensor cell, and the crop's side in units of the recipe's. Wide crops hold wide holes.
_SHAPES = [(2, 1), (4, 2)] + [(4, 1)] * 2 + [(5, 1)] * 4 + [(9, 1)] * 6 + [(12, 0.5)] * 2 + [(18, 0.5)] * 8
_DENSE_SENSORS, _COARSE_SENSORS = SensorMix(0.68, 0.75, 0.17), SensorMix(0.08, 0.06, 0.02)
_FINEST_SCORED = 5  # above this ratio every third pixel is scored, which teaches as much for less


class Batch(NamedTuple):
    photo: Tensor  # [B, 3, H, W] uint8
    depth: Tensor  # [B, 1, h, w] metres; 0 = no reading
    confidence: Tensor  # [B, 1, h, w]
    log_truth: Tensor  # [B, 1, H, W], or at the centre of each 3×3 pixels
    baseline: Tensor  # [B] mean absolute log error of nearest fill and bilinear enlargement


def _interpolation_error(reading: Reading, log_truth: np.ndarray) -> float:
    enlarged = cv2.resize(np.log(densified(reading.depth)), log_truth.shape[::-1])
    return cv2.norm(enlarged, log_truth, cv2.NORM_L1) / log_truth.size


@dataclass(frozen=True)
class RenderedCrops(Dataset[Batch]):
    """Batch `step` depends on the seed and `step` alone, so a resumed run sees the same data."""

    seed: int
    batch_size: int
    cells: int
    streams: int = 1  # steps take turns among these, each with frames of its own, so that workers share no work
    photos: tuple[Path, ...] = ()
    share: range | None = None  # this process's places in the batch
    scale_error: float = 0.0

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, 0, step])
        turn, stream = divmod(step, self.streams)
        newest = self.batch_size + turn * self.batch_size // _CROPS_PER_FRAME
        ratio, width = _SHAPES[rng.integers(len(_SHAPES))]
        cells = min(int(self.cells * width), _FRAME[0] // ratio)
        numbers = rng.integers(max(0, newest - _WINDOW), newest, self.batch_size)
        places = self.share or range(self.batch_size)
        crops, mix = [], (_DENSE_SENSORS if ratio <= 9 else _COARSE_SENSORS)._replace(scale_error=self.scale_error)
        for place in places[: max(1, round(len(places) / max(width, 1) ** 2))]:
            frame = rendered_frame((self.seed, 1, stream, int(numbers[place])), self.photos)
            crops.append(_crop(np.random.default_rng([self.seed, 2, step, place]), *frame, cells, ratio, mix))
        return default_collate(crops)


@lru_cache(_WINDOW + 100)
def rendered_frame(key: tuple[int, ...], photos: tuple[Path, ...]) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(key)
    while True:
        scene, focal = random_scene(rng, photos), log_uniform(rng, 360, 1200)
        intrinsics = np.array([[focal, 0, _FRAME[1] / 2], [0, focal, _FRAME[0] / 2], [0, 0, 1]])
        view = render(scene, random_pose(rng, scene), intrinsics, _FRAME)
        if view.depth.min() > 0.25 and outline_share(view.depth) > 0.03:
            return view.image, view.depth


def _crop(rng: Generator, image: np.ndarray, truth: np.ndarray, cells: int, ratio: int, mix: SensorMix) -> Batch:
    side = cells * ratio
    corners = rng.integers(0, np.subtract(truth.shape, side) + 1, (2, 2))
    window = max((np.s_[y : y + side, x : x + side] for y, x in corners), key=lambda w: outline_share(truth[w]))
    image, truth = image[window], truth[window]
    if rng.random() < 0.5:
        image, truth = cv2.flip(image, 1), cv2.flip(truth, 1)
    if rng.random() < 0.3:  # phones store frames sideways when held upright
        turn = int(rng.integers(3))
        image, truth = cv2.rotate(image, turn), cv2.rotate(truth, turn)
    # Adding to inverse depth flattens the scene and keeps its planes plane.
    truth = 1 / (1 / truth + log_uniform(rng, 0.01, 1.5) / float(truth.mean()))
    reading = random_sensor(rng, truth, (cells, cells), mix)
    log_truth = np.log(truth[1::3, 1::3] if ratio > _FINEST_SCORED else truth)
    return Batch(
        torch.from_numpy(photograph(rng, image)).permute(2, 0, 1),
        torch.from_numpy(reading.depth)[None],
        torch.from_numpy(reading.confidence)[None],
        torch.from_numpy(log_truth)[None],
        torch.tensor(_interpolation_error(reading, log_truth)),
    )
