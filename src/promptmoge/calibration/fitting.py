"""Fits a device's calibration table, from frames with true depth or from views of the printed board."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from promptmoge.calibration.board import Board
from promptmoge.reconstruction.frames import Warn
from promptmoge.types.calibration import ARKITSCENES_TABLE, BIN_EDGES, calibrate
from promptmoge.types.capture import Capture, Record
from promptmoge.types.checks import check_aspect
from promptmoge.types.exceptions import InputError

_MOST_FRAMES = 600  # of each capture
_MOST_PIXELS, _FEWEST_PIXELS = 3000, 30  # of each frame; and of a frame in one bin
_GROSS = 0.15  # in log depth: beyond this the two saw different things, and it is no bias
_LONGEST_BLOCK = 10


class Pairs(NamedTuple):
    """One frame's confident readings and the truth under them, in metres."""

    sensor: np.ndarray
    truth: np.ndarray


def _truth(capture: Capture, record: Record, grid: tuple[int, ...], board: Board) -> np.ndarray | None:
    if record.truth:
        check_aspect((truth := record.truth()).shape, grid)
        return cv2.resize(truth, grid[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    if (frame := capture.read(record)).intrinsics_source != "given":
        raise InputError("the board's distance needs the camera's own intrinsics, which this frame lacks")
    return board.depth(frame, grid)


def collect(capture: Capture, board: Board, warn: Warn) -> Iterator[Pairs]:
    records = [record for record in capture.records if record.truth] or capture.photo_records
    for record in tqdm(
        records[:: -(-len(records) // _MOST_FRAMES)], "measuring", unit="frame", leave=False, mininterval=1
    ):
        try:
            depth, confidence = record.readings()
            truth = _truth(capture, record, depth.shape, board)
        except InputError as error:
            warn(f"skipped frame {record.name}: {error}")
            continue
        if truth is not None:
            usable = np.flatnonzero((confidence == 2) & (depth > 0) & (truth > 0))
            if len(usable) >= _FEWEST_PIXELS:
                usable = usable[:: -(-len(usable) // _MOST_PIXELS)]
                yield Pairs(depth.flat[usable], truth.flat[usable])


def fit_table(frames: Iterable[Pairs]) -> dict[str, Any]:
    """Each bin's median over frames of ln(truth / sensor). Well outside the measured range it corrects nothing."""
    medians: list[list[float]] = [[] for _ in BIN_EDGES[1:]]
    for sensor, truth in frames:
        ratios, bins = np.log(truth / sensor), np.digitize(sensor, BIN_EDGES) - 1
        for number, found in enumerate(medians):
            if len(inside := ratios[(bins == number) & (np.abs(ratios) < _GROSS)]) >= _FEWEST_PIXELS:
                found.append(float(np.median(inside)))
    measured = [number for number, found in enumerate(medians) if found]
    if not measured:
        raise InputError(
            f"no reading from {BIN_EDGES[0]} to {BIN_EDGES[-1]} m is near the truth; check the units and --square-mm"
        )
    knots = np.arange(len(medians))
    ratios = np.interp(knots, measured, [np.median(medians[number]) for number in measured])
    ratios[(knots < measured[0] - 1) | (knots > measured[-1] + 1)] = 0
    return {
        "log_depth": ARKITSCENES_TABLE["log_depth"],
        "log_ratio": ratios.tolist(),
        "frames": [len(found) for found in medians],
    }


def fit_and_check(frames: list[Pairs]) -> dict[str, Any]:
    """A table fitted on two thirds of the frames, with the mean relative error on the others before and after."""
    if len(frames) < 3:
        raise InputError(
            f"calibration needs 3 frames with true depth or a clear view of the board, and found {len(frames)}"
        )
    block = int(np.clip(len(frames) // 6, 1, _LONGEST_BLOCK))  # neighbours are nearly copies, so runs are held out
    held_out = [frame for number, frame in enumerate(frames) if number // block % 3 == 1]
    table = fit_table(frame for number, frame in enumerate(frames) if number // block % 3 != 1)
    before = np.mean([np.abs(sensor / truth - 1).mean() for sensor, truth in held_out])
    after = np.mean([np.abs(calibrate(sensor, table) / truth - 1).mean() for sensor, truth in held_out])
    return table | {"held_out": {"frames": len(held_out), "error_before": float(before), "error_after": float(after)}}
