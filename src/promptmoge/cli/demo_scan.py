"""The scan that `promptmoge demo --scan` writes: a walk round a rendered living room, as a plain folder."""

import json
from pathlib import Path

import numpy as np

from promptmoge.geometry.camera import typical_phone
from promptmoge.io.writers import millimetres, write_jpeg, write_png
from promptmoge.reconstruction.workers import progress
from promptmoge.simulation import living_room, sensor, walks
from promptmoge.simulation.render import render

FRAMES, PHOTO, SENSOR = 42, (720, 960), (144, 192)
_DRIFT_DEGREES, _DRIFT_METRES = 0.5, 0.02  # as a phone's tracking gathers in one room


def write_demo_scan(folder: Path, seed: int) -> None:
    """The seed chooses the sensor's errors and the poses' drift."""
    rng, scene, intrinsics = np.random.default_rng(seed), living_room.living_room(), typical_phone(PHOTO)
    poses = living_room.tour(FRAMES)
    tracked = walks.drift(rng, poses, _DRIFT_DEGREES, _DRIFT_METRES)
    for kind in ("rgb", "depth", "confidence"):
        (folder / kind).mkdir(parents=True)
    cameras = []
    for number in progress(range(len(poses)), "rendering", verbose=True):
        name, view = f"{number:03}", render(scene, poses[number], intrinsics, PHOTO)
        reading = sensor.arkit(rng, view.depth, SENSOR)
        write_jpeg(folder / "rgb" / f"{name}.jpg", view.image)
        write_png(folder / "depth" / f"{name}.png", millimetres(reading.depth))
        write_png(folder / "confidence" / f"{name}.png", reading.confidence)
        cameras.append({"name": name, "intrinsics": intrinsics.tolist(), "pose": tracked[number].tolist()})
    (folder / "cameras.json").write_text(json.dumps({"format_version": 1, "up": [0, 1, 0], "frames": cameras}) + "\n")
