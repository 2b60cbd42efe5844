"""A COLMAP sparse model, in binary and as text. Its poses are world to camera, with the quaternion's scalar first."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.exports.cameras import Pinhole
from promptmoge.exports.seeds import SeedCloud
from promptmoge.io.writers import table_text

_PINHOLE_MODEL = 1
_KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point", "<u8")])
_POINT_FIELDS = [("id", "<u8"), ("position", "<f8", 3), ("colour", "u1", 3), ("error", "<f8"), ("length", "<u8")]

Entries = Iterator[tuple[bytes, str]]


class PosedImage(NamedTuple):
    name: str
    camera: Pinhole
    pose: np.ndarray  # [4, 4] camera to world


def _line(*values: object) -> str:
    return " ".join(map(str, values)) + "\n"


def _cameras(cameras: list[Pinhole]) -> Entries:
    for number, camera in enumerate(cameras, 1):
        fields = (*camera.size[::-1], *camera.intrinsics.flat[[0, 4, 2, 5]])
        yield struct.pack("<IiQQ4d", number, _PINHOLE_MODEL, *fields), _line(number, "PINHOLE", *fields)


def _images(images: list[PosedImage], camera_ids: dict[int, int], cloud: SeedCloud) -> Entries:
    for number, (image, sightings) in enumerate(zip(images, cloud.sightings, strict=True), 1):
        to_camera, name = np.linalg.inv(image.pose), f"{image.name}.jpg"
        rotation = Rotation.from_matrix(to_camera[:3, :3]).as_quat(scalar_first=True)
        fields = (number, *rotation, *to_camera[:3, 3], camera_ids[id(image.camera)])
        keypoints = np.empty(len(sightings.seeds), _KEYPOINT)
        keypoints["pixel"], keypoints["point"] = sightings.pixels, sightings.seeds + 1
        binary = (
            struct.pack("<I7dI", *fields) + name.encode() + struct.pack("<xQ", len(keypoints)) + keypoints.tobytes()
        )
        listed = table_text("%.2f %.2f %d", np.column_stack([sightings.pixels, sightings.seeds + 1]))
        yield binary, _line(*fields, name) + _line(*listed.splitlines())


def _points(cloud: SeedCloud) -> Entries:
    """Points with tracks of one length are written together, as one array."""
    seeds = np.concatenate([sightings.seeds for sightings in cloud.sightings])
    counts = [len(sightings.seeds) for sightings in cloud.sightings]
    image_ids, keypoint_ids = np.repeat(np.arange(len(counts)) + 1, counts), np.concatenate([*map(np.arange, counts)])
    tracks = np.column_stack([image_ids, keypoint_ids])[np.argsort(seeds, kind="stable")]
    lengths = np.bincount(seeds)
    starts = np.cumsum(lengths) - lengths
    for length in np.unique(lengths).tolist():
        chosen = np.flatnonzero(lengths == length)
        rows = np.zeros(len(chosen), [*_POINT_FIELDS, ("track", "<u4", (2 * length,))])
        rows["id"], rows["length"] = chosen + 1, length
        rows["position"], rows["colour"] = cloud.points[chosen], cloud.colours[chosen]
        rows["track"] = tracks[starts[chosen, None] + np.arange(length)].reshape(len(chosen), -1)
        table = np.column_stack([rows[field] for field in ("id", "position", "colour", "track")])
        yield rows.tobytes(), table_text("%d %.5f %.5f %.5f %d %d %d 0" + " %d %d" * length, table)


def write_model(folder: Path, images: list[PosedImage], cloud: SeedCloud) -> None:
    cameras = {id(image.camera): image.camera for image in images}
    camera_ids = {key: number for number, key in enumerate(cameras, 1)}
    folder.mkdir(parents=True)
    for name, count, entries in (
        ("cameras", len(cameras), _cameras(list(cameras.values()))),
        ("images", len(images), _images(images, camera_ids, cloud)),
        ("points3D", len(cloud.points), _points(cloud)),
    ):
        with (folder / f"{name}.bin").open("wb") as binary, (folder / f"{name}.txt").open("wb") as text:
            binary.write(struct.pack("<Q", count))
            for packed, lines in entries:
                binary.write(packed)
                text.write(lines.encode())
