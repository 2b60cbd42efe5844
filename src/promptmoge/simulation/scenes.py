"""Random rooms, yards, streets and table-top still lifes, and cameras that look at them. Metres; +Y is up."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from promptmoge.simulation import objects
from promptmoge.simulation.randomness import log_uniform
from promptmoge.simulation.shapes import box, cloth, turn
from promptmoge.simulation.stage import WALL_CLEARANCE, Scene, Stage, look_at
from promptmoge.simulation.textures import SIZE

_HAND_SHAKE = 0.06  # radians about each axis
_LOWEST_EYE, _HIGHEST_EYE = 1.0, 1.9  # metres at which a phone is held


def random_pose(rng: Generator, scene: Scene) -> np.ndarray:
    """[4, 4]: a hand-held view of one of the scene's subjects. The nearest would fill the picture, so are left out."""
    eye = rng.uniform(*scene.eyes)
    distances = np.linalg.norm(scene.subjects - eye, axis=1)
    far_enough = scene.subjects[distances >= np.median(distances) * 0.7]
    pose = look_at(eye, rng.choice(far_enough))
    pose[:3, :3] = pose[:3, :3] @ turn(*rng.normal(0, _HAND_SHAKE, 3))
    return pose


def _add_wall(stage: Stage, facing: np.ndarray, length: float, height: float, distance: float) -> None:
    """A wall at z = -distance, turned by `facing`, with its skirting, posters, pictures, cupboards and curtains."""
    rng = stage.rng
    wall = box((length, height, 0.1), (0, height / 2, -distance - 0.05))
    stage.add(wall.moved(0, facing), plain_chance=0.65)
    skirting = box((length, 0.09, 0.03), (0, 0.045, -distance))
    stage.add(skirting.moved(0, facing), plain_chance=0.9)
    for _ in range(rng.integers(4)):
        across, tall = rng.uniform(0.3, 1.4, 2)
        hanging = box((across, tall, rng.choice([0.002, 0.05, 0.5])))
        if rng.random() < 0.2:
            hanging = cloth(rng, across, 1.8, 0.03).moved((0, 0, 0.15))
        position = (rng.uniform(-0.5, 0.5) * (length - across), rng.uniform(0.9, 1.4), -distance)
        stage.add(hanging.moved(position).moved(0, facing), plain_chance=0.15)


