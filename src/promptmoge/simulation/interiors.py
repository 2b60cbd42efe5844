"""Scenes built on a floor layout, with furniture that stands against the walls and keeps out of the way."""

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation import objects
from promptmoge.simulation.layouts import WALL_THICKNESS, Face, Layout, rectangle
from promptmoge.simulation.shapes import Mesh, box, cloth, merge, turn
from promptmoge.simulation.stage import Scene, Stage, look_at
from promptmoge.simulation.textures import SIZE
from promptmoge.simulation.walks import along

_PANE = 1.2  # metres of glass between mullions, at most. Glass is not drawn: a LiDAR sees through it.
_PIECES_PER_SQUARE_METRE = 0.9  # tried; about half find room
_ELBOW_ROOM = 0.3  # metres between furniture and the walk
_LOW = 0.95  # metres; the phone passes over anything lower


def against(face: Face, mesh: Mesh, position: float = 0.0) -> Mesh:
    """Moves a mesh whose X runs along a wall, and whose +Z points into the room, to `position` on the face."""
    x, z = face.at(position)
    return mesh.moved((x, 0, z), turn(y=-np.arctan2(face.direction[1], face.direction[0])))


def _block(left: float, right: float, bottom: float, top: float, back: float, front: float) -> Mesh:
    low, high = np.array([(left, bottom, back), (right, top, front)])
    return box(high - low, (low + high) / 2)


def wall_and_trim(face: Face, height: float) -> tuple[Mesh, Mesh]:
    """The room's half of the wall, with its holes; and its skirting and mullions."""
    back = -WALL_THICKNESS / 2
    wall, trim = [], []
    piers = np.reshape([0, *(end for *ends, _ in face.holes for end in ends), face.length], (-1, 2))
    for left, right in piers:
        wall.append(_block(left, right, 0, height, back, 0))
        trim.append(_block(left, right, 0, 0.09, 0, 0.015))
    for left, right, opening in face.holes:
        wall.append(_block(left, right, opening.top, height, back, 0))
        if opening.bottom > 0:
            wall.append(_block(left, right, 0, opening.bottom, back, 0))
            for x in np.linspace(left, right, int(opening.width / _PANE) + 2):
                trim.append(_block(x - 0.025, x + 0.025, opening.bottom, opening.top, back, -0.02))
    return against(face, merge(wall)), against(face, merge(trim))


def floor_ceiling_and_sky(layout: Layout) -> tuple[Mesh, Mesh, Mesh]:
    corners = np.vstack([*layout.rooms, *layout.beyond])
    (left, back), (right, front) = corners.min(0) - WALL_THICKNESS, corners.max(0) + WALL_THICKNESS
    floor = _block(left, right, -0.1, 0, back, front)
    return floor, floor.moved((0, layout.height + 0.1, 0)), box((80, 80, 80))


def light(stage: Stage, layout: Layout) -> Scene:
    """The finished scene, with a lamp in the middle of the first room."""
    x, z = layout.rooms[0].mean(0)
    (left, near), (right, far) = layout.route.min(0), layout.route.max(0)
    lamp = look_at((x, layout.height - 0.1, z), (x + 0.1, 0, z))
    return stage.scene(lamp, [(left, 1.2, near), (right, 1.6, far)])


def _wardrobe(rng: Generator) -> list[Mesh]:
    width, height, depth = rng.uniform((0.8, 1.8, 0.45), (1.8, 2.1, 0.62))
    return [box((width, height, depth), (0, height / 2, 0))]


def _distances(outline: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[N] signed distances of [N, 2] points from a polygon, positive inside."""
    return np.array([cv2.pointPolygonTest(outline.astype(np.float32), point, True) for point in points.tolist()])


def _decorate(stage: Stage, face: Face) -> None:
    """Posters, pictures, cupboards and curtains, clear of doorways and glass."""
    rng = stage.rng
    for _ in range(rng.poisson(face.length / 2)):
        width, height = rng.uniform(0.3, 1.2, 2)
        position = rng.uniform(0, face.length)
        taken = [(-np.inf, 0), *(hole[:2] for hole in face.holes), (face.length, np.inf)]
        if any(left - width / 2 - 0.1 < position < right + width / 2 + 0.1 for left, right in taken):
            continue
        hanging = box((width, height, rng.choice([0.004, 0.06, 0.5], p=[0.5, 0.35, 0.15])))
        if rng.random() < 0.15:
            hanging = cloth(rng, width, 1.8, 0.03).moved((0, 0, 0.15))
        stage.add(against(face, hanging.moved((0, rng.uniform(1, 1.4), 0)), position), plain_chance=0.1)


def _furnish(stage: Stage, layout: Layout, room: np.ndarray) -> None:
    """Rejection sampling: a piece stays if it is inside the room, and clear of the walk and the doorways."""
    rng, faces = stage.rng, list(layout.faces(room))
    walk = along(layout.route, 100)
    doorways = np.array([opening.centre for opening in layout.openings if opening.bottom == 0]).reshape(-1, 2)
    for _ in range(int(cv2.contourArea(room.astype(np.float32)) * _PIECES_PER_SQUARE_METRE)):
        parts = _wardrobe(rng) if rng.random() < 0.12 else objects.furniture(rng)
        vertices = merge(parts).vertices
        low, high = vertices.min(0), vertices.max(0)
        face = faces[rng.integers(len(faces))]
        position = rng.uniform(0, face.length)
        gap = 0.03 if rng.random() < 0.7 else rng.uniform(0.3, 1.5)
        corners = rectangle(low[0], gap, high[0], gap + high[2] - low[2])  # along the face, and away from it
        footprint = face.at(position) + corners @ np.stack([face.direction, face.inward])
        blocks_walk = high[1] > _LOW and (_distances(footprint, walk) > -_ELBOW_ROOM).any()
        blocks_door = (_distances(footprint, doorways) > -0.7).any()
        if blocks_walk or blocks_door or (_distances(room, footprint) < 0).any():
            continue
        for part in parts:
            stage.add(against(face, part.moved((0, 0, gap - low[2])), position))
        stage.subjects.append(np.insert(footprint.mean(0), 1, high[1] / 2))


def interior(rng: Generator, layout: Layout) -> Scene:
    """The layout with random furniture and finishes. Its floor is y = 0."""
    stage = Stage(rng, (), texel_size=2.5 / SIZE)
    for part, plain_chance in zip(floor_ceiling_and_sky(layout), (0.1, 0.8, 1), strict=True):
        stage.add(part, plain_chance=plain_chance)
    for room in (*layout.rooms, *layout.beyond):
        for face in layout.faces(room):
            wall, trim = wall_and_trim(face, layout.height)
            stage.add(wall, plain_chance=0.6)
            stage.add(trim, plain_chance=0.9)
            _decorate(stage, face)
        _furnish(stage, layout, room)
    return light(stage, layout)
