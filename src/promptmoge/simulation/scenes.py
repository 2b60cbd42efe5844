"""Random rooms, yards and table-top still lifes, and cameras that look at them. Metres; +Y is up."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from promptmoge.simulation import objects
from promptmoge.simulation.randomness import log_uniform, random_colour
from promptmoge.simulation.shapes import Mesh, box, cloth, merge, turn
from promptmoge.simulation.textures import SIZE, TEXTURE_COUNT, texture

MATERIAL = np.dtype(
    [
        ("colour", "f8", 3),
        ("tint", "f8", 3),  # multiplies the texture
        ("strength", "f8"),  # 0 is plain colour, 1 is all texture
        ("texture", "i8"),
        ("texels_per_metre", "f8"),
        ("axes", "f8", (3, 3)),  # the texture is projected along the one nearest the normal
        ("gloss", "f8"),
    ]
)


@dataclass(frozen=True)
class Scene:
    mesh: Mesh
    face_material: np.ndarray  # [F] index into materials
    materials: np.ndarray  # [M] MATERIAL
    textures: np.ndarray  # [T, 2 × SIZE, SIZE, 3] mipmaps
    lamp: np.ndarray  # [4, 4] pose of the spot light that casts shadows
    ambient: float  # share of the light that no shadow blocks
    occlusion: float  # how much darker creases are
    penumbra: float  # in shadow-map pixels
    eyes: np.ndarray  # [2, 3] corners of the box where a camera may stand
    subjects: np.ndarray  # [N, 3] points worth looking at


def look_at(eye: ArrayLike, target: ArrayLike) -> np.ndarray:
    """An upright camera-to-world pose with OpenCV axes."""
    forward = np.subtract(target, eye, dtype=float)
    right = np.cross(forward, (1e-6, 1, 0))
    axes = np.stack([right, np.cross(forward, right), forward], 1)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), eye
    return pose


def random_pose(rng: Generator, scene: Scene) -> np.ndarray:
    """A hand-held view of one of the scene's subjects."""
    eye = rng.uniform(*scene.eyes)
    distances = np.linalg.norm(scene.subjects - eye, axis=1)
    pose = look_at(eye, rng.choice(scene.subjects[distances >= np.median(distances) * 0.7]))
    pose[:3, :3] = pose[:3, :3] @ turn(*rng.normal(0, 0.06, 3))
    return pose


class _Stage:
    """Collects a scene's parts and dresses each in a material."""

    def __init__(self, rng: Generator, photos: tuple[Path, ...], texel: float) -> None:
        self.rng, self.photos, self.texel = rng, photos, texel
        self.parts: list[Mesh] = []
        self.materials: list[tuple] = []
        self.subjects: list[np.ndarray] = []
        self.repetition = rng.choice([0.05, 0.2, 0.7], p=[0.5, 0.35, 0.15])

    def add(self, mesh: Mesh, rotation: np.ndarray | None = None, plain: float = 0.4) -> None:
        rng = self.rng
        if self.materials and rng.random() < self.repetition:  # gives depth edges with little contrast
            material = self.materials[rng.integers(len(self.materials))]
        else:
            strength = rng.uniform(0, 0.15) if rng.random() < plain else rng.uniform(0.4, 1)
            density = 1 / (self.texel * log_uniform(rng, 0.25, 3))
            axes = np.eye(3) if rotation is None else rotation.T
            tint, gloss = rng.uniform(0.9, 1.4) * rng.uniform(0.8, 1, 3), rng.choice([0, 0, 0.1, 0.5])
            material = (random_colour(rng), tint, strength, rng.integers(TEXTURE_COUNT), density, axes, gloss)
        self.parts.append(mesh)
        self.materials.append(material)

    def place(self, parts: list[Mesh], spot: ArrayLike, size: float = 1.0, tilt: float = 0.0) -> None:
        rotation = turn(*self.rng.normal(0, tilt, 3)) @ turn(y=self.rng.uniform(0, 2 * np.pi))
        for part in parts:
            self.add(part.moved(spot, rotation, size), rotation)
        self.subjects.append(np.add(spot, (0, size / 2, 0)))

    def furnish(self, width: float, depth: float) -> None:
        rng, extent = self.rng, np.array([width / 2 - 0.4, 0, depth / 2 - 0.4])
        for _ in range(int(width * depth * rng.uniform(0.3, 0.7)) + 2):
            self.place(objects.furniture(rng), rng.uniform(-1, 1, 3) * extent)
        for _ in range(rng.integers(3, 16)):
            self.place(objects.trinket(rng), rng.uniform(-1, 1, 3) * extent, log_uniform(rng, 0.1, 0.7))

    def scene(self, lamp: np.ndarray, eyes: ArrayLike) -> Scene:
        materials = np.array(self.materials, MATERIAL)
        numbers, materials["texture"] = np.unique(materials["texture"], return_inverse=True)
        return Scene(
            mesh=merge(self.parts),
            face_material=np.repeat(np.arange(len(self.parts)), [len(part.faces) for part in self.parts]),
            materials=materials,
            textures=np.stack([texture(int(number), self.photos) for number in numbers]),
            lamp=lamp,
            ambient=self.rng.uniform(0.25, 0.9),
            occlusion=max(0, self.rng.uniform(-0.3, 0.9)),
            penumbra=log_uniform(self.rng, 1, 9),
            eyes=np.asarray(eyes),
            subjects=np.array(self.subjects),
        )


