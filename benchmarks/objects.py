"""Measures `fuse --object` on rendered furniture, scanned with a simulated LiDAR.

python benchmarks/objects.py [table chair sofa cabinet] [--frames 24] [--width 960]
"""

import argparse

import numpy as np

from promptmoge import Capture, Frame, reconstruct
from promptmoge.geometry.camera import typical_phone
from promptmoge.simulation import objects, sensor
from promptmoge.simulation.render import render
from promptmoge.simulation.shapes import box, merge
from promptmoge.simulation.stage import Stage, look_at

MAKERS = {"table": objects.table, "chair": objects.chair, "sofa": objects.sofa, "cabinet": objects.cabinet}
LIDAR_SHARE = 4  # photo pixels along one cell of the sensor


def measure(kind: str, frames: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The true and the measured size: the shorter side, the longer side and the height, in metres."""
    rng, size = np.random.default_rng(404), (width * 3 // 4, width)
    parts, stage = MAKERS[kind](rng), Stage(rng, (), texel_size=0.004)
    for part in (box((14, 0.1, 14), (0, -0.05, 0)), *parts):
        stage.add(part, plain_chance=0)
    vertices = merge(parts).vertices
    low, high = vertices.min(0) * (1, 0, 1), vertices.max(0)  # the height is from the floor
    middle, reach = (low + high) / 2, np.linalg.norm(high - low)
    stage.subjects.append(middle)
    scene, shots = stage.scene(look_at((0.5, 4, 0.8), middle), [middle, middle]), []
    for number, angle in enumerate(np.linspace(0, 2 * np.pi, frames, endpoint=False)):
        pose = look_at(
            middle + reach * np.array([np.sin(angle), 0.7 + 0.15 * np.sin(3 * angle), np.cos(angle)]), middle
        )
        view = render(scene, pose, typical_phone(size), size)
        reading = sensor.arkit(rng, np.where(view.depth > 0, view.depth, 20), tuple(np.array(size) // LIDAR_SHARE))
        shots.append(Frame(str(number), view.image, reading.depth, reading.confidence, view.intrinsics, pose=pose))
    with reconstruct(Capture.from_frames(shots, (0, 1, 0))) as scan:
        extents = high - low, np.ptp(scan.mesh(object=True, texture=False).vertices, axis=0)
    true, found = (np.array([*sorted(extent[::2]), extent[1]]) for extent in extents)
    return true, found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(MAKERS))
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--width", type=int, default=960)
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        true, found = measure(kind, arguments.frames, arguments.width)
        print(f"{kind}: {true.round(3)} m, off by {np.rint(1000 * (found - true))} mm", flush=True)
