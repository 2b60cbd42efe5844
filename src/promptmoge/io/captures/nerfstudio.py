"""Folders whose `transforms.json` lists depth: nerfstudio's, and SplaTAM's recordings from NeRFCapture."""

import re
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from promptmoge.geometry.camera import pinhole, rescale
from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io import fields
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.findings import Findings
from promptmoge.io.maps import MILLIMETRE, read_depth
from promptmoge.io.photos import read_photo
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Z_UP, Capture, Record
from promptmoge.types.checks import LIDAR_APPS, as_pose
from promptmoge.types.exceptions import InputError, UnitError
from promptmoge.types.frame import Photo

_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_LENS_KEYS = ("k1", "k2", "p1", "p2", "k3")  # in OpenCV's order
_SPLATAM_UNIT = 10 / 65535  # its default range in metres, over 16 bits
Undistort = Callable[[np.ndarray], np.ndarray]


def recognise(folder: Folder) -> bool:
    return "transforms.json" in folder.files


def _undistort(camera: np.ndarray, size: tuple[int, int], lens: list[float], picture: np.ndarray) -> np.ndarray:
    if not any(lens):
        return picture
    camera = rescale(camera, size, picture.shape)
    camera[:2, 2] -= 0.5  # OpenCV's pixel centres lie at whole numbers
    x, y = cv2.initUndistortRectifyMap(camera, np.array(lens), np.eye(3), camera, picture.shape[1::-1], cv2.CV_32FC1)
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR if picture.ndim == 3 else cv2.INTER_NEAREST)


def _depth(file: File, unit: float | None, integer_unit: float, undistort: Undistort) -> np.ndarray:
    """nerfstudio takes floats as millimetres too, but many folders hold them in metres. Only one is plausible."""
    try:
        return undistort(read_depth(file, unit, integer_unit))
    except UnitError as error:
        if unit is not None or error.median < 1:
            raise
        return undistort(read_depth(file, integer_unit))


def _photo(file: File, undistort: Undistort) -> Photo:
    image, orientation, _ = read_photo(file)
    return Photo(undistort(orientation.inverse().map(image)))


def _depth_path(entry: fields.Entries) -> str | None:
    key = next((key for key in ("depth_file_path", "depth_path") if entry.get(key)), None)
    return key and fields.text(entry, key)


def _integer_unit(scene: fields.Entries, entries: list[fields.Entries]) -> tuple[float, bool]:
    """Metres per stored integer, and whether the file or its format states that."""
    if not any(map(_depth_path, entries)):
        raise InputError(f"lists no depth; {LIDAR_APPS}")
    stated = fields.optional_number(scene, "integer_depth_scale")
    if stated is not None and 0 < stated < 1:
        return stated, True
    if any("depth_file_path" in entry for entry in entries):
        return MILLIMETRE, True
    # The app's own zip has this key, and keeps pictures of the depth beside its photos.
    if "depth_integer_scale" in scene or any(".depth" in (_depth_path(entry) or "") for entry in entries):
        raise InputError(f"NeRFCapture's saved depth is not metric; {LIDAR_APPS}")
    return _SPLATAM_UNIT, False


def _record(folder: Folder, entry: fields.Entries, name: str, unit: float | None, integer_unit: float) -> Record | None:
    photo_paths = (fields.text(entry, "file_path") + suffix for suffix in ("", ".png", ".jpg"))
    photo, depth_path = next(filter(None, map(folder.find, photo_paths)), None), _depth_path(entry)
    depth = folder.find(depth_path) if depth_path else None
    if depth is None or photo is None:
        return None
    if entry.get("camera_model", "OPENCV") not in _PINHOLE_MODELS:
        raise InputError(f"the camera model {entry['camera_model']} is not supported; undistort the photos first")
    camera = pinhole(*(fields.number(entry, key) for key in ("fl_x", "fl_y", "cx", "cy")))
    size, lens = fields.size(entry, "h", "w"), [fields.optional_number(entry, key) or 0.0 for key in _LENS_KEYS]
    undistort = partial(_undistort, camera, size, lens)
    pose = as_pose(fields.numbers(entry, "transform_matrix", -1, 4)[:3])
    lens_file = folder.file("transforms.json") if any(lens) else None  # which then shapes the pictures too
    return Record(
        name,
        partial(_photo, photo, undistort),
        partial(_depth, depth, unit, integer_unit, undistort),
        intrinsics=camera,
        intrinsics_size=size,
        timestamp=fields.optional_number(entry, "timestamp"),
        pose=None if pose is None else pose @ FLIP_YZ,
        sources=streams.present(photo, depth, lens_file),
    )


def read(folder: Folder, depth_unit: float | None = None) -> Capture:
    with reading_json(folder.files["transforms.json"], "camera list") as scene:
        entries: list[fields.Entries] = [{**scene, **frame} for frame in fields.sections(scene, "frames")]
        entries.sort(key=lambda entry: streams.natural(fields.text(entry, "file_path")))
        integer_unit, unit_stated = _integer_unit(scene, entries)
        paths = [re.sub(streams.PHOTOS + "$", "", fields.text(entry, "file_path"), flags=re.I) for entry in entries]
        records = {
            name: _record(folder, entry, name, depth_unit, integer_unit)
            for name, entry in zip(streams.unique_names(paths), entries, strict=True)
        }
        # The format asks for +Z up, but only a folder that says it needs no turning can be relied on for it.
        upright = scene.get("orientation_override") == "none"

    findings, unit_known = Findings(), unit_stated or depth_unit is not None
    findings.skip((name for name, record in records.items() if record is None), "no photo or no depth")
    if not unit_known:
        findings.assumptions.append("depth is at SplaTAM's 6553.5 to the metre (if not, give --depth-unit)")
    return findings.capture(
        "nerfstudio" if any("depth_file_path" in entry for entry in entries) else "SplaTAM",
        [record for record in records.values() if record],
        sensor="unknown",
        up=Z_UP if upright else None,
        levelled=upright,
        depth_unit_known=unit_known,
        poses_from_device=False,
    )