def room(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """A closed, furnished room whose floor is y = 0."""
    width, height, depth = rng.uniform((3, 2.3, 3), (6.5, 3.2, 6.5))
    stage = Stage(rng, photos, texel_size=1.2 / SIZE)
    stage.add(box((width, 0.1, depth), (0, -0.05, 0)), plain_chance=0.15)
    stage.add(box((width, 0.1, depth), (0, height + 0.05, 0)), plain_chance=0.9)
    for side in range(4):
        length, distance = (depth, width / 2) if side % 2 else (width, depth / 2)
        _add_wall(stage, turn(y=side * np.pi / 2), length, height, distance)
    rug = box(rng.uniform((1, 0.002, 1), (2.5, 0.02, 2.5)))
    stage.add(rug, plain_chance=0.1)
    stage.furnish(width, depth)
    under_lamp = rng.uniform(-0.45, 0.45, 3) * (width, 0, depth)
    lamp = look_at(under_lamp + np.array([0, height - 0.1, 0]), -0.3 * under_lamp)
    x, z = width / 2 - WALL_CLEARANCE, depth / 2 - WALL_CLEARANCE
    return stage.scene(lamp, [(-x, _LOWEST_EYE, -z), (x, _HIGHEST_EYE, z)])


def yard(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """Furniture on busy ground, with far walls."""
    stage = Stage(rng, photos, texel_size=0.8 / SIZE)
    stage.add(box((40, 0.1, 40), (0, -0.05, 0)), plain_chance=0)
    stage.add(box(rng.uniform((10, 30, 10), (36, 31, 36))), plain_chance=0.1)
    stage.furnish(4.5, 4.5)
    lamp = look_at(rng.uniform((-3, 3, -3), (3, 5, 3)), (0, 0, 0))
    return stage.scene(lamp, [(-3, _LOWEST_EYE, -3), (3, _HIGHEST_EYE, 3)])


def street(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """A street or a long hall: grazing planes, railings and trees, mostly beyond a phone sensor's 5 m."""
    stage = Stage(rng, photos, texel_size=2 / SIZE)
    width = log_uniform(rng, 3, 14)
    length = log_uniform(rng, 10, 60)
    stage.add(box((width, 0.1, 2 * length), (0, -0.05, 0)), plain_chance=0.3)
    stage.add(box((width, 2 * log_uniform(rng, 2.6, 15), 2 * length)), plain_chance=0.7)
    for _ in range(rng.integers(4, 14)):  # pillars and porches along the sides
        size = rng.uniform((0.05, 1, 0.2), (width / 3, 5, 4))
        stage.add(box(size, (rng.choice([-0.5, 0.5]) * width, size[1] / 2, -rng.uniform(0, length))), plain_chance=0.5)
    makers = (objects.furniture, objects.shelves, objects.stairs, objects.tree)
    for _ in range(rng.integers(12, 36)):
        make = makers[rng.choice(len(makers), p=[0.6, 0.15, 0.13, 0.12])]
        stage.place(make(rng), (rng.uniform(-0.45, 0.45) * width, 0, -log_uniform(rng, 1.5, length)))
    lamp = look_at((rng.uniform(-0.4, 0.4) * width, 2.5, -rng.uniform(0, 4)), (0, 0, -4))
    return stage.scene(lamp, [(-width / 3, _LOWEST_EYE, 0), (width / 3, _HIGHEST_EYE, 1)])


def still_life(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """A heap of things before a backdrop, seen from +Z."""
    stage = Stage(rng, photos, texel_size=0.45 / SIZE)
    depth = log_uniform(rng, 0.25, 1.2)
    stage.add(box((12, 12, 12), (0, 5.99, 0)))  # so that every ray hits something
    table_folds, backdrop_folds = rng.choice([0, 0, 0.008, 0.03], 2)
    stage.add(cloth(rng, 3, 3, table_folds / 2).moved(0, turn(x=np.pi / 2)), plain_chance=0.3)
    backdrop = turn(*rng.normal(0, (0.1, 0.25, 0.1)))
    backdrop_centre = (0, 0.6, -depth / 2 - 0.1)
    stage.add(cloth(rng, 3.5, 2.5, backdrop_folds).moved(backdrop_centre, backdrop), backdrop, plain_chance=0.3)
    for _ in range(rng.integers(4)):
        poster = box((*rng.uniform(0.2, 0.8, 2), rng.choice([0.002, 0.05])), (*rng.uniform(-0.6, 0.6, 2), 0))
        stage.add(poster.moved(backdrop_centre, backdrop), backdrop, plain_chance=0.2)
    for _ in range(int(log_uniform(rng, 14, 70))):
        x, z = rng.uniform(-0.5, 0.5, 2)
        is_lifted = rng.random() < 0.5
        lift = rng.uniform(0, 0.75) * (0.8 - z)  # the heap rises towards the back
        y, tilt = (lift, 0.5) if is_lifted else (0.0, 0.0)
        stage.place(objects.trinket(rng), (1.5 * x, y, z * depth), log_uniform(rng, 0.1, 0.5), tilt)
    lamp = look_at(rng.uniform((-1.2, 0.6, 0.6), (1.2, 1.8, 1.6)), (0, 0.2, 0))
    return stage.scene(lamp, [(-0.5, 0.2, depth / 2 + 0.7), (0.5, 1.0, depth / 2 + 1.6)])


def random_scene(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """Still lifes come most often, since they hold the most depth edges."""
    makers = (room, yard, street, still_life)
    make = makers[rng.choice(len(makers), p=[0.27, 0.12, 0.13, 0.48])]
    return make(rng, photos)
