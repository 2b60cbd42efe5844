"""Pictures of scenes, with exact depth and normals."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation.raster import rasterise
from promptmoge.simulation.scenes import Scene, random_pose
from promptmoge.simulation.shading import SUPERSAMPLING, Light, Surfaces, shade, vertex_normals

_CREASE_TAPS = 10
_SHADOW_SIZE = 768
_SHADOW_INTRINSICS = np.array([[0.3, 0, 0.5], [0, 0.3, 0.5], [0, 0, 1 / _SHADOW_SIZE]]) * _SHADOW_SIZE


@dataclass(frozen=True)
class View:
    image: np.ndarray  # [H, W, 3] uint8
    depth: np.ndarray  # [H, W] metres along the optical axis; 0 where nothing is hit
    normal: np.ndarray  # [H, W, 3] in camera axes, towards the camera
    intrinsics: np.ndarray  # [3, 3] pixels, centres at half-integers
    pose: np.ndarray  # [4, 4] camera to world, OpenCV axes


def _apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _light(scene: Scene, pose: np.ndarray) -> Light:
    projection = _SHADOW_INTRINSICS @ np.linalg.inv(scene.lamp)[:3]
    _, shadow_map = rasterise(_apply(projection, scene.mesh.vertices), scene.mesh.faces, _SHADOW_SIZE, _SHADOW_SIZE)
    position = _apply(np.linalg.inv(pose), scene.lamp[None, :3, 3])
    return Light(position, projection @ pose, shadow_map, scene.ambient, scene.penumbra)


def _creases(depth: np.ndarray) -> np.ndarray:
    """0 to 1: how far each pixel lies just behind its surroundings, where bounced light is scarce."""
    log_depth = np.log(np.maximum(depth[::2, ::2], 0.01))
    total, radii = np.zeros_like(log_depth), np.geomspace(0.008, 0.07, _CREASE_TAPS)
    for tap, radius in enumerate(radii.tolist()):
        x, y = (radius * len(log_depth) * wave(2.4 * tap) for wave in (np.cos, np.sin))
        one, opposite = (
            cv2.warpAffine(
                log_depth, np.array([[1, 0, s * x], [0, 1, s * y]]), total.shape[::-1], borderMode=cv2.BORDER_REPLICATE
            )
            for s in (1, -1)
        )
        # Each pair is judged alone, so that something far in front casts no halo that would give its depth away.
        behind = np.maximum(log_depth - (one + opposite) / 2, 0) / (0.6 * radius)
        total += behind / (1 + behind * behind * behind)
    return cv2.resize(cv2.blur(total, (3, 3)), depth.shape[::-1]) * (1.8 / _CREASE_TAPS)


def render(scene: Scene, pose: np.ndarray, intrinsics: np.ndarray, size: tuple[int, int]) -> View:
    """The scene from `pose`, `size` = (height, width) pixels large."""
    vertices, faces = _apply(np.linalg.inv(pose), scene.mesh.vertices), scene.mesh.faces
    projected = vertices @ intrinsics.T * (SUPERSAMPLING, SUPERSAMPLING, 1)
    nearest, _ = rasterise(projected, faces, size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING)
    normals = vertex_normals(vertices, faces)
    surfaces = Surfaces(vertices, normals, faces, scene.face_material, scene.materials, scene.textures, pose)
    colour, depth, normal = shade(surfaces, _light(scene, pose), nearest, intrinsics)
    colour *= (1 - scene.occlusion * _creases(depth))[..., None]
    exposure = 0.75 / max(float(np.quantile(colour[::8, ::8], 0.97)), 0.1)
    return View(cv2.convertScaleAbs(cv2.sqrt(colour * exposure), alpha=255), depth, normal, intrinsics, pose)


def outline_share(depth: np.ndarray) -> float:
    """How much of a depth map is outlines rather than smooth surface, judged at every eighth pixel."""
    return float(np.mean(np.abs(np.diff(np.log(depth[::8, ::8]), 2)) > 0.015))


def best_view(rng: Generator, scene: Scene, intrinsics: np.ndarray, size: tuple[int, int], tries: int = 16) -> View:
    """Of some hand-held views of a closed scene, the one with most outlines and nothing against the lens."""
    small = (size[0] // 8, size[1] // 8)
    glimpses = [render(scene, random_pose(rng, scene), intrinsics / [[8], [8], [1]], small) for _ in range(tries)]
    best = max(glimpses, key=lambda view: (view.depth.min() > 0.6, outline_share(view.depth.repeat(8, 1))))
    return render(scene, best.pose, intrinsics, size)
