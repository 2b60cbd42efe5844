"""Keeps what promptmoge wrote into a scan's folder from being taken for part of the scan."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.reading import reading_json
from promptmoge.io.receipts import receipt_in
from promptmoge.types.exceptions import InputError

# Results that carry no receipt: a depth folder, which is filled over time, and those of version 0.2.0.
_DEPTH_FOLDER = ("depth", "npy", "normals", "points", "preview", "uncertainty", "cameras.json", "frames.jsonl")
_ONE_FRAME = ("depth.npy", "depth_mm.png", "preview.png", "uncertainty.npy")
_EXPORT = ("images", "depth", "normals", "sparse", "transforms.json")

_MAX_NUMBERED_RECORDS = 8  # a folder with more numbered JSON files holds an app's cameras, which are not opened here
_MAX_RECORD_BYTES = 2**26


def _written_with(file: File) -> list[str]:
    """If this is a record of ours, the paths of its result."""
    with suppress(InputError), reading_json(file, "record") as record:
        receipt = receipt_in(record)
        names = [file.name, *receipt.files] if receipt else []
        if file.name == "run.json" and "identity" in record:
            names += [file.name, *_DEPTH_FOLDER]
        if file.name == "result.json" and "metric_fit" in record:
            names += [file.name, *_ONE_FRAME]
        return names
    return []


def _results_in(folder: Folder) -> Iterator[str]:
    records = [file for name, file in folder.files.items() if name.endswith(".json")]
    numbered = {file for file in records if re.search(r"\d$", file.stem)}
    for file in records:
        if (file not in numbered or len(numbered) <= _MAX_NUMBERED_RECORDS) and file.size <= _MAX_RECORD_BYTES:
            yield from _written_with(file)
    is_export = "seeds.ply" in folder.files or folder.find("sparse/0/points3d.txt")
    if is_export and {"images", "depth", "normals"} <= folder.folders.keys():
        yield from _EXPORT


def hide_own_results(root: Folder) -> list[Callable[[], object]]:
    """Takes them out of the tree. Returns the calls that put them back."""
    undo: list[Callable[[], object]] = []
    for folder in list(root.walk()):
        for path in list(_results_in(folder)):
            *parents, name = path.lower().split("/")
            place = folder
            for parent in parents:
                place = place.folder(parent)
            if name in place.files:
                undo.append(partial(place.files.setdefault, name, place.files.pop(name)))
            elif name in place.folders:
                undo.append(partial(place.folders.setdefault, name, place.folders.pop(name)))
    return undo
