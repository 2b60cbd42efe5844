"""3D Scanner App's "All Data": one flat folder of numbered cameras, photos, depth and confidence."""

from functools import partial

import numpy as np

from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.maps import read_depth
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Y_UP, Capture, Record
from promptmoge.types.checks import check_pose
from promptmoge.types.exceptions import InputError

_CAMERAS = r"frame_(\d+)\.json"


def recognise(folder: Folder) -> bool:
    return bool(streams.numbered(folder, _CAMERAS))


def _camera(file: File) -> tuple[np.ndarray, float | None, np.ndarray]:
    """Only these fields are read: the file may also hold a GPS position."""
    with reading_json(file, "camera") as camera:
        time = float(camera["time"]) if "time" in camera else None
        return (
            np.array(camera["intrinsics"], float).reshape(3, 3),
            time,
            check_pose(camera["cameraPoseARFrame"]) @ FLIP_YZ,
        )


def read(folder: Folder) -> Capture:
    notes: list[str] = []
    photos = streams.numbered(folder, r"frame_(\d+)" + streams.PHOTOS)
    depths, confidences = (streams.numbered(folder, name + r"_(\d+)" + streams.MAPS) for name in ("depth", "conf"))
    if not depths:
        raise InputError(
            f"{folder}: 3D Scanner App saved no depth; scan in its low-resolution LiDAR mode and export All Data"
        )
    raw, optimised = (
        streams.read_each(streams.numbered(source, _CAMERAS), _camera, notes)
        for source in (folder, folder.folder("optimized_poses"))
    )
    numbers = sorted(raw.keys() & depths.keys())
    posed = optimised if optimised and streams.one_pose_set(optimised, numbers, "optimized_poses", notes) else raw
    records = [
        Record(
            name=f"frame_{number:05}",
            photo=streams.photo_loader(photos.get(number)),
            depth=partial(read_depth, depths[number]),
            confidence=streams.confidence_loader(confidences.get(number)),
            intrinsics=raw[number][0],
            timestamp=raw[number][1],
            pose=posed[number][2],
        )
        for number in numbers
    ]
    notes += streams.skipped(len(photos.keys() - set(numbers)), "with no depth or no camera")
    return Capture("3D Scanner App", records, up=Y_UP, notes=notes)
