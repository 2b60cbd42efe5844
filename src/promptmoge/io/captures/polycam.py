"""Polycam's raw data: `keyframes/`, with a photo, a camera, depth and confidence for each microsecond stamp."""

from functools import partial

import numpy as np

from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.maps import read_depth
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Y_UP, Capture, Record
from promptmoge.types.checks import check_pose


def recognise(folder: Folder) -> bool:
    return "images" in folder.folders and bool(streams.numbered(folder.folder("cameras"), r"(\d+)\.json"))


def _camera(file: File) -> tuple[np.ndarray, tuple[int, int], np.ndarray]:
    with reading_json(file, "camera") as camera:
        pose = check_pose([[camera[f"t_{i}{j}"] for j in range(4)] for i in range(3)] + [[0, 0, 0, 1]])
        size = (int(camera["height"]), int(camera["width"]))
        return pinhole(*(camera[name] for name in ("fx", "fy", "cx", "cy"))), size, pose @ FLIP_YZ


def read(folder: Folder) -> Capture:
    notes: list[str] = []
    raw, corrected = (
        streams.read_each(streams.numbered(folder.folder(name), r"(\d+)\.json"), _camera, notes)
        for name in ("cameras", "corrected_cameras")
    )
    # Depth belongs with the original photo and its intrinsics, not with the undistorted one.
    photos = streams.numbered(folder.folder("images"), r"(\d+)" + streams.PHOTOS)
    depths, confidences = (streams.numbered(folder.folder(n), r"(\d+)" + streams.MAPS) for n in ("depth", "confidence"))
    stamps = sorted(raw.keys() & depths.keys())
    posed = corrected if streams.one_pose_set(corrected, stamps, "corrected_cameras", notes) else raw
    records = [
        Record(
            name=str(stamp),
            photo=streams.photo_loader(photos.get(stamp)),
            depth=partial(read_depth, depths[stamp]),
            confidence=streams.confidence_loader(confidences.get(stamp)),
            intrinsics=raw[stamp][0],
            intrinsics_size=raw[stamp][1],
            timestamp=stamp / 1e6,
            pose=posed[stamp][2],
        )
        for stamp in stamps
    ]
    notes += streams.skipped(len(photos.keys() - set(stamps)), "with no depth or no camera")
    return Capture("Polycam", records, up=Y_UP, notes=notes)
