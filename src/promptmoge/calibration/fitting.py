"""Fits a device's calibration table to pairs of readings and true depths, and checks it on frames left out."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from promptmoge.types.calibration import ARKITSCENES_TABLE, BIN_EDGES, calibrate
from promptmoge.types.exceptions import InputError

MIN_PIXELS = 30  # of a frame, and of a frame in one bin
_GROSS_ERROR = 0.15  # in log depth: beyond this the two saw different things, and it is no bias
_FOLDS = 3  # one is held out
_MAX_RUN = 10  # frames


class Pairs(NamedTuple):
    """One frame's confident readings and the truth under them."""

    sensor: np.ndarray  # [N] metres
    truth: np.ndarray  # [N] metres


def _bin_medians(frames: Iterable[Pairs]) -> list[list[float]]:
    """For each bin of range, the median ln(truth / sensor) of every frame that reaches into it."""
    medians: list[list[float]] = [[] for _ in BIN_EDGES[1:]]
    for sensor, truth in frames:
        log_ratios = np.log(truth / sensor)
        bins = np.digitize(sensor, BIN_EDGES) - 1
        for number, found in enumerate(medians):
            inside = log_ratios[(bins == number) & (np.abs(log_ratios) < _GROSS_ERROR)]
            if len(inside) >= MIN_PIXELS:
                found.append(float(np.median(inside)))
    return medians


def fit_table(frames: Iterable[Pairs]) -> dict[str, Any]:
    """Each bin's median over frames. More than one bin outside the measured range, it corrects nothing."""
    medians = _bin_medians(frames)
    measured = [number for number, found in enumerate(medians) if found]
    if not measured:
        raise InputError(
            f"no reading from {BIN_EDGES[0]} to {BIN_EDGES[-1]} m is near the truth; check the units and --square-mm"
        )
    bins = np.arange(len(medians))
    log_ratios = np.interp(bins, measured, [np.median(medians[number]) for number in measured])
    log_ratios[(bins < measured[0] - 1) | (bins > measured[-1] + 1)] = 0
    return {
        "log_depth": ARKITSCENES_TABLE["log_depth"],
        "log_ratio": log_ratios.tolist(),
        "frames": [len(found) for found in medians],
    }


def _mean_error(frames: Iterable[Pairs]) -> float:
    return float(np.mean([np.abs(sensor / truth - 1).mean() for sensor, truth in frames]))


def fit_and_check(frames: list[Pairs]) -> dict[str, Any]:
    """A table fitted on two thirds of the frames, with the mean relative error on the others before and after."""
    if len(frames) < _FOLDS:
        raise InputError(
            f"calibration needs {_FOLDS} frames with true depth or a clear view of the board, and found {len(frames)}"
        )
    # Neighbours are nearly copies, so whole runs of them are held out: two at least, where there are enough frames.
    run = int(np.clip(len(frames) // (2 * _FOLDS), 1, _MAX_RUN))
    is_held_out = np.arange(len(frames)) // run % _FOLDS == 1
    table = fit_table(frames[number] for number in np.flatnonzero(~is_held_out))
    held_out = [frames[number] for number in np.flatnonzero(is_held_out)]
    corrected = [Pairs(calibrate(sensor, table), truth) for sensor, truth in held_out]
    check = {"frames": len(held_out), "error_before": _mean_error(held_out), "error_after": _mean_error(corrected)}
    return table | {"held_out": check}
