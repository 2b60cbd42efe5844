"""Floor layouts whose true walls are known: rooms, corridors and flats. Points are (x, z) in metres."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

WALL_THICKNESS = 0.12
_DOOR_HEIGHT = 2.05
_DOOR_WIDTHS = (0.75, 1.0)


class Opening(NamedTuple):
    """A hole through every wall face within a wall's thickness of its centre."""

    centre: np.ndarray  # [2]
    width: float
    bottom: float = 0.0  # 0 for a doorway; above that it is glazed
    top: float = _DOOR_HEIGHT


class Face(NamedTuple):
    """One side of a room, from corner to corner."""

    start: np.ndarray  # [2]
    direction: np.ndarray  # [2] unit
    length: float
    holes: list[tuple[float, float, Opening]]  # where each begins and ends along it, in order

    @property
    def inward(self) -> np.ndarray:
        return np.array([-self.direction[1], self.direction[0]])

    def at(self, along: float) -> np.ndarray:
        return self.start + along * self.direction


@dataclass(frozen=True)
class Layout:
    rooms: list[np.ndarray]  # each [N, 2] corners, with a positive signed area
    openings: list[Opening]
    route: np.ndarray  # [N, 2] waypoints of a walk through all of `rooms`
    height: float
    beyond: tuple[np.ndarray, ...] = ()  # rooms that are seen only through doors and glass

    def faces(self, room: np.ndarray) -> Iterator[Face]:
        for start, end in zip(room, np.roll(room, -1, 0), strict=True):
            length = float(np.linalg.norm(end - start))
            face = Face(start, (end - start) / length, length, [])
            for opening in self.openings:
                along = float((opening.centre - start) @ face.direction)
                if 0 < along < length and abs((opening.centre - start) @ face.inward) < WALL_THICKNESS:
                    face.holes.append((along - opening.width / 2, along + opening.width / 2, opening))
            face.holes.sort(key=lambda hole: hole[0])
            yield face

    def walls(self) -> np.ndarray:
        """[N, 2, 2] the ends of each wall, which stops at corners and doorways. Glass counts as wall."""
        walls = []
        for room in self.rooms:
            for face in self.faces(room):
                doorways = [end for *ends, opening in face.holes if opening.bottom == 0 for end in ends]
                walls += [face.at(along) for along in (0, *doorways, face.length)]
        return np.reshape(walls, (-1, 2, 2))

    def floor_area(self) -> float:
        """By the shoelace formula."""
        return float(sum(np.linalg.det(np.stack([room, np.roll(room, -1, 0)], 1)).sum() / 2 for room in self.rooms))

    def turned(self, angle: float) -> "Layout":
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        return replace(
            self,
            rooms=[room @ rotation for room in self.rooms],
            openings=[opening._replace(centre=opening.centre @ rotation) for opening in self.openings],
            route=self.route @ rotation,
            beyond=tuple(room @ rotation for room in self.beyond),
        )


def rectangle(left: float, near: float, right: float, far: float) -> np.ndarray:
    return np.array([(left, near), (right, near), (right, far), (left, far)], float)


def circuit(room: np.ndarray) -> np.ndarray:
    """[N + 1, 2] once round the middle of a convex room."""
    centre = room.mean(0)
    return centre + 0.3 * (room[[*range(len(room)), 0]] - centre)


def _door(rng: Generator, centre: ArrayLike) -> Opening:
    return Opening(np.asarray(centre, float), rng.uniform(*_DOOR_WIDTHS))


def _single_room(rng: Generator, corners: ArrayLike, route: np.ndarray) -> Layout:
    """With a door to a hall in its first side, which runs along +x from the origin, and a window in its last."""
    room = np.array(corners, float)
    width, depth = room[1, 0], room[-1, 1]
    door = _door(rng, (rng.uniform(1.2, width - 1.2), -WALL_THICKNESS / 2))
    window = Opening(np.array([-WALL_THICKNESS / 2, depth / 2]), rng.uniform(0.8, 1.8), bottom=0.9)
    hall = rectangle(-1, -rng.uniform(1.3, 3), width + 1, -WALL_THICKNESS)
    return Layout([room], [door, window], route, rng.uniform(2.35, 3.0), (hall,))


def box_room(rng: Generator) -> Layout:
    room = rectangle(0, 0, *rng.uniform(3, 6, 2))
    return _single_room(rng, room, circuit(room))


def slanted_room(rng: Generator) -> Layout:
    """One wall is 7° or more out of square, and one corner is cut off."""
    width, depth, slant, cut = rng.uniform((3.5, 3.8, 0.8, 0.8), (5.5, 5.5, 1.5, 1.3))
    room = np.array([(0, 0), (width, 0), (width + slant, depth), (cut, depth), (0, depth - cut)])
    return _single_room(rng, room, circuit(room))


def l_shaped_room(rng: Generator) -> Layout:
    width, depth, arm_width, arm_depth = rng.uniform((4.5, 4.5, 2.2, 2.2), (7, 7, 3.3, 3.3))
    corners = [(0, 0), (width, 0), (width, arm_depth), (arm_width, arm_depth), (arm_width, depth), (0, depth)]
    x, z = arm_width / 2, arm_depth / 2
    there = np.array([(width - 1.3, z), (x, z), (x, depth - 1.3)])
    return _single_room(rng, corners, np.vstack([there, there[-2::-1] + 0.2]))


def corridor(rng: Generator) -> Layout:
    """Offices lie along one side, behind glass or a door. The walk enters none of them."""
    length, width = rng.uniform((8, 1.4), (14, 2.4))
    offices, openings = [], []
    partitions = np.linspace(0, length, int(length / 3.5) + 1)
    for left, right in zip(partitions, partitions[1:] - WALL_THICKNESS, strict=False):
        offices.append(rectangle(left, -3.5, right, -WALL_THICKNESS))
        centre = np.array([(left + right) / 2, -WALL_THICKNESS / 2])
        glass = Opening(centre, right - left - 0.4, bottom=0.03, top=2.2)
        openings.append(glass if rng.random() < 0.6 else _door(rng, centre))
    there_and_back = np.array([(1.2, 0.45 * width), (length - 1.2, 0.5 * width), (length / 2, 0.55 * width)])
    return Layout([rectangle(0, 0, length, width)], openings, there_and_back, rng.uniform(2.35, 3.0), tuple(offices))


def flat(rng: Generator) -> Layout:
    """A large room with doors to two small ones."""
    large_width, small_width, depth, share = rng.uniform((3.2, 2.5, 5.4, 0.43), (4.5, 3.5, 6.8, 0.57))
    left, split = large_width + WALL_THICKNESS, share * depth
    large = rectangle(0, 0, large_width, depth)
    small_rooms = [
        rectangle(left, 0, left + small_width, split),
        rectangle(left, split + WALL_THICKNESS, left + small_width - rng.choice([0, 0.6]), depth),
    ]
    doors, route = [], [circuit(large)]
    for room in small_rooms:
        doors.append(_door(rng, (left - WALL_THICKNESS / 2, room[:, 1].mean() + rng.uniform(-0.15, 0.15))))
        way_in = doors[-1].centre + np.array([(-0.7, 0), (0.7, 0)])
        route += [way_in, circuit(room), way_in[::-1]]
    return Layout([large, *small_rooms], doors, np.vstack(route), rng.uniform(2.35, 3.0))


KINDS = (box_room, l_shaped_room, slanted_room, corridor, flat)
