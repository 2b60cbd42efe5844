"""Polycam's raw data: `keyframes/`, with a photo, a camera, depth and confidence for each microsecond stamp."""

import numpy as np

from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io import fields
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.camera_files import Camera
from promptmoge.io.captures.findings import Findings
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Y_UP, Capture
from promptmoge.types.checks import as_pose

_CAMERAS = r"\.json"


def _stream(folder: Folder, name: str, suffix: str) -> dict[int, File]:
    return streams.numbered(folder.folder(name), r"(\d+)" + suffix)


def recognise(folder: Folder) -> bool:
    return "images" in folder.folders and streams.holds_key(_stream(folder, "cameras", _CAMERAS).values(), "t_00")


def _camera(file: File) -> Camera:
    with reading_json(file, "camera") as camera:
        intrinsics = pinhole(*(fields.number(camera, name) for name in ("fx", "fy", "cx", "cy")))
        pose = as_pose(np.array([fields.number(camera, f"t_{row}{column}") for row in "012" for column in "0123"]))
        return Camera(intrinsics, fields.size(camera, "height", "width"), None if pose is None else pose @ FLIP_YZ)


def read(folder: Folder) -> Capture:
    findings = Findings()
    cameras = findings.read_each(_stream(folder, "cameras", _CAMERAS), _camera, str)
    photos = _stream(folder, "images", streams.PHOTOS)
    depths, confidences = _stream(folder, "depth", streams.MAPS), _stream(folder, "confidence", streams.MAPS)
    stamps = sorted(cameras.keys() & depths.keys())
    findings.skip(map(str, sorted(photos.keys() - set(stamps))), "no depth or no camera")

    # The corrected poses and intrinsics were fitted to the undistorted photos, so the three are used together or not
    # at all. There is no corrected depth, so the one depth serves both.
    corrected_cameras = findings.read_each(_stream(folder, "corrected_cameras", _CAMERAS), _camera)
    corrected_photos = _stream(folder, "corrected_images", streams.PHOTOS)
    corrected = {stamp for stamp in corrected_cameras if stamp in corrected_photos or stamp not in photos}
    if streams.one_pose_set(corrected, stamps, "corrected_cameras with their corrected_images", findings.notes):
        cameras, photos = corrected_cameras, corrected_photos

    records = [
        streams.record_of_files(
            str(stamp),
            photos.get(stamp),
            depths[stamp],
            confidences.get(stamp),
            intrinsics=cameras[stamp].intrinsics,
            intrinsics_size=cameras[stamp].size,
            timestamp=stamp / 1e6,
            pose=cameras[stamp].pose,
        )
        for stamp in stamps
    ]
    return findings.capture("Polycam", records, up=Y_UP)
