"""`manifest.json`, which tells a runtime what an export holds and in what order to run it; and its self-test."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from promptmoge import migrations
from promptmoge.geometry.camera import typical_phone
from promptmoge.simulation import scenes, sensor
from promptmoge.simulation.render import best_view
from promptmoge.types.exceptions import InputError

MANIFEST_FILE = "manifest.json"
Size = tuple[int, int]  # height, width


class Reference(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8
    lidar_depth: np.ndarray  # [h, w] float32
    lidar_conf: np.ndarray  # [h, w] uint8


def reference_frame(photo: Size, grid: Size) -> Reference:
    """A rendered room and a simulated phone's readings, with a hole so that the fill is tested too."""
    rng = np.random.default_rng(2)
    view = best_view(rng, scenes.room(rng), typical_phone(photo), photo, tries=4)
    return Reference(
        view.image, *sensor.punch_rectangles(rng, sensor.arkit(rng, view.depth, grid), 0.03, min(grid) / 5)
    )


def require_agreement(ours: np.ndarray, expected: np.ndarray, tolerance: float, what: str) -> float:
    """The median relative difference. A pixel that only one of the two gives depth for counts as wholly different."""
    either = (ours != 0) | (expected != 0)
    differences = np.abs(ours - expected)[either] / np.maximum(ours, expected)[either]
    median, most = np.quantile(differences, (0.5, 0.9)).tolist() if either.any() else (np.nan, np.nan)
    if not (median <= tolerance and most <= 10 * tolerance):
        raise InputError(
            f"{what} differs from PyTorch by {median:.3%} (median; the limit is {tolerance:.2%}) and by {most:.3%} "
            "on a tenth of its pixels, so nothing was written"
        )
    return median


def write_manifest(
    folder: Path, frame: Reference, expected: np.ndarray, tolerance: float, **entries: Any
) -> dict[str, Any]:
    """The self-test's arrays are raw, row-major and little-endian."""
    arrays = {**frame._asdict(), "expected": expected}
    (folder / "selftest").mkdir()
    for name, array in arrays.items():
        array.astype(array.dtype.newbyteorder("<")).tofile(folder / f"selftest/{name}.bin")
    manifest = {
        "photo": frame.image.shape[:2],
        "sensor": frame.lidar_depth.shape,
        "output": expected.shape,
        "self_test": {name: f"selftest/{name}.bin" for name in arrays} | {"tolerance": tolerance},
        **entries,
    }
    manifest = migrations.DEVICE_MANIFEST.stamp(manifest)
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest) + "\n")
    return manifest
