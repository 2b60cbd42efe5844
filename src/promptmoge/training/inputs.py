"""Fingerprints of what a recipe reads, so that a run never resumes on other files that have the same names."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from promptmoge.datasets.sample import DataSet
from promptmoge.io.captures.archive import is_litter
from promptmoge.io.fingerprints import files_fingerprint
from promptmoge.models.store import WEIGHTS_FILE
from promptmoge.training.mixture import open_all
from promptmoge.training.recipes import Recipe
from promptmoge.types.exceptions import InputError

T = TypeVar("T")
# A data set may hold terabytes, so all of its names count, but the content of only these many, evenly spread.
_SAMPLED_FRAMES, _SAMPLED_FILES = 16, 256


def _spread(items: Sequence[T], count: int) -> Sequence[T]:
    return items[:: max(1, -(-len(items) // count))]


def _of_data_set(data: DataSet) -> str:
    checksum = zlib.crc32(repr([(entry.room, entry.name) for entry in data.entries]).encode())
    for entry in _spread(data.entries, _SAMPLED_FRAMES):
        try:
            checksum = zlib.crc32(entry.load().truth.tobytes(), checksum)
        except InputError:
            continue  # training passes over a damaged frame too
    return f"{checksum:08x}"


def _of_path(path: Path) -> str:
    """Of a file, a model folder, or a folder of photos or checkpoints."""
    if not path.is_dir():
        return files_fingerprint(path)
    if (path / WEIGHTS_FILE).is_file():
        return files_fingerprint(path / WEIGHTS_FILE)
    files = sorted(file for file in path.rglob("*") if file.is_file() and not is_litter(file.name))
    return f"{len(files)}-{files_fingerprint(*_spread(files, _SAMPLED_FILES))}"


def fingerprints(recipe: Recipe) -> dict[str, str]:
    """By the name of the option. They stay the same when the files move."""
    found = {}
    for name, value in vars(recipe).items():
        if name == "data":
            found[name] = " ".join(_of_data_set(data) for data in open_all(value))
        elif isinstance(value, Path) or (name == "model" and Path(value).exists()):
            found[name] = _of_path(Path(value))
    return found
