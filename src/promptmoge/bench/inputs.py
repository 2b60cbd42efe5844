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
from promptmoge.types.frame import ARKIT_GRID, Frame

SIZES = {
    "640×480": (480, 640),
    "1920×1440": (1440, 1920),
    "portrait": (1920, 1440),
    "12 MP": (3024, 4032),
    "48 MP": (6048, 8064),
}
USUAL = "1920×1440"
_LAP_VIEWS = 36
_RENDERED_SIDE = 960  # larger photos are enlarged, since rendering them would outlast the timing
_FRAME_RATE, _JPEG_QUALITY = 60, 90  # as the capture apps record
_ROOM_STREAM = 808  # keeps these rooms apart from those that training draws with the same seed


def frames(size: tuple[int, int], count: int, seed: int) -> Iterator[Frame]:
    """The start of a walk round a room. Photos get a camera's noise, which costs decoders time."""
    rng = np.random.default_rng([seed, _ROOM_STREAM])
    scene = scenes.room(rng)
    shrink = min(1, _RENDERED_SIDE / max(size))
    rendered_size = (round(size[0] * shrink), round(size[1] * shrink))
    grid = ARKIT_GRID if size[0] < size[1] else ARKIT_GRID[::-1]
    for number, pose in enumerate(walks.loop(scene, _LAP_VIEWS)[:count]):
        view = render(scene, pose, typical_phone(rendered_size), rendered_size)
        image = photograph(rng, cv2.resize(view.image, size[::-1], interpolation=cv2.INTER_CUBIC))
        depth, confidence = sensor.arkit(rng, view.depth, grid)
        yield Frame(f"{number:06}", image, depth, confidence, typical_phone(size), pose=pose)


def _frame_files(folder: Path, name: str) -> list[Path]:
    return [folder / f"rgb/{name}.jpg", folder / f"depth/{name}.png", folder / f"confidence/{name}.png"]


def write_frame(folder: Path, frame: Frame) -> list[Path]:
    """Returns its photo, depth and confidence files."""
    assert frame.depth is not None and frame.confidence is not None
    photo, depth, confidence = files = _frame_files(folder, frame.name)
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    _, jpeg = cv2.imencode(".jpg", frame.image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
    photo.write_bytes(jpeg.data)
    write_png(depth, millimetres(frame.depth))
    write_png(confidence, frame.confidence)
    return files


def write_scan(folder: Path, count: int, seed: int) -> None:
    """One lap at most. A longer scan holds each view for several frames, much as a video does."""
    views, entries = min(count, _LAP_VIEWS), []
    for view, frame in enumerate(frames(SIZES[USUAL], views, seed)):
        numbers = range(view * count // views, (view + 1) * count // views)
        files = write_frame(folder, replace(frame, name=f"{numbers[0]:06}"))
        for number in numbers:
            name = f"{number:06}"
            entries.append(camera_entry(name, number / _FRAME_RATE, frame.image.shape, frame.intrinsics, frame.pose))
            for file, link in zip(files, _frame_files(folder, name), strict=True):
                if link != file:
                    os.link(file, link)
    write_cameras(folder / CAMERAS_FILE, entries, Y_UP)
