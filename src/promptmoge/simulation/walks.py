"""Scans of a scene: where a person would carry the phone, and where its tracker would think they did."""

import numpy as np
from numpy.random import Generator

from promptmoge.simulation.scenes import Scene, look_at
from promptmoge.simulation.shapes import turn


def loop(scene: Scene, frames: int) -> list[np.ndarray]:
    """Once round the room, looking across it and nodding between the floor and the ceiling."""
    centre, reach = scene.eyes.mean(0), np.ptp(scene.eyes, axis=0) / 2
    poses = []
    for angle in np.linspace(0, 2 * np.pi, frames, endpoint=False):
        eye = centre + 0.6 * reach * (np.cos(angle), 0.5, np.sin(angle))
        poses.append(
            look_at(eye, eye + np.array([-np.cos(angle + 0.5), 0.45 * np.sin(3 * angle) - 0.3, -np.sin(angle + 0.5)]))
        )
    return poses


def drift(rng: Generator, poses: list[np.ndarray], degrees: float, metres: float) -> list[np.ndarray]:
    """Heading and position errors that grow unevenly from nothing at the first pose to these sizes at the last."""
    walk = np.cumsum(rng.normal(rng.normal(0, 1, 4), 1, (len(poses), 4)), 0)
    walk -= walk[0]
    headings, shifts = walk[:, 0] / np.abs(walk[:, 0]).max(), walk[:, 1:] / np.linalg.norm(walk[-1, 1:])
    drifted = []
    for pose, heading, shift in zip(poses, headings, shifts, strict=True):
        rotation, moved = turn(y=np.radians(degrees) * heading), pose.copy()
        moved[:3, :3], moved[:3, 3] = rotation @ pose[:3, :3], pose[:3, 3] + metres * shift
        drifted.append(moved)
    return drifted
