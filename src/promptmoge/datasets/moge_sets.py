"""MoGe's evaluation sets: a folder for each sample, with log-coded depth and normalised intrinsics."""

from functools import partial
from pathlib import PurePath

import cv2
import numpy as np

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.geometry.camera import rescale
from promptmoge.io import fields
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.photos import read_photo
from promptmoge.io.reading import open_picture, reading, reading_json
from promptmoge.types.checks import check_aspect, check_intrinsics
from promptmoge.types.exceptions import InputError

# The (height, width) at which MoGe's protocol scores each set.
_SIZES = {
    "nyuv2": (480, 640),
    "ibims-1": (480, 640),
    "diode": (768, 1024),
    "eth3d": (1365, 2048),
    "hammer": (832, 1664),
    "kitti": (375, 750),
    "ddad": (700, 1400),
    "gso": (512, 512),
    "sintel": (436, 872),
    "spring": (1080, 1920),
}
_UNITLESS = ("gso", "sintel", "spring")
_ASSUMED_MEDIAN = 2.0  # metres, as in a room
_UNKNOWN_CODE, _INFINITE_CODE = 0, 65535  # those between run from `near` to `far` in equal steps of log depth
_MAX_RANGE = 1000  # times the first percentile; the protocol drops what lies farther


def _depth(file: File, size: tuple[int, ...]) -> np.ndarray:
    with reading(file, "log-coded depth") as data:
        picture = open_picture(data, "depth")
        codes = np.asarray(picture, np.float64)
        check_aspect(codes.shape, size)
        near, far = (float(picture.info[name]) for name in ("near", "far"))
        share = (codes - 1) / (_INFINITE_CODE - 2)
        depth = near * (far / near) ** share * float(picture.info.get("unit", 1))
        known = (codes > _UNKNOWN_CODE) & (codes < _INFINITE_CODE)
        if not known.any():
            raise InputError("the depth has no usable readings")
        known &= depth <= _MAX_RANGE * np.quantile(depth[known], 0.01)
        return np.where(known, depth, 0).astype(np.float32)


def _load(folder: Folder, name: str) -> Sample:
    image = read_photo(folder.files["image.jpg"]).image
    truth, size = _depth(folder.files["depth.png"], image.shape), image.shape[:2]
    with reading_json(folder.files["meta.json"], "metadata") as meta:
        camera = check_intrinsics(rescale(fields.numbers(meta, "intrinsics", 3, 3), (1, 1), size), size)
    if name in _UNITLESS:
        truth *= _ASSUMED_MEDIAN / np.median(truth[truth > 0])
    if (wanted := _SIZES.get(name, size)) == size:
        return Sample(image, truth, camera)
    # The largest central window of the wanted shape.
    height, width = (round(side * min(np.divide(size, wanted))) for side in wanted)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    window = np.s_[top : top + height, left : left + width]
    camera[:2, 2] -= (left, top)
    return Sample(
        cv2.resize(image[window], wanted[::-1], interpolation=cv2.INTER_AREA),
        cv2.resize(truth[window], wanted[::-1], interpolation=cv2.INTER_NEAREST_EXACT),
        rescale(camera, (height, width), wanted),
    )


def set_name(folder: Folder) -> str | None:
    return next((part for part in reversed(folder.path.parts) if part.lower() in _SIZES), None)


def read(folders: list[Folder], name: str) -> DataSet:
    entries = []
    for folder in folders:
        sample = str(folder.path).rpartition(name)[2].strip("/\\") or name
        scene = PurePath(sample).parent  # sets such as ETH3D and DIODE keep a folder for each
        room = str(scene) if scene.name else sample
        entries.append(Entry(sample, room, sample, partial(_load, folder, name.lower())))
    unitless = name.lower() in _UNITLESS
    notes = [f"has no unit, so each frame's median is set to {_ASSUMED_MEDIAN} m"] if unitless else []
    return DataSet(name, entries, notes=notes)
