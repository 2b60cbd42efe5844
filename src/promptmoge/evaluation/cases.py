"""What a method is given for one frame under one condition, and what it is scored against."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.datasets.sample import DataSet, Sample
from promptmoge.geometry.camera import rescale
from promptmoge.simulation import sensor
from promptmoge.simulation.sensor import Reading
from promptmoge.types.calibration import CalibrationTable
from promptmoge.types.exceptions import InputError

_UPSAMPLING = {"×2": ((384, 512), (192, 256)), "×4": ((768, 1024), (192, 256)), "×8": ((1440, 1920), (180, 240))}


@dataclass(frozen=True)
class Case:
    image: np.ndarray
    sensor: Reading
    truth: np.ndarray  # on the grid that is scored
    intrinsics: np.ndarray  # in the truth's pixels; no method is given them
    calibration: CalibrationTable | None


def nearest(picture: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(picture, size[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _block_means(truth: np.ndarray, factor: int) -> Reading:
    """A block needs half its truth, or any where the truth itself is a sparse scan."""
    blocks = truth.reshape(truth.shape[0] // factor, factor, -1, factor)
    known = np.count_nonzero(blocks, axis=(1, 3))
    enough = known >= (factor**2 / 2 if np.mean(truth > 0) >= 0.4 else 1)
    return Reading((blocks.sum((1, 3)) * enough / np.maximum(known, 1)).astype(np.float32), enough * np.uint8(2))


def _masked(rng: Generator, truth: np.ndarray) -> Reading:
    reading = _block_means(truth, 8)
    return sensor.punch_rectangles(rng, reading, 0.4, np.multiply(reading.depth.shape, 0.25))


def _phone(rng: Generator, truth: np.ndarray) -> Reading:
    return sensor.arkit(rng, sensor.densified(truth), (truth.shape[0] // 8, truth.shape[1] // 8))


def _shifted(reading: Reading, cells: int) -> Reading:
    return Reading(*(np.pad(x, ((0, 0), (cells, 0)), "edge")[:, :-cells].copy() for x in reading))


FROM_TRUTH: dict[str, Callable[[Generator, np.ndarray], Reading]] = {
    "×16": lambda _, truth: _block_means(truth, 16),
    "masked": _masked,
    "phone": _phone,
}
DEGRADED: dict[str, Callable[[Generator, Reading], Reading]] = {
    "noise 5 %": lambda rng, reading: sensor.add_noise(rng, reading, 0.05),
    "noise 10 %": lambda rng, reading: sensor.add_noise(rng, reading, 0.1),
    "shift 2": lambda _, reading: _shifted(reading, 2),
    "shift 4": lambda _, reading: _shifted(reading, 4),
    "cut at 2 m": lambda _, reading: sensor.cut_range(reading, 2),
    "cut at 5 m": lambda _, reading: sensor.cut_range(reading, 5),
    "20 % kept": lambda rng, reading: sensor.scatter(rng, reading, 0.2),
    "5 % kept": lambda rng, reading: sensor.scatter(rng, reading, 0.05),
    "112 beams": lambda _, reading: reading.without(~sensor.beam_cells(reading.depth.shape)),
    "3 % misled": lambda rng, reading: sensor.mislead(rng, reading, 0.03),
}
OWN = "sensor"  # the frame's own readings, or a simulated phone's if it has none


def _rng(*names: str) -> Generator:
    return np.random.default_rng([zlib.crc32(name.encode()) for name in names])


def _from_truth(sample: Sample, name: str, kind: str) -> Case:
    """Cropped to whole blocks. No table applies, since this is no real sensor."""
    height, width = (side // 16 * 16 for side in sample.image.shape[:2])
    truth = nearest(sample.truth, sample.image.shape)[:height, :width].copy()
    reading = FROM_TRUTH[kind](_rng(name, kind), truth)
    return Case(sample.image[:height, :width].copy(), reading, truth, sample.intrinsics, None)


def _apples_protocol(sample: Sample, reading: Reading, dataset: DataSet, factor: str) -> Case:
    portrait = sample.image.shape[0] > sample.image.shape[1]
    size, grid = (shape[::-1] if portrait else shape for shape in _UPSAMPLING[factor])
    truth, depth, confidence = (
        cv2.resize(x, shape[::-1], interpolation=cv2.INTER_NEAREST)
        for x, shape in zip((sample.truth, *reading), (size, grid, grid), strict=True)
    )
    image, camera = cv2.resize(sample.image, size[::-1]), rescale(sample.intrinsics, sample.image.shape, size)
    return Case(image, Reading(depth, confidence), truth * (truth > 0.01), camera, dataset.calibration)


def make_case(dataset: DataSet, name: str, sample: Sample, condition: str) -> Case:
    """`condition` is `OWN`, an upsampling factor, or a key of `FROM_TRUTH` or `DEGRADED`. `name` seeds it."""
    if min(*sample.image.shape[:2], *sample.truth.shape) < 32:
        raise InputError("its photo and its truth must be at least 32 pixels on each side")
    if condition in DEGRADED:
        case = make_case(dataset, name, sample, OWN)
        return replace(case, sensor=DEGRADED[condition](_rng(name, condition), case.sensor))
    if condition in FROM_TRUTH or sample.sensor is None:
        return _from_truth(sample, name, condition if condition in FROM_TRUTH else "phone")
    if condition in _UPSAMPLING:
        return _apples_protocol(sample, sample.sensor, dataset, condition)
    shrink = (dataset.scored_side or max(sample.truth.shape)) / max(sample.truth.shape)
    truth = nearest(sample.truth, tuple(round(side * shrink) for side in sample.truth.shape))
    camera = rescale(sample.intrinsics, sample.image.shape, truth.shape)
    return Case(sample.image, sample.sensor, truth, camera, dataset.calibration)
