"""The folder that `promptmoge infer` and `promptmoge demo` write for one frame."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from promptmoge.geometry.camera import pinhole, rescale
from promptmoge.geometry.surfaces import on_surface
from promptmoge.io.atomic import staged
from promptmoge.io.preview import preview
from promptmoge.io.reading import reading, reading_json
from promptmoge.io.writers import millimetres, write_cloud, write_png
from promptmoge.types.exceptions import InputError, refuse_newer
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction

FORMAT_VERSION = 1
FILES = ("depth.npy", "depth_mm.png", "points.ply", "preview.png", "inputs.npz", "result.json")
UNCERTAINTY_FILE = "uncertainty.npy"  # also written, if the model has that head
OUTPUTS = ("depth", "points", "intrinsics", "metric_fit", "uncertainty")  # of `infer`, that the files are made from
AXES = "camera axes: x right, y down, z forward"
_VIEWED_SIDE = 1280  # the photo is kept only for the viewer, so no larger than this


def camera_of(prediction: Prediction) -> np.ndarray:
    """The intrinsics that the points were made with, in pixels."""
    return rescale(prediction["intrinsics"].cpu().numpy(), (1, 1), prediction["depth"].shape)


def _units(prediction: Prediction) -> str:
    return "metres" if prediction.report.measured else "scale guessed from the photo, not measured"


def write_points(path: Path, image: np.ndarray, prediction: Prediction) -> int:
    """The cloud without its streaks. Returns the number of points."""
    keep = on_surface(prediction["depth"].cpu()[None], torch.from_numpy(camera_of(prediction)).float()[None])[0].numpy()
    write_cloud(path, prediction["points"].cpu().numpy(), image, keep, f"{_units(prediction)}; {AXES}")
    return int(np.count_nonzero(keep))


def _write_inputs(path: Path, frame: Frame) -> None:
    shrink = min(1, _VIEWED_SIDE / max(frame.image.shape))
    size = [max(1, round(shrink * side)) for side in frame.image.shape[1::-1]]
    maps = {
        "image": cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA),
        "depth": frame.depth,
        "confidence": frame.confidence,
    }
    np.savez(path, allow_pickle=False, **{name: value for name, value in maps.items() if value is not None})


def _has_uncertainty(folder: Path) -> bool:
    with suppress(InputError), reading_json(folder / FILES[-1], "result") as record:
        return bool(record.get("uncertainty"))
    return False


def write_result(folder: Path, frame: Frame, prediction: Prediction, details: dict[str, Any]) -> dict[str, Any]:
    """Writes all of `FILES` or none. Returns what went into `result.json`, which includes `details`."""
    depth, camera = prediction["depth"].cpu().numpy(), camera_of(prediction)
    outdated = "uncertainty" not in prediction and _has_uncertainty(folder)
    with staged(folder) as scratch, ThreadPoolExecutor(1) as helper:
        depth_file, millimetre_file, cloud_file, preview_file, inputs_file, record_file = (
            scratch / name for name in FILES
        )
        points = helper.submit(write_points, cloud_file, frame.image, prediction)  # takes as long as all the rest
        np.save(depth_file, depth)
        write_png(millimetre_file, millimetres(depth))
        write_png(preview_file, preview(frame.image, frame.depth, depth))
        _write_inputs(inputs_file, frame)
        if "uncertainty" in prediction:
            np.save(scratch / UNCERTAINTY_FILE, prediction["uncertainty"].cpu().numpy())
        record = {
            "format_version": FORMAT_VERSION,
            **details,
            "units": _units(prediction),
            "axes": AXES,
            "width": depth.shape[1],
            "height": depth.shape[0],
            "intrinsics": {name: round(camera.flat[i], 3) for name, i in (("fx", 0), ("fy", 4), ("cx", 2), ("cy", 5))},
            **asdict(prediction.report),
            "uncertainty": "uncertainty" in prediction,
            "confidence_given": frame.confidence is not None,
            "metric_fit": dict(zip(("scale", "shift"), prediction["metric_fit"].tolist(), strict=True)),
            "points": points.result(),
        }
        record_file.write_text(json.dumps(record, indent=2) + "\n")
    if outdated:  # it would be taken for this depth's
        (folder / UNCERTAINTY_FILE).unlink(missing_ok=True)
    return record


def read_result(folder: Path) -> tuple[Frame, np.ndarray, np.ndarray | None]:
    """The frame, with its photo made smaller; the result's depth; and its uncertainty, if it has one."""
    depth_file, *_, inputs_file, record_file = (folder / name for name in FILES)
    with reading_json(record_file, "result") as record:
        refuse_newer(record["format_version"], FORMAT_VERSION)
        camera, source = pinhole(**record["intrinsics"]), record["intrinsics_source"]
    with reading(depth_file, "depth") as file:
        depth = np.load(file)
    uncertainty = None
    if record.get("uncertainty"):
        with reading(folder / UNCERTAINTY_FILE, "uncertainty") as file:
            uncertainty = np.load(file).reshape(depth.shape)
    with reading(inputs_file, "inputs") as file, np.load(file) as inputs:
        image, sensor, confidence = inputs["image"], inputs.get("depth"), inputs.get("confidence")
    frame = Frame(folder.name, image, sensor, confidence, rescale(camera, depth.shape, image.shape), source)
    return frame, depth, uncertainty
