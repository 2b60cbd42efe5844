"""Rooms that are rendered when asked for, each with a simulated phone's readings."""

from functools import lru_cache, partial

import numpy as np

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.geometry.camera import typical_phone
from promptmoge.simulation import scenes, sensor, walks
from promptmoge.simulation.photo import photograph
from promptmoge.simulation.render import render

UNSEEN = 2**32  # the seed of rooms that are only ever tested on
_NEAREST = 0.25  # metres; a view with something nearer has its lens in the furniture
_POSE_TRIES = 10
_ROOM_STREAM, _VIEW_STREAM = 2, 3  # keep one seed's random numbers apart
_CACHED_PIXELS = 2**26  # about 1.3 GB


@lru_cache(4)
def _room(seed: int, number: int) -> scenes.Scene:
    return scenes.room(np.random.default_rng([seed, _ROOM_STREAM, number]))


def _view(seed: int, room: int, view: int, size: tuple[int, int], grid: tuple[int, int], walk: int) -> Sample:
    """`walk` is the number of views in a loop round the room, or 0 for a random view."""
    scene, rng = _room(seed, room), np.random.default_rng([seed, _VIEW_STREAM, room, view])
    for _ in range(_POSE_TRIES):
        pose = walks.loop(scene, walk)[view] if walk else scenes.random_pose(rng, scene)
        seen = render(scene, pose, typical_phone(size), size)
        if walk or seen.depth.min() > _NEAREST:
            break
    reading = sensor.arkit(rng, seen.depth, grid)
    return Sample(photograph(rng, seen.image), seen.depth, seen.intrinsics, reading, seen.normal, pose)


@lru_cache(1)
def _remembering(pixels: int) -> "partial[Sample]":
    return partial(lru_cache(_CACHED_PIXELS // pixels)(_view))


def rendered_rooms(
    seed: int, rooms: int, views: int, size: tuple[int, int], grid: tuple[int, int], walk: bool = False
) -> DataSet:
    """With `walk`, a room's views are a loop round it, and can be fused."""
    load = _remembering(size[0] * size[1])
    loop = views if walk else 0
    entries = [
        Entry(f"room {room}, view {view}", str(room), str(room), partial(load, seed, room, view, size, grid, loop))
        for room in range(rooms)
        for view in range(views)
    ]
    return DataSet("rendered rooms", entries, "rendered")
