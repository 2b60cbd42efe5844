"""What the Swift tests compare with, and the check that `open_capture` reads the scan that they record.

python apple/vectors.py write|verify EXPORT
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from promptmoge import nearest_fill, on_surface, open_capture
from promptmoge.geometry.camera import pinhole, rescale
from promptmoge.geometry.surfaces import unproject
from promptmoge.models.attachment.prompt import prompt_channels

CAMERA, PHOTO = pinhole(250, 252, 158, 123), (240, 320)
ARKIT_POSE = np.array([[0, 0, 1, 0.5], [0, 1, 0, 1.5], [-1, 0, 0, -2], [0, 0, 0, 1]], float)


def readings(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The self-test's, with a third missing, so that many gaps have two nearest readings."""
    grid = json.loads((folder / "manifest.json").read_text())["sensor"]
    depth = np.fromfile(folder / "selftest/lidar_depth.bin", "<f4").reshape(grid)
    depth[np.random.default_rng(0).random(grid) < 0.3] = 0
    return depth, np.fromfile(folder / "selftest/lidar_conf.bin", np.uint8).reshape(grid)


def write(folder: Path) -> None:
    shapes = json.loads((folder / "manifest.json").read_text())["tensors"]
    depth, confidence = readings(folder)
    filled = nearest_fill(depth, confidence)
    prompt = prompt_channels(*(torch.from_numpy(x)[None, None].float() for x in filled))
    stem = F.interpolate(prompt, shapes["stem_prompt"][2:])
    surface = torch.from_numpy(filled[0])[None], torch.from_numpy(rescale(CAMERA, PHOTO, depth.shape)).float()[None]
    arrays = {
        "depth": depth,
        "confidence": confidence,
        "filled_depth": filled[0],
        "filled_confidence": filled[1],
        "stem_prompt": stem,
        "pyramid_prompt": F.interpolate(stem, shapes["pyramid_prompt"][2:]),
        "cloud": unproject(*surface)[on_surface(*surface)],
        "camera": [*CAMERA.flat[[0, 4, 2, 5]], *PHOTO],
        "arkit_pose": ARKIT_POSE.T,
    }
    for name, array in arrays.items():
        np.asarray(array, "<f4").tofile(folder / f"{name}.bin")
    Image.new("RGB", PHOTO[::-1], (200, 100, 50)).save(folder / "photo.jpg")


def verify(folder: Path) -> None:
    capture = open_capture(folder / "scan")
    depth, confidence = readings(folder)
    assert len(capture) == 3 and capture.levelled and np.array_equal(capture.up, (0, 1, 0))
    for number, frame in enumerate(capture):
        assert np.array_equal(frame.depth, depth) and np.array_equal(frame.confidence, confidence)
        assert np.allclose(frame.pose, ARKIT_POSE @ np.diag([1, -1, -1, 1])) and np.allclose(frame.intrinsics, CAMERA)
        assert frame.timestamp == 100 + number / 4 and frame.image.shape == (*PHOTO, 3)


if __name__ == "__main__":
    {"write": write, "verify": verify}[sys.argv[1]](Path(sys.argv[2]))
