"""The folder that `promptmoge infer` and `promptmoge demo` write for one frame."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from promptmoge import migrations
from promptmoge.geometry.camera import pinhole, rescale
from promptmoge.geometry.surfaces import on_surface
from promptmoge.io import fields
from promptmoge.io.preview import preview
from promptmoge.io.reading import reading, reading_json
from promptmoge.io.writers import millimetres, write_cloud, write_png
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction

FILES = ("depth.npy", "depth_mm.png", "points.ply", "preview.png", "inputs.npz", "result.json")
_DEPTH_FILE, _MILLIMETRE_FILE, _CLOUD_FILE, _PREVIEW_FILE, _INPUTS_FILE, RECORD_FILE = FILES
UNCERTAINTY_FILE = "uncertainty.npy"  # also written, if the prediction has one
OUTPUTS = ("depth", "points", "intrinsics", "metric_fit", "uncertainty")  # of `infer`, that the files are made from
AXES = "camera axes: x right, y down, z forward"
_VIEWED_SIDE = 1280  # the photo is kept only for the viewer, so no larger than this
_CAMERA_ENTRIES = {"fx": (0, 0), "fy": (1, 1), "cx": (0, 2), "cy": (1, 2)}


def camera_of(prediction: Prediction) -> np.ndarray:
    """The intrinsics that the points were made with, in pixels."""
    return rescale(prediction["intrinsics"].cpu().numpy(), (1, 1), prediction["depth"].shape)


def _units(prediction: Prediction) -> str:
    return "metres" if prediction.report.measured else "scale guessed from the photo, not measured"


def write_points(path: Path, image: np.ndarray, prediction: Prediction, keep_doubtful: bool = False) -> int:
    """The cloud without its flying pixels, and without what no reading supports. Returns the number of points."""
    intrinsics = torch.from_numpy(camera_of(prediction)).float()
    keep = on_surface(prediction["depth"].cpu()[None], intrinsics[None])[0]
    if not keep_doubtful:
        keep &= prediction.support()
    write_cloud(path, prediction["points"].cpu().numpy(), image, keep.numpy(), f"{_units(prediction)}; {AXES}")
    return int(keep.count_nonzero())


def _write_inputs(path: Path, frame: Frame) -> None:
    shrink = min(1, _VIEWED_SIDE / max(frame.image.shape))
    size = [max(1, round(shrink * side)) for side in frame.image.shape[1::-1]]
    maps = {
        "image": cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA),
        "depth": frame.depth,
        "confidence": frame.confidence,
    }
    np.savez(path, allow_pickle=False, **{name: value for name, value in maps.items() if value is not None})


def _sensor_entries(prediction: Prediction) -> dict[str, Any]:
    if prediction.sensor is None:
        return {}
    depth, support = prediction.sensor.depth, prediction.support()
    readings = depth[depth > 0]
    return {
        "sensor_grid": depth.shape[::-1],
        "sensor_range": [round(float(end), 4) for end in (readings.min(), readings.max())],
        "supported": int(support.count_nonzero()) / support.numel(),
    }


def _record(frame: Frame, prediction: Prediction) -> dict[str, Any]:
    height, width = prediction.size
    camera = camera_of(prediction)
    scale, shift = prediction["metric_fit"].tolist()
    return {
        "units": _units(prediction),
        "axes": AXES,
        "width": width,
        "height": height,
        "intrinsics": {name: round(camera[place], 3) for name, place in _CAMERA_ENTRIES.items()},
        "assumptions": frame.assumptions,
        **asdict(prediction.report),
        **_sensor_entries(prediction),
        "uncertainty": "uncertainty" in prediction,
        "confidence_given": frame.confidence is not None,
        "metric_fit": {"scale": scale, "shift": shift},
    }


def write_result(
    folder: Path, frame: Frame, prediction: Prediction, details: dict[str, Any], keep_doubtful: bool = False
) -> dict[str, Any]:
    """Writes `FILES` into a staging folder. Returns what went into the record, which includes `details`."""
    depth = prediction["depth"].cpu().numpy()
    with ThreadPoolExecutor(1) as helper:  # the cloud takes as long as all the rest
        points = helper.submit(write_points, folder / _CLOUD_FILE, frame.image, prediction, keep_doubtful)
        np.save(folder / _DEPTH_FILE, depth)
        write_png(folder / _MILLIMETRE_FILE, millimetres(depth))
        write_png(folder / _PREVIEW_FILE, preview(frame.image, frame.depth, depth))
        _write_inputs(folder / _INPUTS_FILE, frame)
        if "uncertainty" in prediction:
            np.save(folder / UNCERTAINTY_FILE, prediction["uncertainty"].cpu().numpy())
        cloud = {"keep_doubtful": keep_doubtful, "points": points.result()}
    record = migrations.RESULT.stamp(details | _record(frame, prediction) | cloud)
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=2) + "\n", "utf-8")
    return record


def read_result(folder: Path) -> tuple[Frame, np.ndarray, np.ndarray | None]:
    """The frame, with its photo made smaller; the result's depth; and its uncertainty, if it has one."""
    with reading_json(folder / RECORD_FILE, "result") as stored:
        record = migrations.RESULT.upgrade(stored)
        entries = fields.section(record, "intrinsics")
        camera = pinhole(*(fields.number(entries, name) for name in _CAMERA_ENTRIES))
        source = fields.text(record, "intrinsics_source")
    with reading(folder / _DEPTH_FILE, "depth") as file:
        depth = np.load(file)
    uncertainty = None
    if record.get("uncertainty"):
        with reading(folder / UNCERTAINTY_FILE, "uncertainty") as file:
            uncertainty = np.load(file).reshape(depth.shape)
    with reading(folder / _INPUTS_FILE, "inputs") as file, np.load(file) as inputs:
        image, sensor, confidence = inputs["image"], inputs.get("depth"), inputs.get("confidence")
    frame = Frame(folder.name, image, sensor, confidence, rescale(camera, depth.shape, image.shape), source)
    return frame, depth, uncertainty
