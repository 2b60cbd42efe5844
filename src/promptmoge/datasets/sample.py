"""What every data set's reader gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from promptmoge.simulation.sensor import Reading
from promptmoge.types.calibration import CalibrationTable


@dataclass(frozen=True)
class Sample:
    """One upright frame."""

    image: np.ndarray  # [H, W, 3] uint8
    truth: np.ndarray  # metres, on any grid of the same view; 0 = unknown
    intrinsics: np.ndarray  # in the photo's pixels
    sensor: Reading | None = None
    normal: np.ndarray | None = None  # [·, ·, 3] on the truth's grid, towards the camera; 0 = unknown
    pose: np.ndarray | None = None


class Entry(NamedTuple):
    name: str
    room: str  # frames of one room are never split between training and validation
    video: str
    load: Callable[[], Sample]


@dataclass(frozen=True)
class DataSet:
    name: str
    entries: list[Entry]  # each video's together, in order of time
    # The last two are a scan's: its multi-view depth, whose scale is the sensor's, or its own confident readings.
    truth: Literal["measured", "rendered", "multi-view", "sensor"] = "measured"
    calibration: CalibrationTable | None = None
    scored_side: int | None = None  # the longer side of the grid that results are scored on; else the truth's own
    notes: list[str] = field(default_factory=list)
