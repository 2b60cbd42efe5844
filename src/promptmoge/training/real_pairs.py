"""Training crops from real readings, with a data set's own truth or a scan's multi-view depth."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import Dataset, default_collate

from promptmoge.datasets.sample import Entry, Sample
from promptmoge.models.small.network import GUIDE_SCALE, SmallConfig
from promptmoge.models.small.preparation import on_working_grid
from promptmoge.simulation.photo import recolour
from promptmoge.simulation.sensor import Reading, confident, densified, local_range, pooled
from promptmoge.training.crops import Batch, as_example, randomly_turned
from promptmoge.training.mixture import open_all, split_by_room
from promptmoge.types.exceptions import InputError

_CACHED_PAIRS = 200  # 6 MB each for a phone
_WARP_CELLS = 16.0  # a third of a crop; a difference from the sensor that is smoother than this does not show in one
_MAX_WARP = 0.03  # a larger difference is a misplaced edge, and is left for the network
_EDGE_STEP = 0.05  # in log depth, within 3×3 cells
_HALVED_SHARE = 0.75  # of ARKit's frames; `infer` keeps the whole grid of those with many thin parts
_WINDOWS_TRIED = 3
_TRIES = 30
_MIN_ROOMS = 5  # with fewer, a room held out would be a quarter or more of the real data


class Pair(NamedTuple):
    image: np.ndarray  # [ratio h, ratio w, 3] uint8
    reading: Reading  # [h, w]
    truth: np.ndarray  # [ratio h, ratio w] metres; 0 = unknown
    interest: np.ndarray  # [h, w] how much each cell has to teach


def _resized(picture: np.ndarray, size: tuple[int, ...], interpolation: int) -> np.ndarray:
    return cv2.resize(picture, size[1::-1], interpolation=interpolation)


def without_warp(truth: np.ndarray, sensor: np.ndarray) -> np.ndarray:
    """The truth with the sensor's smooth error put into it. No crop can show that error, so it would only be noise."""
    coarse = pooled(confident(truth), (sensor.shape[0], sensor.shape[1])).depth
    both = (coarse > 0) & (sensor > 0)
    if not both.any():
        return np.zeros_like(truth)
    difference = np.log(np.where(both, sensor, 1) / np.where(both, coarse, 1))
    offset = float(np.median(difference[both]))
    inliers = (both & (np.abs(difference - offset) < _MAX_WARP)).astype(np.float32)
    # Normalised convolution, which falls back to the frame's one offset far from any inlier.
    total, weight = (cv2.GaussianBlur(x, (0, 0), _WARP_CELLS) for x in (inliers * (difference - offset), inliers))
    warp = offset + total / (weight + 0.01)
    return truth * np.exp(_resized(warp, truth.shape, cv2.INTER_LINEAR))


def _on_working_grid(reading: Reading, photo_width: int, halves_arkit: bool) -> Reading:
    maps = [torch.from_numpy(x)[None, None] for x in reading]
    depth, confidence = on_working_grid(SmallConfig(halves_arkit=halves_arkit), maps[0], maps[1], photo_width)
    return Reading(depth[0, 0].numpy(), confidence[0, 0].round().byte().numpy())


def pair_of(sample: Sample, halves_arkit: bool = True) -> Pair:
    """The photo and truth at a whole multiple of the working grid, and no finer than the network sees them."""
    assert sample.sensor is not None
    reading = _on_working_grid(sample.sensor, sample.image.shape[1], halves_arkit)
    grid = reading.depth.shape
    ratio = min(max(round(sample.truth.shape[1] / grid[1]), 1), GUIDE_SCALE)
    size = (ratio * grid[0], ratio * grid[1])
    truth = without_warp(_resized(sample.truth, size, cv2.INTER_NEAREST_EXACT), reading.depth)
    known = _resized((truth > 0).astype(np.float32), grid, cv2.INTER_AREA)
    near_edge = local_range(np.log(np.maximum(densified(reading.depth), 1e-3))) > _EDGE_STEP
    interest = known * (reading.depth > 0) * (0.1 + near_edge)
    return Pair(_resized(sample.image, size, cv2.INTER_AREA), reading, truth, interest)


@lru_cache(2)
def _split(paths: tuple[Path, ...], _process: int) -> list[list[list[Entry]]]:
    datasets = open_all(paths)
    for data in datasets:
        if data.truth == "sensor":
            cause = "".join(f"; {note}" for note in data.notes)
            raise InputError(f"{data.name}: S learns from readings beside a better truth, and this has none{cause}")
    parts = []
    for frames in split_by_room(*datasets, min_rooms=_MIN_ROOMS):
        by_dataset = [[frame.entry for frame in frames if frame.data is data] for data in datasets]
        parts.append([entries for entries in by_dataset if entries])
    return parts


def real_frames(paths: tuple[Path, ...], held_out: bool) -> list[list[Entry]]:
    """Each data set's frames for training, or for validation."""
    # Each process opens the files itself: forked ones would share their position in a zip.
    training, validation = _split(paths, os.getpid())
    return validation if held_out else training


@lru_cache(_CACHED_PAIRS)
def _load(entry: Entry, halves_arkit: bool) -> Pair:
    sample = entry.load()
    if sample.sensor is None:
        raise InputError(f"{entry.name}: has no sensor's readings")
    return pair_of(sample, halves_arkit)


def _crop(rng: Generator, entries: list[Entry], cells: int) -> tuple[np.ndarray, ...]:
    """Photo, truth, depth and confidence. A damaged or empty frame is passed over, so it cannot end a long run."""
    fault = f"they have no truth where they have readings, or under {cells} cells a side"
    for _ in range(_TRIES):
        try:
            pair = _load(entries[rng.integers(len(entries))], rng.random() < _HALVED_SHARE)
        except InputError as error:
            fault = str(error)
            continue
        grid = pair.interest.shape
        if min(grid) < cells:
            continue
        corners = rng.integers(0, np.subtract(grid, cells) + 1, (_WINDOWS_TRIED, 2))
        windows = [np.s_[top : top + cells, left : left + cells] for top, left in corners]
        window = max(windows, key=lambda window: pair.interest[window].sum())
        if pair.interest[window].any():
            ratio = len(pair.truth) // grid[0]
            pixels = tuple(slice(ratio * span.start, ratio * span.stop) for span in window)
            return pair.image[pixels], pair.truth[pixels], pair.reading.depth[window], pair.reading.confidence[window]
    raise InputError(f"{_TRIES} frames in a row could not be trained on: {fault}")


@dataclass(frozen=True)
class RealCrops(Dataset[Batch]):
    """Batch `step` depends on the seed and `step` alone. Its crops come from one data set, and so share a shape."""

    datasets: Callable[[], list[list[Entry]]]
    seed: int
    batch_size: int
    cells: int
    share: range | None = None  # this process's places in the batch

    def __getitem__(self, step: int) -> Batch:
        datasets = self.datasets()
        entries = datasets[np.random.default_rng([self.seed, 3, step]).integers(len(datasets))]
        examples, size = [], None
        for place in self.share or range(self.batch_size):
            rng = np.random.default_rng([self.seed, 4, step, place])
            image, truth, depth, confidence = randomly_turned(rng, *_crop(rng, entries, self.cells))
            size = size or truth.shape  # a data set may mix sizes of photo
            image = recolour(rng, _resized(image, size, cv2.INTER_LINEAR))
            reading = confident(depth) if rng.random() < 0.15 else Reading(depth, confidence)  # as some apps save it
            examples.append(as_example(image, reading, _resized(truth, size, cv2.INTER_NEAREST_EXACT)))
        return default_collate(examples)
