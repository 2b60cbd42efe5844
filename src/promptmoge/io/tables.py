"""Calibration tables as JSON."""

import json
from pathlib import Path

import numpy as np

from promptmoge.io.atomic import staged
from promptmoge.io.reading import reading_json
from promptmoge.types.calibration import ARKITSCENES_TABLE, CalibrationTable, calibrate
from promptmoge.types.exceptions import refuse_newer

FORMAT_VERSION = 1


def read_table(source: str) -> CalibrationTable | None:
    """From a file; the report's table for the name `arkitscenes`; no table for `none`."""
    if source.lower() in ("arkitscenes", "none"):
        return ARKITSCENES_TABLE if source.lower() == "arkitscenes" else None
    with reading_json(Path(source), "calibration table") as table:
        calibrate(np.ones(1), table)  # so that a malformed table's error names this file
        refuse_newer(table.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        return table


def write_table(path: Path, table: CalibrationTable) -> None:
    with staged(path.parent) as scratch:
        (scratch / path.name).write_text(json.dumps({"format_version": FORMAT_VERSION, **table}, indent=2) + "\n")
