"""Which frames a run trains on: data sets split by room, and drawn three real to one synthetic."""

import os
import zlib
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from promptmoge.datasets.detect import open_datasets
from promptmoge.datasets.rendered import rendered_rooms
from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.types.exceptions import InputError

_HELD_OUT = 10  # one room in this many
_VIEWS = 8  # of each rendered room
_FARTHEST_MEDIAN, _FARTHEST = 4.0, 8.0  # metres, of synthetic frames; a phone's sensor says little about larger spaces
_TRIES = 30


class Source(NamedTuple):
    paths: tuple[Path, ...]  # with none, rooms are rendered by the other fields
    seed: int
    rooms: int
    size: tuple[int, int]
    grid: tuple[int, int]


class Pool:
    """Frames weighted by one over the root of their video's length, so that long videos do not dominate."""

    def __init__(self, frames: list[tuple[DataSet, Entry]]) -> None:
        self.frames, lengths = frames, Counter((data.name, entry.video) for data, entry in frames)
        self._ends = np.cumsum([lengths[data.name, entry.video] ** -0.5 for data, entry in frames])

    def draw(self, rng: Generator) -> tuple[DataSet, Sample]:
        """A damaged or unsuitable frame is passed over, so that one cannot end a long run."""
        fault = f"their truth is empty, or synthetic with a median beyond {_FARTHEST_MEDIAN} m"
        for _ in range(_TRIES):
            data, entry = self.frames[np.searchsorted(self._ends, rng.random() * self._ends[-1])]
            try:
                sample = entry.load()
            except InputError as error:
                fault = str(error)
                continue
            known = sample.truth[::2, ::2][sample.truth[::2, ::2] > 0]
            if len(known) and data.truth != "rendered":
                return data, sample
            if len(known) and np.median(known) <= _FARTHEST_MEDIAN:
                return data, replace(sample, truth=sample.truth * (sample.truth <= _FARTHEST))
        raise InputError(f"{_TRIES} frames in a row could not be trained on: {fault}")


def split_by_room(data: DataSet) -> tuple[list[Entry], list[Entry]]:
    """Training and validation frames. A single room can only give its last frames."""
    rooms = sorted({entry.room for entry in data.entries}, key=lambda room: zlib.crc32(room.encode()))
    if len(rooms) == 1:
        last = max(1, len(data.entries) // _HELD_OUT)
        return data.entries[:-last] or data.entries, data.entries[-last:]
    held_out = set(rooms[: max(1, len(rooms) // _HELD_OUT)])
    return [e for e in data.entries if e.room not in held_out], [e for e in data.entries if e.room in held_out]


@lru_cache(2)
def _open(source: Source, _process: int) -> list[list[Pool]]:
    sets = [data for path in source.paths for data in open_datasets(path, "training")]
    sets = sets or [rendered_rooms(source.seed, source.rooms, _VIEWS, source.size, source.grid)]
    kinds = [[data for data in sets if (data.truth == "rendered") == synthetic] for synthetic in (False, True)]
    return [
        [Pool([(data, entry) for data in kind for entry in split_by_room(data)[part]]) for kind in kinds if kind]
        for part in (0, 1)
    ]


def pool_for(source: Source, held_out: bool, place: int) -> Pool:
    """The pool that a run's sample number `place` comes from."""
    # Each process opens the files itself: forked ones would share their position in a zip.
    pools = _open(source, os.getpid())[held_out]
    return pools[-1 if place % 4 == 3 else 0]
