"""Pictures of scenes, with exact depth and normals."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.geometry.poses import transform
from promptmoge.simulation.raster import rasterise
from promptmoge.simulation.scenes import random_pose
from promptmoge.simulation.shading import SUPERSAMPLING, Light, Surfaces, shade, vertex_normals
from promptmoge.simulation.stage import Scene

_OCCLUSION_RADII = np.geomspace(0.008, 0.07, 10).tolist()  # shares of the picture's height
_GOLDEN_ANGLE = 2.4  # radians; spreads a spiral's taps evenly
_WHITE_QUANTILE, _WHITE_LEVEL = 0.97, 0.75  # auto-exposure brings this quantile to this linear level
_OUTLINE_CURVATURE = 0.015  # second difference of log depth
_NEAREST_SUBJECT = 0.6  # metres; anything nearer is against the lens
_SHADOW_SIZE = 768  # pixels, which span 118°
_SHADOW_INTRINSICS = np.array([[0.3, 0, 0.5], [0, 0.3, 0.5], [0, 0, 1 / _SHADOW_SIZE]]) * _SHADOW_SIZE


@dataclass(frozen=True)
class View:
    image: np.ndarray  # [H, W, 3] uint8
    depth: np.ndarray  # [H, W] metres along the optical axis; 0 where nothing is hit
    normal: np.ndarray  # [H, W, 3] in camera axes, towards the camera
    intrinsics: np.ndarray  # [3, 3] pixels, centres at half-integers
    pose: np.ndarray  # [4, 4] camera to world, OpenCV axes


def _light(scene: Scene, pose: np.ndarray) -> Light:
    projection = _SHADOW_INTRINSICS @ np.linalg.inv(scene.lamp)[:3]
    projected = transform(projection, scene.mesh.vertices)
    _, shadow_map = rasterise(projected, scene.mesh.faces, _SHADOW_SIZE, _SHADOW_SIZE)
    position = transform(np.linalg.inv(pose), scene.lamp[None, :3, 3])
    return Light(position, projection @ pose, shadow_map, scene.ambient, scene.penumbra)


def _shifted(picture: np.ndarray, x: float, y: float) -> np.ndarray:
    shift = np.array([[1, 0, x], [0, 1, y]])
    return cv2.warpAffine(picture, shift, picture.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def _ambient_occlusion(depth: np.ndarray) -> np.ndarray:
    """[H, W] 0 to 1, in screen space: how far each pixel lies just behind its surroundings."""
    log_depth = np.log(np.maximum(depth[::2, ::2], 0.01))
    total = np.zeros_like(log_depth)
    for tap, radius in enumerate(_OCCLUSION_RADII):
        x = radius * len(log_depth) * np.cos(_GOLDEN_ANGLE * tap)
        y = radius * len(log_depth) * np.sin(_GOLDEN_ANGLE * tap)
        surroundings = (_shifted(log_depth, x, y) + _shifted(log_depth, -x, -y)) / 2
        behind = np.maximum(log_depth - surroundings, 0) / (0.6 * radius)
        # The falloff keeps something far in front from casting a halo, which would give its depth away.
        total += behind / (1 + behind * behind * behind)
    return cv2.resize(cv2.blur(total, (3, 3)), depth.shape[::-1]) * (1.8 / len(_OCCLUSION_RADII))


def render(scene: Scene, pose: np.ndarray, intrinsics: np.ndarray, size: tuple[int, int]) -> View:
    """The scene from `pose`, `size` = (height, width) pixels large."""
    vertices = transform(np.linalg.inv(pose), scene.mesh.vertices)  # [V, 3] in the camera's axes
    faces = scene.mesh.faces
    projected = vertices @ intrinsics.T * (SUPERSAMPLING, SUPERSAMPLING, 1)
    nearest, _ = rasterise(projected, faces, size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING)
    normals = vertex_normals(vertices, faces)
    surfaces = Surfaces(vertices, normals, faces, scene.face_material, scene.materials, scene.textures, pose)
    colour, depth, normal = shade(surfaces, _light(scene, pose), nearest, intrinsics)
    colour *= (1 - scene.occlusion * _ambient_occlusion(depth))[..., None]
    exposure = _WHITE_LEVEL / max(float(np.quantile(colour[::8, ::8], _WHITE_QUANTILE)), 0.1)
    image = cv2.convertScaleAbs(cv2.sqrt(colour * exposure), alpha=255)  # a gamma of 2
    return View(image, depth, normal, intrinsics, pose)


def outline_share(depth: np.ndarray) -> float:
    """How much of a depth map is outlines rather than smooth surface, judged at every eighth pixel."""
    curvature = np.diff(np.log(depth[::8, ::8]), 2)
    return float(np.mean(np.abs(curvature) > _OUTLINE_CURVATURE))


def best_view(rng: Generator, scene: Scene, intrinsics: np.ndarray, size: tuple[int, int], tries: int = 16) -> View:
    """Of some hand-held views of a closed scene, the one with most outlines and nothing against the lens."""
    small = (size[0] // 8, size[1] // 8)
    glimpses = [render(scene, random_pose(rng, scene), intrinsics / [[8], [8], [1]], small) for _ in range(tries)]
    best = max(glimpses, key=lambda view: (view.depth.min() > _NEAREST_SUBJECT, outline_share(view.depth.repeat(8, 1))))
    return render(scene, best.pose, intrinsics, size)
