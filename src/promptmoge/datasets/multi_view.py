"""A scan's multi-view depth as truth. It is kept in the user's cache, where every worker and later run finds it."""

import hashlib
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from promptmoge.geometry.camera import rescale
from promptmoge.inference.loading import PACKAGED
from promptmoge.io.atomic import staged
from promptmoge.io.fingerprints import files_fingerprint, scan_fingerprint
from promptmoge.io.reading import reading, reading_json
from promptmoge.io.scratch import holding
from promptmoge.models.store import WEIGHTS_FILE
from promptmoge.scan import reconstruct
from promptmoge.types.capture import Capture
from promptmoge.types.exceptions import InputError, OutputError

_INDEX_FILE = "truth.json"
_MIN_SURE = 0.02  # share of a frame's pixels; with less, most crops would hold no truth


class ScanTruth(NamedTuple):
    files: dict[str, Path]  # by frame name, for `read_truth`
    fault: str  # why there are none


def read_truth(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """[h, w] metres, 0 where the views are not sure; and the refined [3, 3] intrinsics, normalised."""
    with reading(path, "cached depth") as file, np.load(file) as stored:
        return stored["depth"], stored["intrinsics"]


def _folder_for(capture: Capture) -> Path:
    """Named by everything that decides the depth. That includes the release, so none reads another's format."""
    causes = (
        version("promptmoge"),
        files_fingerprint(PACKAGED / WEIGHTS_FILE),
        scan_fingerprint(capture, with_cameras=True),
        capture.calibration and list(capture.calibration["log_ratio"]),
    )
    name = hashlib.blake2b(repr(causes).encode(), digest_size=12).hexdigest()
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PROMPTMOGE_CACHE") or user_cache / "promptmoge") / "truth" / name


def _write_frames(capture: Capture, folder: Path) -> list[str]:
    """Returns the names of those that have enough truth."""
    names: list[str] = []
    with reconstruct(capture, verbose=True) as scan:
        for name in scan.poses:
            depth = scan.truth(name)
            if np.mean(depth > 0) >= _MIN_SURE:
                intrinsics = rescale(scan.view(name).intrinsics, depth.shape, (1, 1))
                np.savez_compressed(folder / f"{len(names)}.npz", depth=depth, intrinsics=intrinsics)
                names.append(name)
    if not names:
        raise InputError("its photos have too little texture or baseline to measure depth")
    return names


def _fill(capture: Capture, folder: Path) -> None:
    """A refusal is kept too, so that no worker tries again."""
    with staged(folder) as scratch:
        try:
            index = {"frames": _write_frames(capture, scratch), "fault": ""}
        except OutputError:
            raise
        except InputError as error:
            index = {"frames": [], "fault": str(error).removeprefix(f"{capture.source}: ")}
        (scratch / _INDEX_FILE).write_text(json.dumps(index), "utf-8")


def multi_view_truth(capture: Capture) -> ScanTruth:
    """Reconstructs the scan with S, unless that has been done. Processes that ask meanwhile wait for the first."""
    if all(record.pose is None for record in capture.photo_records):
        return ScanTruth({}, "it has no poses")
    folder = _folder_for(capture)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with holding(folder.with_suffix(".lock"), wait=True):
        if not (folder / _INDEX_FILE).exists():
            _fill(capture, folder)
    with reading_json(folder / _INDEX_FILE, "cached depth") as index:
        return ScanTruth({name: folder / f"{n}.npz" for n, name in enumerate(index["frames"])}, index["fault"])
