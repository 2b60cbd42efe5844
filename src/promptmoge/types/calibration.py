"""Stage 1 of the metric attachment: a device's table of range bias."""

from collections.abc import Mapping
from itertools import pairwise
from math import log
from typing import Any

import numpy as np

from promptmoge.types.exceptions import InputError

CalibrationTable = Mapping[str, Any]  # lists under "log_depth" and "log_ratio"

BIN_EDGES = (0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2, 4.0, 5.0)  # metres

# The report's figures, fitted on the iPad of ARKitScenes. They make other Apple devices worse.
ARKITSCENES_TABLE: CalibrationTable = {
    "log_depth": [log(near * far) / 2 for near, far in pairwise(BIN_EDGES)],
    "log_ratio": [
        *(0.029450877, 0.024807852, 0.024038803, 0.020881370, 0.018414462, 0.015967816),
        *(0.013133888, 0.010089567, 0.008596708, 0.005933686, 0.006242422, 0.003849605),
    ],
}


def calibrate(depth: np.ndarray, table: CalibrationTable) -> np.ndarray:
    """Corrects metres by the table, which is linear in log depth between its points and constant beyond them."""
    try:
        knots, ratios = np.array([table["log_depth"], table["log_ratio"]], float)
    except (KeyError, IndexError, TypeError, ValueError):
        raise InputError("a calibration table needs equally long lists of numbers, log_depth and log_ratio") from None
    if knots.ndim != 1 or not knots.size or not np.isfinite([knots, ratios]).all() or (np.diff(knots) <= 0).any():
        raise InputError("a calibration table needs finite lists, with log_depth rising")
    return depth * np.exp(np.interp(np.log(np.maximum(depth, 1e-3)), knots, ratios)).astype(np.float32)
