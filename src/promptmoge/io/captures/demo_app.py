"""The PromptMoGe demo app: a folder for each single frame, with raw LiDAR and no pose."""

from functools import partial

import numpy as np

from promptmoge.io import fields
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.findings import Findings
from promptmoge.io.reading import read_all, reading, reading_json
from promptmoge.types.capture import Capture, Record
from promptmoge.types.checks import check_depth
from promptmoge.types.exceptions import InputError

_DEPTH = "lidar_depth.bin"


def recognise(folder: Folder) -> bool:
    return any(_DEPTH in frame.files for frame in (folder, *folder.folders.values()))


def _depth(file: File, grid: tuple[int, ...]) -> np.ndarray:
    with reading(file, "depth") as data:
        return check_depth(np.frombuffer(read_all(data), "<f4").reshape(grid))


def _record(depth: File, name: str) -> Record:
    """Its confidence file says only where there is a reading, so it is not read."""
    folder = depth.container
    if (metadata := folder.file("meta.json", "metadata.json")) is None:
        raise InputError(f"{folder}: meta.json is missing")
    with reading_json(metadata, "metadata") as meta:
        size, grid = (tuple(map(int, np.nan_to_num(fields.numbers(meta, key, 2)))) for key in ("image", "lidar"))
        if min(*size, *grid) < 1:
            raise InputError("a width or height is not positive")
        camera = fields.numbers(meta, "intrinsics", 3, 3)
    photo, read = folder.file("rgb.jpg"), partial(_depth, grid=grid)
    return streams.record_of_files(name, photo, depth, read=read, intrinsics=camera, intrinsics_size=size)


def read(folder: Folder) -> Capture:
    depths = [frame.files[_DEPTH] for frame in folder.walk() if _DEPTH in frame.files]
    names = dict(zip(depths, streams.unique_names([str(d.container.path.absolute()) for d in depths]), strict=True))
    findings = Findings()
    by_name = {name: depth for depth, name in names.items()}
    records = findings.read_each(by_name, lambda depth: _record(depth, names[depth]), str)
    return findings.capture(
        "PromptMoGe demo", list(records.values()), sensor="AVFoundation LiDAR", no_poses="the app saves single frames"
    )
