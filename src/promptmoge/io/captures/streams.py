"""What the readers share: finding a stream's files, and joining streams by number or time, never by position."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.maps import read_confidence, read_depth
from promptmoge.io.photos import read_photo
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Record
from promptmoge.types.exceptions import InputError

PHOTOS = r"\.(?:jpe?g|png|heic|heif|webp)"
MAPS = r"\.(?:png|npy|exr|tiff?)"
_SORTED_DIGITS = 24  # longer than a time in nanoseconds
_PROBED_FILES = 3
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
    offsets = sorted(range(-tolerance, tolerance + 1), key=abs)
    return next((stream[key + offset] for offset in offsets if key + offset in stream), None)


def holds_key(files: Iterable[File], key: str) -> bool:
    """Whether these JSON files are an app's, by a key of its own. A few are opened, since one may be damaged."""
    probed, foreign = list(islice(files, _PROBED_FILES)), False
    for file in probed:
        with suppress(InputError), reading_json(file, "camera") as content:
            if key in content:
                return True
            foreign = True
    return bool(probed) and not foreign  # if all are damaged, the app's reader says so


def present(*files: File | None) -> tuple[File, ...]:
    return tuple(file for file in files if file is not None)


def record_of_files(
    name: str,
    photo: File | None,
    depth: File,
    confidence: File | None = None,
    read: Callable[[File], np.ndarray] = read_depth,
    **camera: Any,
) -> Record:
    """A frame with a file for each of its pictures. `camera` holds the other fields of `Record`."""
    return Record(
        name,
        partial(read_photo, photo) if photo else None,
        partial(read, depth),
        partial(read_confidence, confidence) if confidence else None,
        sources=present(photo, depth, confidence),
        **camera,
    )


def one_pose_set(better: Collection[int], frames: Collection[int], name: str, notes: list[str]) -> bool:
    """Whether to use an app's optimised poses. They lie in another world than its raw ones, so it is all or none."""
    covered = sum(number in better for number in frames)
    if covered == len(frames):
        notes.append(f"using the poses in {name}")
        return True
    lack = f"cover only {covered} of {len(frames)} frames" if better else "are absent"
    notes.append(f"using the raw poses, since {name} {lack}")
    return False


def natural(name: str) -> list[str]:
    """A sort key under which frame 9 comes before frame 10."""
    return [part.zfill(_SORTED_DIGITS) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]


def unique_names(paths: list[str]) -> list[str]:
    """File names for frames: each path's last part, or more of it if that is what tells them apart."""
    parts = [[re.sub(r"[^\w.-]", "_", part) for part in re.split(r"[/\\]", path) if part.strip(".")] for path in paths]
    for length in range(1, max(map(len, parts), default=0) + 1):
        names = ["_".join(path[-length:]).lstrip(".") or "frame" for path in parts]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{number:06}" for number in range(len(paths))]
