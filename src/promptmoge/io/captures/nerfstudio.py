"""nerfstudio folders whose `transforms.json` lists depth."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np

from promptmoge.geometry.camera import pinhole, rescale
from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.maps import read_depth
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Z_UP, Capture, Record
from promptmoge.types.checks import LIDAR_APPS, check_pose
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Photo

_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
Undistort = Callable[[np.ndarray], np.ndarray]


def recognise(folder: Folder) -> bool:
    return "transforms.json" in folder.files


def _undistort(camera: np.ndarray, size: tuple[int, int], lens: list[float], picture: np.ndarray) -> np.ndarray:
    if not any(lens):
        return picture
    camera = rescale(camera, size, picture.shape) - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
    x, y = cv2.initUndistortRectifyMap(camera, np.array(lens), np.eye(3), camera, picture.shape[1::-1], cv2.CV_32FC1)
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR if picture.ndim == 3 else cv2.INTER_NEAREST)


def _depth(file: File, undistort: Undistort) -> np.ndarray:
    """nerfstudio takes floats as millimetres too, but many folders hold them in metres. Only one is plausible."""
    try:
        return undistort(read_depth(file))
    except InputError as error:
        if "divide millimetres" not in str(error):
            raise
        return undistort(read_depth(file, 0.001))


def _photo(load: Callable[[], Photo], undistort: Undistort) -> Photo:
    image, orientation, _ = load()
    return Photo(undistort(orientation.inverse().map(image)))


def _record(folder: Folder, entry: dict[str, Any], name: str) -> Record | None:
    photo = next(filter(None, (folder.find(entry["file_path"] + suffix) for suffix in ("", ".png", ".jpg"))), None)
    depth, load = folder.find(entry.get("depth_file_path") or "?"), streams.photo_loader(photo)
    if depth is None or load is None:
        return None
    if entry.get("camera_model", "OPENCV") not in _PINHOLE_MODELS:
        raise InputError(f"the camera model {entry['camera_model']} is not supported; undistort the photos first")
    camera = pinhole(*(entry[key] for key in ("fl_x", "fl_y", "cx", "cy")))
    size, lens = (int(entry["h"]), int(entry["w"])), [float(entry.get(k, 0)) for k in ("k1", "k2", "p1", "p2", "k3")]
    undistort = partial(_undistort, camera, size, lens)
    pose = check_pose([*entry["transform_matrix"][:3], (0, 0, 0, 1)]) @ FLIP_YZ
    photo_loader, depth_loader = partial(_photo, load, undistort), partial(_depth, depth, undistort)
    time = float(entry["timestamp"]) if "timestamp" in entry else None
    return Record(name, photo_loader, depth_loader, None, camera, size, time, pose)


def read(folder: Folder) -> Capture:
    with reading_json(folder.files["transforms.json"], "camera list") as scene:
        entries = sorted((scene | frame for frame in scene["frames"]), key=lambda e: streams.natural(e["file_path"]))
        if not any("depth_file_path" in entry for entry in entries):
            cause = (
                "NeRFCapture's saved depth is not metric"
                if any("depth_path" in e for e in entries)
                else "lists no depth"
            )
            raise InputError(f"{cause}; {LIDAR_APPS}")
        paths = [re.sub(streams.PHOTOS + "$", "", entry["file_path"], flags=re.I) for entry in entries]
        names = streams.unique_names(paths)
        records = list(filter(None, map(partial(_record, folder), entries, names)))
        # The format asks for +Z up, but only a folder that says it needs no turning can be relied on for it.
        upright = scene.get("orientation_override") == "none"
    notes = streams.skipped(len(entries) - len(records), "whose photo or depth is missing")
    return Capture("nerfstudio", records, "unknown", up=Z_UP if upright else None, levelled=upright, notes=notes)
