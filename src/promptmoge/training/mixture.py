"""Which frames a run trains on: data sets split by room, and drawn three real to one synthetic."""

import os
import zlib
from collections import Counter, defaultdict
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
_SYNTHETIC_EVERY = 4  # samples
_VIEWS = 8  # of each rendered room
_FARTHEST_MEDIAN, _FARTHEST = 4.0, 8.0  # metres, of synthetic frames; a phone's sensor says little about larger spaces
_TRIES = 30  # unusable frames in a row that end a run


class Source(NamedTuple):
    paths: tuple[Path, ...]  # with none, rooms are rendered by the other fields
    seed: int
    rooms: int
    size: tuple[int, int]
    grid: tuple[int, int]


class Member(NamedTuple):
    data: DataSet
    entry: Entry

    @property
    def room(self) -> str:
        return self.entry.room


class Pool:
    """Frames weighted by one over the root of their video's length, so that long videos do not dominate."""

    def __init__(self, frames: list[Member]) -> None:
        self.frames = frames
        lengths = Counter((data.name, entry.video) for data, entry in frames)
        self._cumulative_weights = np.cumsum([lengths[data.name, entry.video] ** -0.5 for data, entry in frames])

    def draw(self, rng: Generator) -> tuple[DataSet, Sample]:
        """A damaged or unsuitable frame is passed over, so that one cannot end a long run."""
        fault = f"their truth is empty, or synthetic with a median beyond {_FARTHEST_MEDIAN} m"
        for _ in range(_TRIES):
            number = np.searchsorted(self._cumulative_weights, rng.random() * self._cumulative_weights[-1])
            data, entry = self.frames[number]
            try:
                sample = entry.load()
            except InputError as error:
                fault = str(error)
                continue
            subsampled = sample.truth[::2, ::2]
            known = subsampled[subsampled > 0]
            if len(known) and data.truth != "rendered":
                return data, sample
            if len(known) and np.median(known) <= _FARTHEST_MEDIAN:
                return data, replace(sample, truth=sample.truth * (sample.truth <= _FARTHEST))
        raise InputError(f"{_TRIES} frames in a row could not be trained on: {fault}")


def _held_out_rooms(sets: tuple[DataSet, ...], min_rooms: int) -> set[str]:
    """A tenth of the rooms of each kind, by a hash of their names, so in any order of the sets.

    A kind with under `min_rooms`, such as one's own scan beside a public data set, is all trained on.
    """
    rooms = defaultdict[str, set[str]](set)
    for data in sets:
        kind = "scans" if data.truth in ("multi-view", "sensor") else data.truth
        rooms[kind].update(entry.room for entry in data.entries)
    held_out: set[str] = set()
    for names in rooms.values():
        if len(names) >= min_rooms:
            shuffled = sorted(names, key=lambda room: (zlib.crc32(room.encode()), room))
            held_out.update(shuffled[: max(1, len(names) // _HELD_OUT)])
    return held_out


def split_by_room(*sets: DataSet, min_rooms: int = 2) -> tuple[list[Member], list[Member]]:
    """Training and validation frames, with no room in both. With no room to spare, each set gives its last frames."""
    held_out = _held_out_rooms(sets, min_rooms)
    training, validation = [], []
    for data in sets:
        frames = [Member(data, entry) for entry in data.entries]
        if held_out:
            training += [frame for frame in frames if frame.room not in held_out]
            validation += [frame for frame in frames if frame.room in held_out]
        else:
            last = max(1, len(frames) // _HELD_OUT)
            training += frames[:-last] or frames
            validation += frames[-last:]
    return training, validation


@lru_cache(1)
def _opened(paths: tuple[Path, ...], _process: int) -> list[DataSet]:
    return [data for path in paths for data in open_datasets(path, "training")]


def open_all(paths: tuple[Path, ...]) -> list[DataSet]:
    # Each process opens the files itself: forked ones would share their position in a zip.
    return _opened(paths, os.getpid())


def _real_then_synthetic(frames: list[Member]) -> list[Pool]:
    real = [frame for frame in frames if frame.data.truth != "rendered"]
    synthetic = [frame for frame in frames if frame.data.truth == "rendered"]
    return [Pool(kind) for kind in (real, synthetic) if kind]


@lru_cache(2)
def _pools(source: Source, _process: int) -> tuple[list[Pool], list[Pool]]:
    sets = open_all(source.paths) or [rendered_rooms(source.seed, source.rooms, _VIEWS, source.size, source.grid)]
    training, validation = split_by_room(*sets)
    return _real_then_synthetic(training), _real_then_synthetic(validation)


def has_real_frames(source: Source) -> bool:
    return any(data.truth != "rendered" for data in open_all(source.paths))


def pool_for(source: Source, held_out: bool, place: int) -> Pool:
    """The pool that a run's sample number `place` comes from."""
    training, validation = _pools(source, os.getpid())
    pools = validation if held_out else training
    wants_synthetic = place % _SYNTHETIC_EVERY == _SYNTHETIC_EVERY - 1
    return pools[-1] if wants_synthetic else pools[0]
