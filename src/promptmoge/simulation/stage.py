"""A scene, and the stage on which one is put together. Metres; +Y is up.

Seeds name the scenes that S trains and validates on, so the order of random draws in this folder must not change.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from promptmoge.simulation import objects
from promptmoge.simulation.randomness import log_uniform, random_colour
from promptmoge.simulation.shapes import Mesh, merge, turn
from promptmoge.simulation.textures import TEXTURE_COUNT, texture

WALL_CLEARANCE = 0.4  # metres that cameras and the centres of furniture keep from walls


class Material(NamedTuple):
    colour: ArrayLike  # [3] 0 to 1
    tint: ArrayLike  # [3] multiplies the texture
    strength: float  # 0 is plain colour, 1 is all texture
    texture: int
    texels_per_metre: float
    axes: np.ndarray  # [3, 3] box mapping: the texture is projected along the one nearest the normal
    gloss: float


# The same as a record, which Numba can read.
MATERIAL = np.dtype(list(zip(Material._fields, ("3f8", "3f8", "f8", "i8", "f8", "(3,3)f8", "f8"), strict=True)))


@dataclass(frozen=True)
class Scene:
    mesh: Mesh
    face_material: np.ndarray  # [F] index into materials
    materials: np.ndarray  # [M] MATERIAL
    textures: np.ndarray  # [T, 2 × SIZE, SIZE, 3] mipmaps
    lamp: np.ndarray  # [4, 4] pose of the spot light that casts shadows
    ambient: float  # share of the light that no shadow blocks
    occlusion: float  # strength of the ambient occlusion
    penumbra: float  # in shadow-map pixels
    eyes: np.ndarray  # [2, 3] corners of the box where a camera may stand
    subjects: np.ndarray  # [N, 3] points worth looking at


def look_at(eye: ArrayLike, target: ArrayLike) -> np.ndarray:
    """An upright [4, 4] camera-to-world pose with OpenCV axes."""
    forward = np.subtract(target, eye, dtype=float)
    right = np.cross(forward, (1e-6, 1, 0))  # not quite vertical, so that a camera can look straight down
    down = np.cross(forward, right)
    axes = np.stack([right, down, forward], 1)
    pose = np.eye(4)
    pose[:3, :3] = axes / np.linalg.norm(axes, axis=0)
    pose[:3, 3] = eye
    return pose


class Stage:
    """Collects a scene's parts and gives each a material. A typical texel is `texel_size` metres wide."""

    def __init__(self, rng: Generator, photos: tuple[Path, ...], texel_size: float) -> None:
        self.rng = rng
        self.photos = photos
        self.texel_size = texel_size
        self.parts: list[Mesh] = []
        self.materials: list[Material] = []
        self.subjects: list[np.ndarray] = []
        # Parts that share a material meet in depth edges with little contrast, which a model must learn too.
        self.reuse_chance = rng.choice([0.05, 0.2, 0.7], p=[0.5, 0.35, 0.15])

    def _random_material(self, rotation: np.ndarray | None, plain_chance: float) -> Material:
        rng = self.rng
        if self.materials and rng.random() < self.reuse_chance:
            return self.materials[rng.integers(len(self.materials))]
        strength = rng.uniform(0, 0.15) if rng.random() < plain_chance else rng.uniform(0.4, 1)
        density = 1 / (self.texel_size * log_uniform(rng, 0.25, 3))
        tint = rng.uniform(0.9, 1.4) * rng.uniform(0.8, 1, 3)
        gloss = rng.choice([0, 0, 0.1, 0.5])
        axes = np.eye(3) if rotation is None else rotation.T
        return Material(random_colour(rng), tint, strength, int(rng.integers(TEXTURE_COUNT)), density, axes, gloss)

    def add(self, mesh: Mesh, rotation: np.ndarray | None = None, plain_chance: float = 0.4) -> None:
        """With a random material, whose texture turns with the [3, 3] `rotation`."""
        self.add_in(self._random_material(rotation, plain_chance), mesh)

    def add_in(self, material: Material, mesh: Mesh) -> None:
        self.parts.append(mesh)
        self.materials.append(material)

    def place(self, parts: list[Mesh], position: ArrayLike, size: float = 1.0, tilt: float = 0.0) -> None:
        """Adds an object with a random heading, leaning by about `tilt` radians."""
        lean = turn(*self.rng.normal(0, tilt, 3))
        rotation = lean @ turn(y=self.rng.uniform(0, 2 * np.pi))
        for part in parts:
            self.add(part.moved(position, rotation, size), rotation)
        self.subjects.append(np.add(position, (0, size / 2, 0)))

    def furnish(self, width: float, depth: float) -> None:
        """Scatters furniture and clutter over a floor centred on the origin. They may pass through each other."""
        rng = self.rng
        reach = np.array([width / 2 - WALL_CLEARANCE, 0, depth / 2 - WALL_CLEARANCE])
        for _ in range(int(width * depth * rng.uniform(0.3, 0.7)) + 2):
            self.place(objects.furniture(rng), rng.uniform(-1, 1, 3) * reach)
        for _ in range(rng.integers(3, 16)):
            self.place(objects.trinket(rng), rng.uniform(-1, 1, 3) * reach, log_uniform(rng, 0.1, 0.7))

    def scene(self, lamp: np.ndarray, eyes: ArrayLike) -> Scene:
        materials = np.array(self.materials, MATERIAL)
        used_textures, materials["texture"] = np.unique(materials["texture"], return_inverse=True)
        return Scene(
            mesh=merge(self.parts),
            face_material=np.repeat(np.arange(len(self.parts)), [len(part.faces) for part in self.parts]),
            materials=materials,
            textures=np.stack([texture(int(number), self.photos) for number in used_textures]),
            lamp=lamp,
            ambient=self.rng.uniform(0.25, 0.9),
            occlusion=max(0, self.rng.uniform(-0.3, 0.9)),
            penumbra=log_uniform(self.rng, 1, 9),
            eyes=np.asarray(eyes),
            subjects=np.array(self.subjects),
        )
