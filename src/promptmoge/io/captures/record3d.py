"""Record3D: `.r3d` files, zipped or not, and the EXR + JPG export."""

import math
from functools import partial

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.streams import PHOTOS, numbered, photo_loader, skipped
from promptmoge.io.captures.text import quaternion_pose
from promptmoge.io.maps import read_depth
from promptmoge.io.reading import read_all, reading, reading_json
from promptmoge.types import checks
from promptmoge.types.capture import Y_UP, Capture, Record
from promptmoge.types.exceptions import InputError

_MOST_PACKED_BYTES = 2**24


def recognise(folder: Folder) -> bool:
    packed = "rgbd" in folder.folders and folder.file("metadata", "metadata.json")
    return bool(packed or ("metadata.json" in folder.files and numbered(folder.folder("depth"), r"(\d+)\.exr")))


def _unpack(file: File, what: str, dtype: str) -> np.ndarray:
    with needs_extra("captures"):
        import lzfse
    with reading(file, what) as packed:
        try:
            return np.frombuffer(lzfse.decompress(read_all(packed, _MOST_PACKED_BYTES)), dtype)
        except lzfse.error as error:
            raise ValueError("not whole LZFSE") from error


def _depth(file: File, photo_size: tuple[int, int]) -> np.ndarray:
    values = _unpack(file, "depth", "<f4")
    with reading(file, "depth"):
        # Portrait and landscape maps are equally long, so only the photo can tell them apart.
        rows = round(math.sqrt(len(values) * photo_size[0] / photo_size[1]))
        return checks.check_depth(values.reshape(rows, -1))


def _confidence(file: File, grid: tuple[int, ...]) -> np.ndarray:
    values = _unpack(file, "confidence", "u1")
    with reading(file, "confidence"):
        return checks.check_confidence(values.reshape(grid), grid)


def read(folder: Folder) -> Capture:
    metadata, packed = folder.file("metadata", "metadata.json"), "rgbd" in folder.folders
    assert metadata is not None
    photos = numbered(folder.folder("rgbd", "rgb"), r"(\d+)" + PHOTOS)
    depths = numbered(folder.folder("rgbd", "depth"), r"(\d+)\.(?:depth|exr)")
    confidences = numbered(folder.folder("rgbd"), r"(\d+)\.conf")
    with reading_json(metadata, "metadata") as meta:
        size, first_camera = (int(meta["h"]), int(meta["w"])), np.array(meta["K"], float).reshape(3, 3).T
        shape = (int(meta["dh"]), int(meta["dw"])) if "dh" in meta else size
        if min(*size, *shape) < 1:
            raise InputError("a width or height is not positive")
        cameras, times = meta.get("perFrameIntrinsicCoeffs") or [], meta.get("frameTimestamps") or []
        rate, is_face_id = float(meta.get("fps") or 0), meta.get("cameraType") == 0 or sorted(shape) == [480, 640]
        rows = np.array(meta.get("poses") or [], float).reshape(-1, 7)
        if len(rows) > 1 and (rows == rows[0]).all():  # the front camera is not tracked
            rows = rows[:0]
        poses = [None if (pose := quaternion_pose(row[4:], row[:4])) is None else pose @ FLIP_YZ for row in rows]
        records = [
            Record(
                name=f"{number:06}",
                photo=photo_loader(photos.get(number)),
                depth=partial(_depth, file, shape) if packed else partial(read_depth, file),
                confidence=partial(_confidence, confidences[number]) if number in confidences else None,
                intrinsics=pinhole(*cameras[number]) if number < len(cameras) else first_camera,
                intrinsics_size=size,
                timestamp=float(times[number]) if number < len(times) else number / rate if rate else None,
                pose=poses[number] if number < len(poses) else None,
            )
            for number, file in sorted(depths.items())
        ]
    # A recording that starts at the identity is relative to its first frame, however that was tilted.
    relative = bool(poses) and poses[0] is not None and np.allclose(poses[0][:3, :3], FLIP_YZ[:3, :3], atol=0.02)
    sensor = "TrueDepth front camera" if is_face_id else "ARKit LiDAR"
    notes = skipped(len(photos.keys() - depths.keys()), "with no depth")
    return Capture("Record3D", records, sensor, up=None if relative else Y_UP, levelled=False, notes=notes)
