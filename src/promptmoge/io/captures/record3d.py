"""Record3D: `.r3d` files, zipped or not, and the EXR + JPG export."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import FLIP_YZ
from promptmoge.io import fields
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.findings import Findings
from promptmoge.io.captures.streams import PHOTOS, numbered, record_of_files
from promptmoge.io.captures.text import quaternion_pose
from promptmoge.io.maps import read_depth
from promptmoge.io.reading import read_all, reading, reading_json
from promptmoge.types import checks
from promptmoge.types.capture import Y_UP, Capture

_MAX_PACKED_BYTES = 2**24  # a map is about 1 MiB at most
_FRONT_CAMERA, _FRONT_GRID = 0, [480, 640]  # its cameraType, and its depth's sides
_UNTURNED = 0.02  # about 1°


def recognise(folder: Folder) -> bool:
    packed = "rgbd" in folder.folders and folder.file("metadata", "metadata.json")
    return bool(packed or ("metadata.json" in folder.files and numbered(folder.folder("depth"), r"(\d+)\.exr")))


def _unpack(file: File, what: str, dtype: str) -> np.ndarray:
    with needs_extra("captures"):
        import lzfse
    with reading(file, what) as packed:
        try:
            return np.frombuffer(lzfse.decompress(read_all(packed, _MAX_PACKED_BYTES)), dtype)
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


def _listed(meta: fields.Entries, key: str, columns: int) -> np.ndarray:
    """[frames, columns]; older versions lack some of these lists."""
    return fields.numbers(meta, key, -1, columns) if meta.get(key) else np.empty((0, columns))


def _poses(meta: fields.Entries) -> list[np.ndarray | None]:
    rows = _listed(meta, "poses", 7)  # qx qy qz qw x y z, in OpenGL's camera axes
    if len(rows) > 1 and (rows == rows[0]).all():  # the front camera is not tracked
        return []
    poses = (quaternion_pose(row[4:], row[:4]) for row in rows)
    return [None if pose is None else pose @ FLIP_YZ for pose in poses]


def _time(number: int, times: np.ndarray, rate: float | None) -> float | None:
    if number < len(times):
        return float(times[number])
    return number / rate if rate else None


def _name(number: int) -> str:
    return f"{number:06}"


def read(folder: Folder) -> Capture:
    metadata = folder.file("metadata", "metadata.json")
    assert metadata is not None
    with reading_json(metadata, "metadata") as meta:
        size = fields.size(meta, "h", "w")
        shape = fields.size(meta, "dh", "dw") if "dh" in meta else size
        first_camera = fields.numbers(meta, "K", 3, 3).T  # stored column by column
        cameras, poses = _listed(meta, "perFrameIntrinsicCoeffs", 4), _poses(meta)
        times, rate = _listed(meta, "frameTimestamps", 1).ravel(), fields.optional_number(meta, "fps")
        is_front_camera = meta.get("cameraType") == _FRONT_CAMERA or sorted(shape) == _FRONT_GRID

    photos = numbered(folder.folder("rgbd", "rgb"), r"(\d+)" + PHOTOS)
    depths = numbered(folder.folder("rgbd", "depth"), r"(\d+)\.(?:depth|exr)")
    confidences = numbered(folder.folder("rgbd"), r"(\d+)\.conf")
    records = []
    for number, depth in sorted(depths.items()):
        confidence = confidences.get(number)
        record = record_of_files(
            _name(number),
            photos.get(number),
            depth,
            confidence,
            read=partial(_depth, photo_size=shape) if "rgbd" in folder.folders else read_depth,
            intrinsics=pinhole(*cameras[number]) if number < len(cameras) else first_camera,
            intrinsics_size=size,
            timestamp=_time(number, times, rate),
            pose=poses[number] if number < len(poses) else None,
        )
        records.append(replace(record, confidence=partial(_confidence, confidence)) if confidence else record)

    # A recording that starts at the identity is relative to its first frame, however that was tilted.
    first = poses[0] if poses else None
    relative = first is not None and np.allclose(first[:3, :3], FLIP_YZ[:3, :3], atol=_UNTURNED)
    findings = Findings()
    findings.skip(map(_name, sorted(photos.keys() - depths.keys())), "no depth")
    return findings.capture(
        "Record3D",
        records,
        sensor="TrueDepth front camera" if is_front_camera else "ARKit LiDAR",
        up=None if relative else Y_UP,
        levelled=False,
        no_poses="the front camera is not tracked" if is_front_camera else "",
    )
