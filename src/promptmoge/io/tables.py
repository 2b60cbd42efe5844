"""Calibration tables as JSON."""

import json
from pathlib import Path

import numpy as np

from promptmoge.core.calibration import ARKITSCENES_TABLE, CalibrationTable, calibrate
from promptmoge.io.reading import reading


def read_table(source: str) -> CalibrationTable:
    """From a file, or the report's table for the name `arkitscenes`."""
    if source.lower() == "arkitscenes":
        return ARKITSCENES_TABLE
    with reading(Path(source), "calibration table") as file:
        table = json.load(file)
        calibrate(np.ones(1), table)  # so that a malformed table's error names this file
        return table
