"""Calibration tables as JSON."""

import json
from pathlib import Path

import numpy as np

from promptmoge import migrations
from promptmoge.io.atomic import staged
from promptmoge.io.reading import reading_json
from promptmoge.types.calibration import ARKITSCENES_TABLE, CalibrationTable, calibrate


def read_table(source: str) -> CalibrationTable | None:
    """From a file; the report's table for the name `arkitscenes`; no table for `none`."""
    if source.lower() in ("arkitscenes", "none"):
        return ARKITSCENES_TABLE if source.lower() == "arkitscenes" else None
    with reading_json(Path(source), "calibration table") as table:
        upgraded = migrations.CALIBRATION_TABLE.upgrade(table)
        calibrate(np.ones(1), upgraded)  # so that a malformed table's error names this file
        return upgraded


def write_table(path: Path, table: CalibrationTable) -> None:
    with staged(path.parent) as scratch:
        (scratch / path.name).write_text(json.dumps(migrations.CALIBRATION_TABLE.stamp(table), indent=2) + "\n")
