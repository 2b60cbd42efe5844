"""The PromptMoGe demo app: a folder for each single frame, with raw LiDAR and no pose."""

from functools import partial

import numpy as np

from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.reading import read_all, reading, reading_json
from promptmoge.types.capture import Capture, Record
from promptmoge.types.checks import check_depth
from promptmoge.types.exceptions import InputError

_DEPTH = "lidar_depth.bin"


def recognise(folder: Folder) -> bool:
    return any(_DEPTH in frame.files for frame in (folder, *folder.folders.values()))


def _depth(file: File, grid: tuple[int, int]) -> np.ndarray:
    with reading(file, "depth") as data:
        return check_depth(np.frombuffer(read_all(data), "<f4").reshape(grid))


def _record(depth: File, name: str) -> Record:
    """Its confidence file says only where there is a reading, so it is not read."""
    folder = depth.container
    if (metadata := folder.file("meta.json", "metadata.json")) is None:
        raise InputError(f"{folder}: meta.json is missing")
    with reading_json(metadata, "metadata") as meta:
        size, grid = ((int(meta[key][0]), int(meta[key][1])) for key in ("image", "lidar"))
        camera = np.array(meta["intrinsics"], float).reshape(3, 3)
    return Record(name, streams.photo_loader(folder.file("rgb.jpg")), partial(_depth, depth, grid), None, camera, size)


def read(folder: Folder) -> Capture:
    depths = [frame.files[_DEPTH] for frame in folder.walk() if _DEPTH in frame.files]
    names = dict(zip(depths, streams.unique_names([str(d.container.path.absolute()) for d in depths]), strict=True))
    notes: list[str] = []
    records = streams.read_each(dict(enumerate(depths)), lambda depth: _record(depth, names[depth]), notes)
    return Capture("PromptMoGe demo", list(records.values()), "AVFoundation LiDAR", notes=notes)
