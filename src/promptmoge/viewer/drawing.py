"""Things in one tab's 3-D scene. Drawing under a name replaces what had that name."""

from typing import Any

import numpy as np

from promptmoge.io.gltf import glb_bytes
from promptmoge.plans.types import FloorPlan
from promptmoge.plans.units import length_text
from promptmoge.types.surface import Surface, Viewpoint
from promptmoge.viewer.layers import PHOTO, Layer, Shown
from promptmoge.viewer.picking import off_ray
from promptmoge.viewer.ruler import Measurement

SceneApi = Any  # viser's
_RULER, _CAMERA, _PATH = (255, 0, 200), (30, 110, 230), (250, 140, 20)
_PLAN_COLOURS = {"walls": (20, 20, 20), "doorways": (40, 170, 80), "glazing": (60, 160, 230), "unseen": (200, 50, 40)}
_POINT_SIZE = 2.2  # spacings; closes the gaps on a slanted surface
_CAMERA_SIZE = 0.018  # of the scene's diagonal
_SHORTEST_LABELLED = 0.5  # metres
_OVERLAY = 0.15  # of the distance from the eye


def _lines(scene: SceneApi, name: str, ends: np.ndarray, colour: tuple[int, ...], pixels: float) -> None:
    if len(ends):
        scene.add_line_segments(name, np.asarray(ends), colour, thickness=pixels, thickness_units="screen")


def erase(scene: SceneApi, name: str) -> None:
    scene.add_frame(name, show_axes=False).remove()  # with all below it, whether or not it was there


def draw_layer(scene: SceneApi, layer: Layer, colouring: str) -> None:
    colours = layer.colourings[colouring].colours
    if not len(layer.points if layer.faces is None else layer.faces):
        erase(scene, "/shown")
    elif layer.faces is None:
        size = _POINT_SIZE * layer.spacing
        scene.add_point_cloud(
            "/shown", layer.points, colours, point_size=size, precision="float32", point_shading="flat"
        )
    else:
        surface = Surface(layer.points, layer.faces, colours, layer.texture if colouring == PHOTO else None)
        scene.add_glb("/shown", glb_bytes(surface), cast_shadow=False, receive_shadow=False)


def _frustums(shown: Shown) -> np.ndarray:
    """[C, 5, 3] each camera's centre, and the corners of its picture."""
    assert shown.box is not None
    size = _CAMERA_SIZE * np.linalg.norm(shown.box[1] - shown.box[0])
    corners = np.array([(0, 0, 0), (-1, -1, 1), (1, -1, 1), (1, 1, 1), (-1, 1, 1)])
    frustums = []
    for _, pose, field_of_view, aspect in shown.cameras:
        half_height = np.tan(field_of_view / 2)
        frustums.append(size * corners * (aspect * half_height, half_height, 1) @ pose[:3, :3].T + pose[:3, 3])
    return np.array(frustums)


def draw_cameras(scene: SceneApi, shown: Shown) -> None:
    frustums = _frustums(shown)
    edges = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1)]
    _lines(scene, "/cameras/frustums", frustums[:, edges].reshape(-1, 2, 3), _CAMERA, 1.5)
    _lines(scene, "/cameras/path", np.stack([frustums[:-1, 0], frustums[1:, 0]], 1), _PATH, 2.5)


def camera_under(shown: Shown, origin: np.ndarray, direction: np.ndarray) -> Viewpoint | None:
    """The camera whose middle is nearest a click's ray, if the ray passes through it and does not start in it."""
    frustums = _frustums(shown)
    size = np.linalg.norm(frustums[:, 1:].mean(1) - frustums[:, 0], axis=1)
    along, aside = off_ray(frustums.mean(1) - origin, direction)
    aside[(along < 2 * size) | (aside > 0.7 * size)] = np.inf
    return shown.cameras[aside.argmin()] if np.isfinite(aside.min()) else None


def plan_lines(plan: FloorPlan) -> dict[str, np.ndarray]:
    """[N, 2, 3] by kind."""
    ends = {kind: [(s.start, s.end) for s in plan.segments(kind)] for kind in _PLAN_COLOURS}  # type: ignore[arg-type]
    return {kind: plan.to_world(np.reshape(pairs, (-1, 2))).reshape(-1, 2, 3) for kind, pairs in ends.items()}


def draw_labels(scene: SceneApi, measurements: dict[int, Measurement], plan: FloorPlan | None) -> None:
    labels = [(f"{number}: {each}", each.ends.mean(0)) for number, each in measurements.items()]
    if plan is not None:
        walls = [wall for wall in plan.walls if wall.length >= _SHORTEST_LABELLED]
        places = [(wall.start + wall.end) / 2 + 0.25 * wall.inward for wall in walls]
        labels += [(length_text(w.length, "metres"), plan.to_world([p])[0]) for w, p in zip(walls, places, strict=True)]
    erase(scene, "/labels")
    for number, (text, position) in enumerate(labels):
        scene.add_label(f"/labels/{number}", text, position=position, anchor="bottom-center")


def draw_lines(
    scene: SceneApi, rulers: list[np.ndarray], first_end: np.ndarray | None, plan: FloorPlan | None, eye: np.ndarray
) -> None:
    """Viser cannot draw a line over a surface. So each is drawn twice: in place, and slid along the rays towards `eye`,
    where it looks the same and nothing is in front of it. The copy, `/overlay`, is right only for that eye."""
    points = np.reshape([*np.reshape(rulers, (-1, 3)), *([] if first_end is None else [first_end])], (-1, 1, 3))
    strokes = [(np.array(rulers), _RULER, 3.0), (points + np.array([[0], [1e-4]]), _RULER, 10.0)]  # round caps: dots
    for order, (kind, ends) in enumerate(plan_lines(plan).items() if plan else ()):
        strokes.append((ends + np.array([0, 0.002 * order, 0]), _PLAN_COLOURS[kind], 4.0))
    erase(scene, "/lines")
    erase(scene, "/overlay")
    for number, (ends, colour, pixels) in enumerate(strokes):
        if len(ends):
            _lines(scene, f"/lines/{number}", ends, colour, pixels)
            _lines(scene, f"/overlay/{number}", eye + _OVERLAY * (ends - eye), colour, pixels)
