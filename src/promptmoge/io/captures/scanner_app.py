"""3D Scanner App's "All Data": one flat folder of numbered cameras, photos, depth and confidence."""

from typing import NamedTuple

import numpy as np

from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io import fields
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.findings import Findings
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Y_UP, Capture
from promptmoge.types.checks import as_pose
from promptmoge.types.exceptions import InputError

_CAMERAS = r"frame_(\d+)\.json"
_POSE = "cameraPoseARFrame"


class _Camera(NamedTuple):
    intrinsics: np.ndarray
    time: float | None
    pose: np.ndarray | None


def recognise(folder: Folder) -> bool:
    return streams.holds_key(streams.numbered(folder, _CAMERAS).values(), _POSE)


def _name(number: int) -> str:
    return f"frame_{number:05}"


def _camera(file: File) -> _Camera:
    """Only these fields are read: the file may also hold a GPS position."""
    with reading_json(file, "camera") as camera:
        pose = as_pose(fields.numbers(camera, _POSE, 4, 4))
        intrinsics, time = fields.numbers(camera, "intrinsics", 3, 3), fields.optional_number(camera, "time")
        return _Camera(intrinsics, time, None if pose is None else pose @ FLIP_YZ)


def read(folder: Folder) -> Capture:
    findings = Findings()
    photos = streams.numbered(folder, r"frame_(\d+)" + streams.PHOTOS)
    confidences = streams.numbered(folder, r"conf_(\d+)" + streams.MAPS)
    depths = streams.numbered(folder, r"frame_(\d+)\.exr") | streams.numbered(folder, r"depth_(\d+)" + streams.MAPS)
    if not depths:
        raise InputError(
            f"{folder}: 3D Scanner App saved no depth; scan in its low-resolution LiDAR mode and export All Data"
        )
    raw = findings.read_each(streams.numbered(folder, _CAMERAS), _camera, _name)
    optimised = findings.read_each(streams.numbered(folder.folder("optimized_poses"), _CAMERAS), _camera)
    numbers = sorted(raw.keys() & depths.keys())
    use_optimised = optimised and streams.one_pose_set(optimised, numbers, "optimized_poses", findings.notes)
    posed = optimised if use_optimised else raw
    records = [
        streams.record_of_files(
            _name(number),
            photos.get(number),
            depths[number],
            confidences.get(number),
            intrinsics=raw[number].intrinsics,
            timestamp=raw[number].time,
            pose=posed[number].pose,
        )
        for number in numbers
    ]
    findings.skip(map(_name, sorted(photos.keys() - set(numbers))), "no depth or no camera")
    return findings.capture("3D Scanner App", records, up=Y_UP)
