"""What the readers share: finding a stream's files, and joining streams by number or time, never by position."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.maps import read_confidence
from promptmoge.io.photos import read_photo
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Photo

PHOTOS = r"\.(?:jpe?g|png|heic|heif|webp)"
MAPS = r"\.(?:png|npy|exr|tiff?)"
T = TypeVar("T")


def numbered(folder: Folder, pattern: str) -> dict[int, File]:
    """Files whose lower-case name matches, by the number in the pattern's group; a decimal point in it is dropped."""
    expression, found = re.compile(pattern), dict[int, File]()
    for name, file in folder.files.items():
        if match := expression.fullmatch(name):
            if (number := int(match[1].replace(".", ""))) in found:
                raise InputError(f"{file}: has the same frame number as {found[number].name}")
            found[number] = file
    return found


def nearest(stream: Mapping[int, T], key: int, tolerance: int) -> T | None:
    return next((stream[key + d] for d in sorted(range(-tolerance, tolerance + 1), key=abs) if key + d in stream), None)


def photo_loader(file: File | None) -> Callable[[], Photo] | None:
    return partial(read_photo, file) if file else None


def confidence_loader(file: File | None) -> Callable[[tuple[int, ...]], np.ndarray] | None:
    return partial(read_confidence, file) if file else None


def skipped(count: int, why: str) -> list[str]:
    return [f"skipped {count} frame{'s' * (count != 1)} {why}"] if count else []


def read_each(files: Mapping[int, File], read: Callable[[File], T], notes: list[str]) -> dict[int, T]:
    """Reads each frame's camera file. A damaged one costs that frame only, and is noted."""
    values, faults = {}, []
    for number, file in files.items():
        try:
            values[number] = read(file)
        except InputError as error:
            faults.append(error)
    if faults and not values:
        raise faults[0]
    notes += skipped(len(faults), f"with a damaged camera file, such as {faults[0]}") if faults else []
    return values


def one_pose_set(better: Collection[int], frames: Collection[int], name: str, notes: list[str]) -> bool:
    """Whether to use an app's optimised poses. They lie in another world than its raw ones, so it is all or none."""
    complete = all(number in better for number in frames)
    covered = f"cover only {len(better)} of {len(frames)} frames" if better else "are absent"
    notes.append(f"using the poses in {name}" if complete else f"using the raw poses, since {name} {covered}")
    return complete


def natural(name: str) -> list[str]:
    """A sort key under which frame 9 comes before frame 10."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]


def unique_names(paths: list[str]) -> list[str]:
    """File names for frames: each path's last part, or more of it if that is what tells them apart."""
    parts = [[re.sub(r"[^\w.-]", "_", part) for part in re.split(r"[/\\]", path) if part.strip(".")] for path in paths]
    for length in range(1, max(map(len, parts), default=0) + 1):
        names = ["_".join(path[-length:]).lstrip(".") or "frame" for path in parts]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{number:06}" for number in range(len(paths))]
