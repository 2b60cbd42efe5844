"""Pairs of readings and true depths, from a capture's own truth, views of the printed board, or multi-view depth."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from tqdm import tqdm

from promptmoge.calibration.board import Board
from promptmoge.calibration.fitting import MIN_PIXELS, Pairs
from promptmoge.scan import reconstruct
from promptmoge.types.capture import Capture, Record
from promptmoge.types.checks import check_aspect
from promptmoge.types.exceptions import InputError

_MAX_FRAMES = 600  # of each capture
_MAX_PIXELS = 3000  # of each frame; more would not move a median
_MIN_MULTI_VIEW_FRAMES = 6  # fewer all lean on each other's photos, so none could be held out


def _pairs(depth: np.ndarray, confidence: np.ndarray, truth: np.ndarray) -> Pairs | None:
    """`truth` may be on any grid of the same view. None if too few confident readings have any."""
    check_aspect(truth.shape, depth.shape)
    truth = cv2.resize(truth, depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    usable = np.flatnonzero((confidence == 2) & (depth > 0) & (truth > 0))
    if len(usable) < MIN_PIXELS:
        return None
    usable = usable[:: math.ceil(len(usable) / _MAX_PIXELS)]
    return Pairs(depth.flat[usable], truth.flat[usable])


def _truth(capture: Capture, record: Record, grid: tuple[int, ...], board: Board) -> np.ndarray | None:
    if record.truth:
        return record.truth()
    frame = capture.read(record)
    if frame.intrinsics_source != "given":
        raise InputError("the board's distance needs the camera's own intrinsics, which this frame lacks")
    return board.depth(frame, grid)


def measured_pairs(capture: Capture, board: Board, warn: Callable[[str], None]) -> Iterator[Pairs]:
    records = [record for record in capture.records if record.truth] or capture.photo_records
    records = records[:: math.ceil(len(records) / _MAX_FRAMES)]
    for record in tqdm(records, "measuring", unit="frame", leave=False, mininterval=1):
        try:
            depth, confidence = record.readings()
            truth = _truth(capture, record, depth.shape, board)
            pairs = None if truth is None else _pairs(depth, confidence, truth)
        except InputError as error:
            warn(f"skipped frame {record.name}: {error}")
            continue
        if pairs is not None:
            yield pairs


def multi_view_pairs(capture: Capture) -> list[Pairs]:
    """Multi-view depth takes its scale from the sensor, so it shows only how the bias changes with range.

    Whatever overall ratio is left is taken out, lest it pass for a measurement.
    """
    records = {record.name: record for record in capture.photo_records}
    with reconstruct(replace(capture, calibration=None), verbose=True) as scan:
        found = [_pairs(*records[name].readings(), scan.truth(name)) for name in scan.poses]
    frames = [pairs for pairs in found if pairs is not None]
    if len(frames) < _MIN_MULTI_VIEW_FRAMES:
        raise InputError(
            f"{capture.source}: its photos measure depth in {len(frames)} keyframes, "
            f"and {_MIN_MULTI_VIEW_FRAMES} are needed"
        )
    scale = np.median(np.concatenate([truth / sensor for sensor, truth in frames]))
    return [Pairs(sensor, truth / scale) for sensor, truth in frames]
