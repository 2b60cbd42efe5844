"""Scans of a scene: where a person would carry the phone, and where its tracker would think they did."""

import numpy as np
from numpy.random import Generator

from promptmoge.simulation.shapes import turn
from promptmoge.simulation.stage import Scene, look_at

_EYE_HEIGHT = 1.45  # metres
_STRIDE = 0.2  # metres a frame
_FRAMES_PER_TURN = 15  # leaves two thirds of a phone's picture in the next one
_NOD = 0.42  # radians; shows the floor's edge and the ceiling's from 2 m away


def loop(scene: Scene, frames: int) -> list[np.ndarray]:
    """Once round the room, looking across it and nodding between the floor and the ceiling."""
    centre = scene.eyes.mean(0)
    reach = np.ptp(scene.eyes, axis=0) / 2
    poses = []
    for angle in np.linspace(0, 2 * np.pi, frames, endpoint=False):
        eye = centre + 0.6 * reach * (np.cos(angle), 0.5, np.sin(angle))
        nod = 0.45 * np.sin(3 * angle) - 0.3
        gaze = np.array([-np.cos(angle + 0.5), nod, -np.sin(angle + 0.5)])
        poses.append(look_at(eye, eye + gaze))
    return poses


def along(route: np.ndarray, count: int) -> np.ndarray:
    """[count, 2] evenly spaced points on the line through [N, 2] waypoints."""
    travelled = np.append(0, np.linalg.norm(np.diff(route, axis=0), axis=1).cumsum())
    stops = np.linspace(0, travelled[-1], count)
    return np.column_stack([np.interp(stops, travelled, coordinates) for coordinates in route.T])


def look_around(route: np.ndarray, frames: int | None = None) -> list[np.ndarray]:
    """Along [N, 2] waypoints (x, z), turning all the while. Where one turn looks down, the next looks up."""
    if frames is None:
        length = np.linalg.norm(np.diff(route, axis=0), axis=1).sum()
        frames = max(round(length / _STRIDE), 3 * _FRAMES_PER_TURN)
    poses = []
    for number, (x, z) in enumerate(along(route, frames)):
        heading = 2 * np.pi * number / _FRAMES_PER_TURN
        pitch = -_NOD * np.cos(1.5 * heading) - 0.05
        eye = np.array([x, _EYE_HEIGHT, z])
        poses.append(look_at(eye, eye + np.array([np.cos(heading), np.tan(pitch), np.sin(heading)])))
    return poses


def drift(rng: Generator, poses: list[np.ndarray], degrees: float, metres: float) -> list[np.ndarray]:
    """Heading and position errors that grow unevenly from nothing at the first pose to these sizes at the last."""
    bias = rng.normal(0, 1, 4)
    walk = np.cumsum(rng.normal(bias, 1, (len(poses), 4)), 0)  # [N, 4] a random walk in heading, x, y and z
    walk -= walk[0]
    headings = walk[:, 0] / np.abs(walk[:, 0]).max()
    shifts = walk[:, 1:] / np.linalg.norm(walk[-1, 1:])
    drifted = []
    for pose, heading, shift in zip(poses, headings, shifts, strict=True):
        moved = pose.copy()
        moved[:3, :3] = turn(y=np.radians(degrees) * heading) @ pose[:3, :3]
        moved[:3, 3] += metres * shift
        drifted.append(moved)
    return drifted
