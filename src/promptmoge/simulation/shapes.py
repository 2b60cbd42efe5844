"""Triangle meshes of simple and lumpy things. +Y is up."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from promptmoge.simulation.randomness import smooth_noise


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]; faces that share a vertex are shaded as one smooth surface

    def moved(self, offset: ArrayLike = 0.0, rotation: np.ndarray | None = None, scale: ArrayLike = 1.0) -> "Mesh":
        """Scaled, then rotated, then offset."""
        vertices = self.vertices * np.asarray(scale)
        if rotation is not None:
            vertices = vertices @ rotation.T
        return Mesh(vertices + np.asarray(offset), self.faces)


def merge(meshes: list[Mesh]) -> Mesh:
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))


def turn(x: float = 0.0, y: float = 0.0, z: float = 0.0) -> np.ndarray:
    """The rotation matrix of an axis-angle vector."""
    return cv2.Rodrigues(np.array([x, y, z], float))[0]


@cache
def _grid_faces(rows: int, columns: int, closed: bool) -> np.ndarray:
    index = np.arange(rows * columns).reshape(rows, columns)
    if closed:
        index = np.hstack([index, index[:, :1]])
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def surface(points: np.ndarray, closed: bool = False) -> Mesh:
    """A mesh through a [rows, columns, 3] lattice; `closed` joins the last column to the first."""
    return Mesh(points.reshape(-1, 3), _grid_faces(points.shape[0], points.shape[1], closed))


@cache
def _unit_cube() -> Mesh:
    side = np.array([[[-0.5, -0.5, 0.5], [0.5, -0.5, 0.5]], [[-0.5, 0.5, 0.5], [0.5, 0.5, 0.5]]])
    return merge([surface(np.roll(side * sign, axis, -1)) for axis in range(3) for sign in (1, -1)])


def box(size: ArrayLike, centre: ArrayLike = 0.0, rotation: np.ndarray | None = None) -> Mesh:
    return _unit_cube().moved(centre, rotation, size)


def lathe(radii: ArrayLike, heights: ArrayLike, sides: int = 28) -> Mesh:
    """A surface of revolution about the Y axis."""
    angle = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    radius = np.asarray(radii, float)[:, None]  # [N, 1]
    height = np.asarray(heights, float)[:, None]  # [N, 1]
    x, y, z = np.broadcast_arrays(radius * np.cos(angle), height, radius * np.sin(angle))  # [N, sides]
    return surface(np.stack([x, y, z], -1), closed=True)


def blob(rng: Generator, size: ArrayLike, squareness: float = 0.0, lumpiness: float = 0.0) -> Mesh:
    """A superellipsoid that `squareness` (0 to 1) rounds into a cushion and `lumpiness` dents into a rock."""
    latitude = np.linspace(0, np.pi, 20)
    ball = lathe(np.sin(latitude), np.cos(latitude), 32)
    power = 2 + 8 * squareness
    points = ball.vertices / (np.abs(ball.vertices) ** power).sum(1, keepdims=True) ** (1 / power)
    frequencies = rng.normal(0, 2.8, (3, 8))
    phases = rng.uniform(0, 2 * np.pi, 8)
    waves = np.sin(ball.vertices @ frequencies + phases).mean(1, keepdims=True)  # [V, 1]
    return Mesh(points * (1 + lumpiness * waves) * np.asarray(size) / 2, ball.faces)


def tube(path: ArrayLike, radius: float, sides: int = 8) -> Mesh:
    """A rod or cable along [N, 3] points."""
    points = np.asarray(path, float)
    along = np.gradient(points, axis=0)
    along /= np.linalg.norm(along, axis=1, keepdims=True) + 1e-12
    # Crossing with the axis that the path follows least keeps the rings from twisting.
    reference = np.eye(3)[np.abs(along).max(0).argmin()] + 0.01
    across = np.cross(along, reference)
    across /= np.linalg.norm(across, axis=1, keepdims=True) + 1e-12
    angle = np.linspace(0, 2 * np.pi, sides, endpoint=False)[:, None]
    ring = np.cos(angle) * across[:, None] + np.sin(angle) * np.cross(along, across)[:, None]  # [N, sides, 3]
    return surface(points[:, None] + radius * ring, closed=True)


def curve(knots: ArrayLike, points: int = 20) -> np.ndarray:
    """[points, 3] along the Bézier curve of [N, 3] control points, by de Casteljau's algorithm."""
    path = np.asarray(knots, float)[:, None]
    t = np.linspace(0, 1, points)[:, None]
    while len(path) > 1:
        path = (1 - t) * path[:-1] + t * path[1:]
    return path[0]


def leaf(spine: np.ndarray, width: np.ndarray) -> Mesh:
    """A pointed blade along an [N, 3] spine; `width` is the vector across its widest part."""
    half = np.sin(np.linspace(0.15, np.pi, len(spine)))[:, None] * width / 2
    return surface(np.stack([spine - half, spine + half], 1))


def cloth(rng: Generator, width: float, height: float, fold_depth: float) -> Mesh:
    """A sheet in the XY plane with folds about `fold_depth` deep."""
    knots = 56
    x, y = np.meshgrid(np.linspace(-0.5, 0.5, knots), np.linspace(-0.5, 0.5, knots))
    swell = smooth_noise(rng, x.shape, rng.uniform(6, 24))
    folds = np.sin(rng.uniform(8, 60) * (x + rng.normal(0, 0.4) * y) + 1.5 * swell)
    z = fold_depth * (swell + rng.random() * folds)
    overhang = z * rng.normal(0, 0.7)  # shears the folds, so that they hide one another
    return surface(np.stack([x * width + overhang, y * height, z], -1))


def cutout(rng: Generator, size: float) -> Mesh:
    """A flat piece in the XY plane with a ragged, lobed or polygonal outline."""
    corners = rng.choice([3, 4, 5, 7, 16, 64])
    angle = np.linspace(0, 2 * np.pi, corners, endpoint=False)[:, None]
    lobes = np.sin(angle * rng.integers(1, 9, 4) + rng.uniform(0, 2 * np.pi, 4)).mean(1, keepdims=True)
    rim = size / 2 * (1 + 0.8 * lobes) * np.hstack([np.cos(angle), np.sin(angle), np.zeros_like(angle)])
    return surface(np.stack([np.zeros_like(rim), rim]), closed=True)
