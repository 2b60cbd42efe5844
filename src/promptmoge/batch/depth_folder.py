"""`promptmoge infer CAPTURE`: a folder of depth maps and cameras, which a stopped run goes on filling."""

import json
import shutil
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.io.atomic import staged
from promptmoge.io.captures.cameras import CAMERAS_FILE, camera_entry, write_cameras
from promptmoge.io.preview import preview
from promptmoge.io.reading import reading_json
from promptmoge.io.results import camera_of, write_points
from promptmoge.io.writers import millimetres, normal_colours, write_png
from promptmoge.models.contract import DepthModel
from promptmoge.reconstruction.consistency import measure_agreement
from promptmoge.reconstruction.keyframes import select_frames
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.predictions import predict_frames
from promptmoge.reconstruction.report import ScanReport
from promptmoge.types.capture import Capture
from promptmoge.types.exceptions import InputError, refuse_newer
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction

FORMAT_VERSION = 1
RUN_FILE, _JOURNAL = "run.json", "frames.jsonl"
_SUFFIXES = {"depth": "png", "npy": "npy", "normals": "png", "points": "ply", "preview": "png", "uncertainty": "npy"}
_NEEDS = {"normals": "normal", "points": "points", "uncertainty": "uncertainty"}  # outputs of `infer`, by kind


def _path(folder: Path, kind: str, name: str) -> Path:
    return folder / kind / f"{name}.{_SUFFIXES[kind]}"


def _identity(model: DepthModel, capture: Capture, options: Mapping[str, Any]) -> dict[str, Any]:
    """What decides the depth. A run goes on only in a folder whose identity is the same."""
    samples = (t.flatten()[:16].float().cpu().numpy() for t in model.state_dict().values() if not t.is_mkldnn)
    scan = zlib.crc32(repr([(record.name, record.timestamp) for record in capture.photo_records]).encode())
    with suppress(InputError):  # plain folders all count their frames alike
        scan = zlib.crc32(capture.photo_records[0].depth().tobytes(), scan)
    table = capture.calibration and list(capture.calibration["log_ratio"])
    weights = zlib.crc32(np.concatenate(list(samples)).tobytes())
    return {"scan": scan, "model": weights, "precision": model.precision, "calibration": table, **options}


def _claim(folder: Path, identity: dict[str, Any]) -> None:
    if (folder / RUN_FILE).exists():
        with reading_json(folder / RUN_FILE, "run") as run:
            refuse_newer(run["format_version"], FORMAT_VERSION)
            if changed := [name for name, value in identity.items() if run["identity"].get(name) != value]:
                raise InputError(f"this folder was made with another {changed[0]}; choose another --out")
        for leftover in folder.glob(".partial-*"):
            shutil.rmtree(leftover)
    elif taken := [name for name in (*_SUFFIXES, CAMERAS_FILE, _JOURNAL) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]}: exists and is not from an earlier run; choose another --out")


def _read_journal(folder: Path) -> dict[str, dict[str, Any]]:
    entries = {}
    for line in (folder / _JOURNAL).read_text().splitlines() if (folder / _JOURNAL).exists() else ():
        with suppress(ValueError):  # a kill can cut the last line short
            entry = json.loads(line)
            entries[entry["name"]] = entry
    return entries


def _thumbnail(stored: np.ndarray, entry: dict[str, Any], pose: np.ndarray) -> DepthMap:
    """From the millimetres as they are stored, so that a resumed run reports the same agreement."""
    reduced = DepthMap(stored, np.array(entry["intrinsics"]), pose).reduced(64)
    return replace(reduced, depth=reduced.depth.astype(np.float32) / 1000)


def _write_frame(
    folder: Path, frame: Frame, prediction: Prediction, kinds: Collection[str]
) -> tuple[dict[str, Any], DepthMap | None]:
    """Writes its files, then its line in the journal. Returns that line, and a thumbnail if it has a pose."""
    stored = millimetres(depth := prediction["depth"].cpu().numpy())
    writers = {
        "depth": lambda path: write_png(path, stored),
        "uncertainty": lambda path: np.save(path, prediction["uncertainty"].cpu().numpy()),
        "npy": lambda path: np.save(path, depth),
        "normals": lambda path: write_png(path, normal_colours(prediction["normal"].cpu().numpy())),
        "points": lambda path: write_points(path, frame.image, prediction),
        "preview": lambda path: write_png(path, preview(frame.image, frame.depth, depth)),
    }
    with staged(folder) as scratch:
        for kind in kinds:
            (scratch / kind).mkdir()
            writers[kind](_path(scratch, kind, frame.name))
    entry = camera_entry(frame.name, frame.timestamp, depth.shape, camera_of(prediction), None)
    entry |= asdict(prediction.report) | {"metric_fit": prediction["metric_fit"].tolist()}
    with (folder / _JOURNAL).open("a") as journal:
        journal.write("\n" + json.dumps(entry))
    return entry, None if frame.pose is None else _thumbnail(stored, entry, frame.pose)


def _write_run(folder: Path, run: dict[str, Any]) -> None:
    with staged(folder) as scratch:
        (scratch / RUN_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION, **run}, indent=2) + "\n")


def write_depth_folder(
    model: DepthModel, capture: Capture, folder: Path, extras: Collection[str], options: ScanOptions
) -> list[str]:
    """Writes the frames that the folder lacks, then its cameras. Returns a summary for the user."""
    records, kinds = select_frames(capture, capture.photo_records, options), {"depth", *extras}
    settings = {name: value for name, value in asdict(options.model).items() if name != "fill"}
    run: dict[str, Any] = {"identity": _identity(model, capture, settings), "app": capture.app}
    _claim(folder, run["identity"])
    done = {name: e for name, e in _read_journal(folder).items() if all(_path(folder, k, name).exists() for k in kinds)}
    todo, thumbnails = [record for record in records if record.name not in done], dict[str, DepthMap | None]()
    outputs = ("depth", "intrinsics", "metric_fit", *(_NEEDS[kind] for kind in kinds & _NEEDS.keys()))

    def write(frame: Frame, prediction: Prediction) -> None:
        if "uncertainty" in kinds and "uncertainty" not in prediction:
            raise InputError("this model has no error head, so there is no uncertainty to save")
        if not (folder / RUN_FILE).exists():
            _write_run(folder, run)
        done[frame.name], thumbnails[frame.name] = _write_frame(folder, frame, prediction, kinds)

    report = ScanReport.begin(capture)
    predict_frames(model, capture, todo, outputs, options, report, write)
    written = [record for record in capture.photo_records if record.name in done]
    if not written:
        raise InputError(f"{capture.source}: none of its frames could be used")

    posed, cameras = {}, []
    for record in written:
        cameras.append(done[record.name] | {"pose": None if record.pose is None else record.pose.tolist()})
        if record.pose is not None:
            if (thumbnail := thumbnails.pop(record.name, None)) is None:
                thumbnail = _thumbnail(
                    np.asarray(Image.open(_path(folder, "depth", record.name))), cameras[-1], record.pose
                )
            posed[record.name] = thumbnail
    report.used, report.agreement = [record.name for record in written], measure_agreement(posed)
    with staged(folder) as scratch:
        write_cameras(scratch / CAMERAS_FILE, cameras, capture.up if capture.levelled else None)
    _write_run(folder, run | asdict(report))
    resumed = f"; {len(records) - len(todo)} were already there" if len(todo) < len(records) else ""
    return [*report.details(), f"Wrote depth and {CAMERAS_FILE} to {folder}{resumed}", report.verdict()]
