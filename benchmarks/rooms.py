"""Measures fusion and pose refinement on rendered rooms that training never saw.

python benchmarks/rooms.py [ROOMS] [FIRST_SEED]
"""

import sys
from functools import partial

import numpy as np

from promptmoge import load_model, reconstruct
from promptmoge.evaluation.reconstruction import closest, f_score
from promptmoge.geometry.camera import typical_phone
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import SmallConfig
from promptmoge.simulation import scenes, sensor, walks
from promptmoge.simulation.photo import photograph
from promptmoge.simulation.render import render
from promptmoge.types.capture import Y_UP, Capture, Record
from promptmoge.types.frame import Photo

PHOTO, GRID, FRAMES, THRESHOLD = (1440, 1920), (192, 256), 48, 0.02


def scan_of(frames: list[tuple[Photo, sensor.Reading]], poses: list[np.ndarray]) -> Capture:
    records = [
        Record(
            str(n),
            lambda p=photo: p,
            reading.depth.copy,
            partial(np.reshape, reading.confidence),
            typical_phone(PHOTO),
            pose=pose,
        )
        for n, ((photo, reading), pose) in enumerate(zip(frames, poses, strict=True))
    ]
    return Capture("rendered", records, up=Y_UP)


def measure_room(seed: int) -> list[float]:
    """1 − F-score with the sensor alone and with S; mean position error before and after refinement."""
    rng = np.random.default_rng([seed, 404])
    scene, frames, seen = scenes.room(rng), [], []
    for pose in (poses := walks.loop(scene, FRAMES)):
        view = render(scene, pose, typical_phone(PHOTO), PHOTO)
        frames.append((Photo(photograph(rng, view.image)), sensor.arkit(rng, view.depth, GRID)))
        seen.append(transform(pose, DepthMap(view.depth, view.intrinsics, pose).reduced(320).points().reshape(-1, 3)))
    seen = np.concatenate(seen)
    seen = seen[np.unique(np.floor(seen / 0.01).astype(np.int64) @ (1, 2**20, 2**40), return_index=True)[1]]

    missed = []
    for model in (SmallModel(SmallConfig()), load_model()):  # untrained, S interpolates the sensor
        mesh = reconstruct(scan_of(frames, poses), model, refine=False, single_frame=True).mesh(texture=False)
        accuracy, _ = closest(mesh.sample(200_000)[0], (scene.mesh.vertices, scene.mesh.faces))
        missed.append(1 - f_score(accuracy, closest(seen, (mesh.vertices, mesh.faces))[0], THRESHOLD))

    drifted = walks.drift(rng, poses, degrees=3, metres=0.1)
    refined = reconstruct(scan_of(frames, drifted)).poses
    errors = [
        [np.linalg.norm((p - poses[int(n)])[:3, 3]) for p in (drifted[int(n)], pose)] for n, pose in refined.items()
    ]
    return [*missed, *np.mean(errors, 0)]


def describe(sensor_alone: float, ours: float, before: float, after: float) -> str:
    surface = f"missed at 2 cm: sensor {sensor_alone:.2%}, S {ours:.2%} ({ours / sensor_alone - 1:+.0%})"
    return f"{surface}; position error {100 * before:.1f} -> {100 * after:.1f} cm ({after / before - 1:+.0%})"


if __name__ == "__main__":
    count, first = map(int, [*sys.argv[1:], *("4", "0")[len(sys.argv) - 1 :]])
    rows = []
    for seed in range(first, first + count):
        rows.append(measure_room(seed))
        print(f"room {seed}: {describe(*rows[-1])}", flush=True)
    print(f"mean: {describe(*np.mean(rows, 0))}")
