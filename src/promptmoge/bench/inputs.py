"""Frames and scans of any size to time, from rendered rooms."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from promptmoge.geometry.camera import typical_phone
from promptmoge.io.captures.cameras import CAMERAS_FILE, camera_entry, write_cameras
from promptmoge.io.writers import millimetres, write_png
from promptmoge.simulation import scenes, sensor, walks
from promptmoge.simulation.photo import photograph
from promptmoge.simulation.render import render
from promptmoge.types.capture import Y_UP
from promptmoge.types.frame import Frame

SIZES = {
    "640×480": (480, 640),
    "1920×1440": (1440, 1920),
    "portrait": (1920, 1440),
    "12 MP": (3024, 4032),
    "48 MP": (6048, 8064),
}
USUAL = "1920×1440"
_VIEWS, _RENDERED_SIDE = 36, 960


def frames(size: tuple[int, int], count: int, seed: int) -> Iterator[Frame]:
    """The start of a walk round a room. Photos are enlarged, then given a camera's noise, which costs decoders time."""
    rng = np.random.default_rng([seed, 808])
    scene, shrink = scenes.room(rng), min(1, _RENDERED_SIDE / max(size))
    small, grid = (round(size[0] * shrink), round(size[1] * shrink)), (192, 256) if size[0] < size[1] else (256, 192)
    for number, pose in enumerate(walks.loop(scene, _VIEWS)[:count]):
        view = render(scene, pose, typical_phone(small), small)
        image = photograph(rng, cv2.resize(view.image, size[::-1], interpolation=cv2.INTER_CUBIC))
        yield Frame(f"{number:06}", image, *sensor.arkit(rng, view.depth, grid), typical_phone(size), pose=pose)


def frame_files(folder: Path, name: str) -> list[Path]:
    return [folder / f"rgb/{name}.jpg", folder / f"depth/{name}.png", folder / f"confidence/{name}.png"]


def write_frame(folder: Path, frame: Frame) -> list[Path]:
    assert frame.depth is not None and frame.confidence is not None
    photo, depth, confidence = files = frame_files(folder, frame.name)
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    photo.write_bytes(cv2.imencode(".jpg", frame.image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 90))[1].data)
    write_png(depth, millimetres(frame.depth))
    write_png(confidence, frame.confidence)
    return files


def write_scan(folder: Path, count: int, seed: int) -> None:
    """One lap at most. A longer scan holds each view for several frames, much as a video does."""
    entries, views = [], min(count, _VIEWS)
    for number, frame in enumerate(frames(SIZES[USUAL], views, seed)):
        first, *held = range(number * count // views, (number + 1) * count // views)
        files = write_frame(folder, replace(frame, name=f"{first:06}"))
        for later in held:
            for source, link in zip(files, frame_files(folder, f"{later:06}"), strict=True):
                os.link(source, link)
        entries += [
            camera_entry(f"{n:06}", n / 60, frame.image.shape, frame.intrinsics, frame.pose) for n in (first, *held)
        ]
    write_cameras(folder / CAMERAS_FILE, entries, Y_UP)
