"""A folder for each frame: rgb.*, truth.*, and perhaps meta.json, lidar.* and confidence.*."""

import re
from functools import partial

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.geometry.camera import best_known
from promptmoge.io import fields
from promptmoge.io.captures.archive import Folder
from promptmoge.io.captures.streams import unique_names
from promptmoge.io.maps import read_confidence, read_depth
from promptmoge.io.photos import read_photo
from promptmoge.io.reading import reading, reading_json
from promptmoge.simulation.sensor import Reading
from promptmoge.types.checks import check_aspect, check_confidence, check_intrinsics
from promptmoge.types.exceptions import InputError


def _load(folder: Folder) -> Sample:
    files = {file.stem.lower(): file for file in folder.files.values()}
    if "rgb" not in files:
        raise InputError(f"{folder}: has truth but no rgb photo")
    image, _, focal_35mm = read_photo(files["rgb"])
    unit = camera = None
    if metadata := folder.file("meta.json"):
        with reading_json(metadata, "metadata") as meta:
            unit = fields.optional_number(meta, "truth_scale")
            camera = None if meta.get("K") is None else check_intrinsics(fields.numbers(meta, "K"), image.shape[:2])
    units = {"truth": unit, "lidar": None}
    maps = {name: read_depth(files[name], units[name]) for name in units if name in files}
    for name, depth in maps.items():
        with reading(files[name], name):
            check_aspect(depth.shape, image.shape)
    sensor = None
    if (lidar := maps.get("lidar")) is not None:
        levels = read_confidence(files["confidence"], lidar.shape) if "confidence" in files else None
        sensor = Reading(lidar, check_confidence(levels, lidar.shape))
    return Sample(image, maps["truth"], best_known(camera, focal_35mm, image.shape[:2])[0], sensor)


def _room(frame: str) -> str:
    """Frames whose names differ only in a last number of three digits or more are views of one place."""
    return re.sub(r"(?<=[^\W_])[_.-]+\d{3,}$", "", frame)


def read(folders: list[Folder], name: str) -> list[DataSet]:
    """Frames with a sensor are a set of their own, since their prompts are real."""
    sets: dict[str, list[Entry]] = {}
    for frame, folder in zip(unique_names([str(f.path.absolute()) for f in folders]), folders, strict=True):
        with_sensor = any(file.startswith("lidar.") for file in folder.files)
        entry = Entry(frame, _room(frame), frame, partial(_load, folder))
        sets.setdefault(f"{name} with LiDAR" if with_sensor else name, []).append(entry)
    return [DataSet(name, entries) for name, entries in sorted(sets.items())]