def room(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """A closed, furnished room whose floor is y = 0."""
    width, height, depth = rng.uniform((3, 2.3, 3), (6.5, 3.2, 6.5))
    stage = _Stage(rng, photos, texel=1.2 / SIZE)
    stage.add(box((width, 0.1, depth), (0, -0.05, 0)), plain=0.15)
    stage.add(box((width, 0.1, depth), (0, height + 0.05, 0)), plain=0.9)
    for side in range(4):
        facing = turn(y=side * np.pi / 2)
        length, away = (depth, width / 2) if side % 2 else (width, depth / 2)
        stage.add(box((length, height, 0.1), (0, height / 2, -away - 0.05)).moved(0, facing), plain=0.65)
        stage.add(box((length, 0.09, 0.03), (0, 0.045, -away)).moved(0, facing), plain=0.9)
        for _ in range(rng.integers(4)):  # posters, pictures, cupboards and curtains
            across, tall = rng.uniform(0.3, 1.4, 2)
            flat = box((across, tall, rng.choice([0.002, 0.05, 0.5])))
            hanging = cloth(rng, across, 1.8, 0.03).moved((0, 0, 0.15)) if rng.random() < 0.2 else flat
            spot = (rng.uniform(-0.5, 0.5) * (length - across), rng.uniform(0.9, 1.4), -away)
            stage.add(hanging.moved(spot).moved(0, facing), plain=0.15)
    stage.add(box(rng.uniform((1, 0.002, 1), (2.5, 0.02, 2.5))), plain=0.1)
    stage.furnish(width, depth)
    under_lamp = rng.uniform(-0.45, 0.45, 3) * (width, 0, depth)
    lamp = look_at(under_lamp + np.array([0, height - 0.1, 0]), -0.3 * under_lamp)
    return stage.scene(lamp, [(0.4 - width / 2, 1.0, 0.4 - depth / 2), (width / 2 - 0.4, 1.9, depth / 2 - 0.4)])


def yard(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """Furniture on busy ground, with far walls."""
    stage = _Stage(rng, photos, texel=0.8 / SIZE)
    stage.add(box((40, 0.1, 40), (0, -0.05, 0)), plain=0)
    stage.add(box(rng.uniform((10, 30, 10), (36, 31, 36))), plain=0.1)
    stage.furnish(4.5, 4.5)
    return stage.scene(look_at(rng.uniform((-3, 3, -3), (3, 5, 3)), (0, 0, 0)), [(-3, 1.0, -3), (3, 1.9, 3)])


def street(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """A street or a long hall: grazing planes, railings and trees, mostly beyond a phone sensor's 5 m."""
    stage, width, length = _Stage(rng, photos, texel=2 / SIZE), log_uniform(rng, 3, 14), log_uniform(rng, 10, 60)
    stage.add(box((width, 0.1, 2 * length), (0, -0.05, 0)), plain=0.3)
    stage.add(box((width, 2 * log_uniform(rng, 2.6, 15), 2 * length)), plain=0.7)
    for _ in range(rng.integers(4, 14)):
        size = rng.uniform((0.05, 1, 0.2), (width / 3, 5, 4))
        stage.add(box(size, (rng.choice([-0.5, 0.5]) * width, size[1] / 2, -rng.uniform(0, length))), plain=0.5)
    for _ in range(rng.integers(12, 36)):
        make = (objects.furniture, objects.shelves, objects.stairs, objects.tree)[
            rng.choice(4, p=[0.6, 0.15, 0.13, 0.12])
        ]
        stage.place(make(rng), (rng.uniform(-0.45, 0.45) * width, 0, -log_uniform(rng, 1.5, length)))
    lamp = look_at((rng.uniform(-0.4, 0.4) * width, 2.5, -rng.uniform(0, 4)), (0, 0, -4))
    return stage.scene(lamp, [(-width / 3, 1.0, 0), (width / 3, 1.9, 1)])


def still_life(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    """A heap of things before a backdrop, seen from +Z."""
    stage = _Stage(rng, photos, texel=0.45 / SIZE)
    depth = log_uniform(rng, 0.25, 1.2)
    stage.add(box((12, 12, 12), (0, 5.99, 0)))
    relief = rng.choice([0, 0, 0.008, 0.03], 2)
    stage.add(cloth(rng, 3, 3, relief[0] / 2).moved(0, turn(x=np.pi / 2)), plain=0.3)
    backdrop = turn(*rng.normal(0, (0.1, 0.25, 0.1)))
    stage.add(cloth(rng, 3.5, 2.5, relief[1]).moved((0, 0.6, -depth / 2 - 0.1), backdrop), backdrop, plain=0.3)
    for _ in range(rng.integers(4)):
        poster = box((*rng.uniform(0.2, 0.8, 2), rng.choice([0.002, 0.05])), (*rng.uniform(-0.6, 0.6, 2), 0))
        stage.add(poster.moved((0, 0.6, -depth / 2 - 0.1), backdrop), backdrop, plain=0.2)
    for _ in range(int(log_uniform(rng, 14, 70))):
        x, z = rng.uniform(-0.5, 0.5, 2)
        lifted = rng.random() < 0.5
        spot = (1.5 * x, lifted * rng.uniform(0, 0.75) * (0.8 - z), z * depth)
        stage.place(objects.trinket(rng), spot, log_uniform(rng, 0.1, 0.5), tilt=0.5 * lifted)
    lamp = look_at(rng.uniform((-1.2, 0.6, 0.6), (1.2, 1.8, 1.6)), (0, 0.2, 0))
    return stage.scene(lamp, [(-0.5, 0.2, depth / 2 + 0.7), (0.5, 1.0, depth / 2 + 1.6)])


def random_scene(rng: Generator, photos: tuple[Path, ...] = ()) -> Scene:
    return (room, yard, street, still_life)[rng.choice(4, p=[0.27, 0.12, 0.13, 0.48])](rng, photos)
