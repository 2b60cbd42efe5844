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

OWN = "sensor"  # the condition with the frame's own readings, or a simulated phone's if it has none
# ARKitScenes' upsampling protocol: the photo's size and the sensor's grid, in landscape.
UPSAMPLING = {"×2": ((384, 512), (192, 256)), "×4": ((768, 1024), (192, 256)), "×8": ((1440, 1920), (180, 240))}
_MIN_UPSAMPLING_TRUTH = 0.01  # metres; that protocol ignores anything nearer
_PHONE_FACTOR, _COARSE_FACTOR = 8, 16  # photo pixels along a side of one sensor cell
_MASKED_SHARE, _MAX_MASK_SIDE = 0.4, 0.25  # of the grid's area, and of its sides
_DENSE_TRUTH = 0.4  # truth that covers less of its frame is a sparse scan
_MIN_SIDE = 2 * _COARSE_FACTOR


@dataclass(frozen=True)
class Case:
    image: np.ndarray  # [H, W, 3] uint8
    sensor: Reading  # uncalibrated
    truth: np.ndarray  # metres, on the grid that is scored; 0 = unknown
    intrinsics: np.ndarray  # [3, 3] in the truth's pixels; no method is given them
    calibration: CalibrationTable | None


def nearest(picture: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(picture, size[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _block_means(truth: np.ndarray, factor: int) -> Reading:
    """A block needs half its truth, or any where the truth itself is a sparse scan."""
    blocks = truth.reshape(truth.shape[0] // factor, factor, -1, factor)  # [h, factor, w, factor]
    known = np.count_nonzero(blocks, axis=(1, 3))
    needed = factor**2 / 2 if np.mean(truth > 0) >= _DENSE_TRUTH else 1
    means = (blocks.sum((1, 3)) / np.maximum(known, 1)).astype(np.float32)
    return Reading(means, np.full(means.shape, 2, np.uint8)).without(known < needed)


def _masked(rng: Generator, truth: np.ndarray) -> Reading:
    reading = _block_means(truth, _PHONE_FACTOR)
    return sensor.punch_rectangles(rng, reading, _MASKED_SHARE, np.multiply(reading.depth.shape, _MAX_MASK_SIDE))


def _phone(rng: Generator, truth: np.ndarray) -> Reading:
    grid = (truth.shape[0] // _PHONE_FACTOR, truth.shape[1] // _PHONE_FACTOR)
    return sensor.arkit(rng, sensor.densified(truth), grid)


def _shifted(reading: Reading, cells: int) -> Reading:
    """Moved to the right, repeating the first column."""
    padded = (np.pad(x, ((0, 0), (cells, 0)), "edge") for x in reading)
    return Reading(*(x[:, :-cells].copy() for x in padded))


FROM_TRUTH: dict[str, Callable[[Generator, np.ndarray], Reading]] = {
    "×16": lambda _, truth: _block_means(truth, _COARSE_FACTOR),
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


def _rng(*names: str) -> Generator:
    """Seeded by name, so that a frame's prompt does not depend on which other frames are scored."""
    return np.random.default_rng([zlib.crc32(name.encode()) for name in names])


def _from_truth(sample: Sample, name: str, kind: str) -> Case:
    """Cropped to whole blocks. No table applies, since this is no real sensor."""
    height, width = (side - side % _COARSE_FACTOR for side in sample.image.shape[:2])
    image = sample.image[:height, :width].copy()
    truth = nearest(sample.truth, sample.image.shape)[:height, :width].copy()
    reading = FROM_TRUTH[kind](_rng(name, kind), truth)
    return Case(image, reading, truth, sample.intrinsics, None)


def _upsampling_case(sample: Sample, reading: Reading, table: CalibrationTable | None, factor: str) -> Case:
    size, grid = UPSAMPLING[factor]
    if sample.image.shape[0] > sample.image.shape[1]:
        size, grid = size[::-1], grid[::-1]
    # The protocol uses OpenCV's plain nearest neighbour, which is off centre.
    truth = cv2.resize(sample.truth, size[::-1], interpolation=cv2.INTER_NEAREST)
    reading = Reading(*(cv2.resize(x, grid[::-1], interpolation=cv2.INTER_NEAREST) for x in reading))
    image = cv2.resize(sample.image, size[::-1])
    intrinsics = rescale(sample.intrinsics, sample.image.shape, size)
    return Case(image, reading, truth * (truth > _MIN_UPSAMPLING_TRUTH), intrinsics, table)


def make_case(dataset: DataSet, name: str, sample: Sample, condition: str) -> Case:
    """`condition` is `OWN`, or a key of `UPSAMPLING`, `FROM_TRUTH` or `DEGRADED`. `name` seeds it."""
    if min(*sample.image.shape[:2], *sample.truth.shape) < _MIN_SIDE:
        raise InputError(f"its photo and its truth must be at least {_MIN_SIDE} pixels on each side")
    if condition in DEGRADED:
        case = make_case(dataset, name, sample, OWN)
        return replace(case, sensor=DEGRADED[condition](_rng(name, condition), case.sensor))
    if condition in FROM_TRUTH:
        return _from_truth(sample, name, condition)
    if sample.sensor is None:
        return _from_truth(sample, name, "phone")
    if condition in UPSAMPLING:
        return _upsampling_case(sample, sample.sensor, dataset.calibration, condition)
    shrink = dataset.scored_side / max(sample.truth.shape) if dataset.scored_side else 1
    truth = nearest(sample.truth, tuple(round(side * shrink) for side in sample.truth.shape))
    intrinsics = rescale(sample.intrinsics, sample.image.shape, truth.shape)
    return Case(sample.image, sample.sensor, truth, intrinsics, dataset.calibration)
