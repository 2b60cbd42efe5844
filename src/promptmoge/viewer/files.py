"""Meshes, clouds, plans and single results as content."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from promptmoge.geometry.camera import rescale
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import FLIP_YZ, transform
from promptmoge.geometry.support import supported
from promptmoge.io.meshes import read_surface
from promptmoge.io.reading import reading
from promptmoge.io.results import AXES, read_result
from promptmoge.plans.files import read_plan
from promptmoge.plans.types import FloorPlan
from promptmoge.reconstruction.levelling import turn_to_y_up
from promptmoge.types.exceptions import InputError
from promptmoge.types.surface import Surface
from promptmoge.viewer import layers
from promptmoge.viewer.content import Content, one_frame
from promptmoge.viewer.layers import PHOTO, Colouring, Layer, Shown

_HEADER_BYTES = 1024
_MAX_POINTS = 5_000_000  # of a cloud; a browser's tab has no memory for many more
_FAR = 1000.0  # metres from the origin, past which the page's float32 loses tenths of a millimetre
# The axes that may be up, each with a weight for how often it is.
_UPS = {"y": ((0, 1, 0), 1.0), "z": ((0, 0, 1), 0.8), "-y": ((0, -1, 0), 0.3)}
_SLICES, _FLOOR_SLICES = 40, 6
_ASSUMED_CEILING = 2.4  # metres, for drawing the walls of a plan that has none


def of_result(folder: Path) -> Content:
    frame, depth, uncertainty = read_result(folder)
    support = None if frame.depth is None else supported(frame.depth, frame.confidence, depth.shape)
    view = DepthMap(depth, rescale(frame.intrinsics, frame.image.shape, depth.shape), np.eye(4), support, uncertainty)
    name = folder.resolve().name
    shown = one_frame(name, view, frame.orientation, frame)
    return Content(name, [name], lambda _: shown)


def _likely_up(points: np.ndarray) -> str:
    """A floor is a thin slice, near the bottom, that holds many of the points."""

    def floor_share(name: str) -> float:
        axis, weight = _UPS[name]
        heights = points @ axis
        counts, _ = np.histogram(heights, _SLICES, tuple(np.quantile(heights, (0.002, 0.998))))
        return weight * counts[:_FLOOR_SLICES].max()

    return max(_UPS, key=floor_share)


def _is_in_camera_axes(path: Path) -> bool:
    with reading(path, "mesh") as file:
        return AXES.encode() in file.read(_HEADER_BYTES)


def _camera_cloud(name: str, points: np.ndarray, colours: np.ndarray) -> Shown:
    """Seen from its own camera, as a frame is."""
    depths = np.maximum(points[:, 2], 1e-3)
    colourings = {PHOTO: Colouring(colours), "Depth": layers.by_depth(depths, layers.depth_range(depths))}
    layer = Layer(transform(FLIP_YZ, points), colourings, _spacing(points))
    return Shown(name, {"Result": layer}, np.zeros(3), np.array([0, 0, -np.median(depths)]))


def _spacing(points: np.ndarray) -> float:
    """As if they covered a square as wide as their box's diagonal."""
    return float(np.linalg.norm(np.ptp(layers.bounding_box(points), axis=0)) / np.sqrt(len(points))) + 1e-6


def _floor_plan(surface: Surface) -> FloorPlan:
    from promptmoge.plans.plan import floor_plan

    return floor_plan(surface)


def of_surface(path: Path, up: Literal["auto", "y", "z"]) -> Content:
    surface = read_surface(path)
    is_mesh, is_finite = len(surface.faces) > 0, np.isfinite(surface.vertices).all(1)
    if not (is_finite.all() if is_mesh else is_finite.any()):
        raise InputError(f"{path}: has vertices that are not finite numbers")
    if not is_mesh:
        kept = np.flatnonzero(is_finite)[:: len(is_finite) // _MAX_POINTS + 1]
        surface = replace(surface, vertices=surface.vertices[kept], colours=surface.colours[kept])
        if up == "auto" and _is_in_camera_axes(path):
            return Content(path.name, whole=_camera_cloud(path.name, surface.vertices, surface.colours))

    axis: str = up
    if up == "auto":
        spread = surface.spread(100_000)[0] if is_mesh else surface.vertices
        axis = "y" if path.suffix.lower() == ".glb" else _likely_up(spread)
    pose = turn_to_y_up(np.array(_UPS[axis][0], float))
    if np.linalg.norm(centre := surface.vertices.mean(0)) > _FAR:
        pose[:3, 3] = -pose[:3, :3] @ centre
    cameras = tuple(camera._replace(pose=pose @ camera.pose) for camera in surface.cameras)
    surface = replace(surface, vertices=transform(pose, surface.vertices), cameras=cameras)

    faces = surface.faces if is_mesh else None
    layer = Layer(surface.vertices, {PHOTO: Colouring(surface.colours)}, _spacing(surface.vertices), faces)
    note = f"Took {axis.upper()} as up; --up says otherwise." if up == "auto" and axis != "y" else ""
    shown = layers.whole(path.name, replace(layer, texture=surface.texture), cameras, note)
    return Content(path.name, whole=shown, plan=cache(lambda: _floor_plan(surface)) if is_mesh else None)


def of_plan(path: Path) -> Content:
    """Its walls, raised to the ceiling."""
    plan = replace(read_plan(path), plan_to_world=turn_to_y_up(np.array([0, 0, 1.0])))
    feet = plan.to_world(np.reshape([(wall.start, wall.end) for wall in plan.walls], (-1, 2))).reshape(-1, 2, 3)
    tops = np.add(feet, (0, plan.ceiling_height or _ASSUMED_CEILING, 0))
    corners = np.concatenate([feet, tops], 1).reshape(-1, 3)  # four a wall: its feet, then its tops
    faces = (4 * np.arange(len(feet))[:, None] + (0, 2, 1, 1, 2, 3)).reshape(-1, 3)
    greys = np.repeat([200 + 25 * wall.inward @ (0.6, 0.8) for wall in plan.walls], 12).astype(np.uint8)
    layer = Layer(corners, {"Shape": Colouring(greys.reshape(-1, 3))}, 0.0, faces)
    return Content(path.name, whole=layers.whole(path.name, layer), plan=lambda: plan, opens_on_plan=True)
