"""MoGe's evaluation sets: a folder for each sample, with log-coded depth and normalised intrinsics."""

from functools import partial

import cv2
import numpy as np

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.geometry.camera import rescale
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.photos import read_photo
from promptmoge.io.reading import open_picture, reading, reading_json
from promptmoge.types.checks import check_aspect, check_intrinsics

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
_UNITLESS, _ASSUMED_MEDIAN = ("gso", "sintel", "spring"), 2.0


def _depth(file: File, size: tuple[int, ...]) -> np.ndarray:
    with reading(file, "log-coded depth") as data:
        picture = open_picture(data, "depth")
        codes = np.asarray(picture, np.float64)
        check_aspect(codes.shape, size)
        near, far = (float(picture.info[name]) for name in ("near", "far"))
        depth = near * (far / near) ** ((codes - 1) / 65533) * float(picture.info.get("unit", 1))
        known = (codes > 0) & (codes < 65535)
        return np.where(known & (depth <= 1000 * np.quantile(depth[known], 0.01)), depth, 0).astype(np.float32)


def _load(folder: Folder, name: str) -> Sample:
    image = read_photo(folder.files["image.jpg"]).image
    truth, size = _depth(folder.files["depth.png"], image.shape), image.shape[:2]
    with reading_json(folder.files["meta.json"], "metadata") as meta:
        camera = check_intrinsics(rescale(np.array(meta["intrinsics"], float), (1, 1), size), size)
    if name in _UNITLESS:
        truth *= _ASSUMED_MEDIAN / np.median(truth[truth > 0])
    if (wanted := _SIZES.get(name, size)) == size:
        return Sample(image, truth, camera)
    height, width = (round(side * min(np.divide(size, wanted))) for side in wanted)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    window, camera = np.s_[top : top + height, left : left + width], camera - [[0, 0, left], [0, 0, top], [0, 0, 0]]
    return Sample(
        cv2.resize(image[window], wanted[::-1], interpolation=cv2.INTER_AREA),
        cv2.resize(truth[window], wanted[::-1], interpolation=cv2.INTER_NEAREST_EXACT),
        rescale(camera, (height, width), wanted),
    )


def set_name(folder: Folder) -> str | None:
    return next((part for part in reversed(folder.path.parts) if part.lower() in _SIZES), None)


def read(folders: list[Folder], name: str) -> DataSet:
    names = [str(folder.path).rpartition(name)[2].strip("/\\") or name for folder in folders]
    entries = [Entry(n, n, n, partial(_load, f, name.lower())) for n, f in zip(names, folders, strict=True)]
    notes = [f"has no unit, so each frame's median is set to {_ASSUMED_MEDIAN} m"] * (name.lower() in _UNITLESS)
    return DataSet(name, entries, notes=notes)
