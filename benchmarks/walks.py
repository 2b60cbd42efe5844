"""Multi-view depth against the model's alone, over all pixels of rendered walks with exact truth.

    python benchmarks/walks.py [--rooms N] [--seed FIRST] [WALK ...]

The sensor is a phone's, with a smooth warp of the size measured on real scans. Poses drift, and photos have noise and
uneven exposure. No scale is fitted to the truth.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge import Capture, Frame, infer_frame, load_model, reconstruct
from promptmoge.geometry.camera import typical_phone
from promptmoge.geometry.poses import rigid
from promptmoge.models.contract import DepthModel
from promptmoge.simulation import phone_lidar, scenes, sensor, walks
from promptmoge.simulation.render import best_view, render

PHOTO, GRID, FRAMES = (720, 960), (96, 128), 8
WARP_PERIOD = 40  # sensor cells


def bare(image: np.ndarray) -> np.ndarray:
    """Nothing is left to match but the shading."""
    return cv2.GaussianBlur(128 + (image - 128) / 4, (0, 0), 25)


def dim_and_blurred(image: np.ndarray) -> np.ndarray:
    return cv2.blur(image, (7, 3)) / 4


@dataclass(frozen=True)
class Walk:
    step: tuple[float, float, float] = (0.08, 0.01, 0)  # metres between frames, in the camera's axes
    turn: float = -2  # degrees between frames, about the vertical
    warp: float = 0.01
    spoil: Callable[[np.ndarray], np.ndarray] = np.asarray


WALKS = {
    "sideways": Walk(),
    "unwarped": Walk(warp=0),
    "ahead": Walk(step=(0, 0, 0.08), turn=0),
    "rotation": Walk(step=(0, 0, 0), turn=6),
    "bare": Walk(spoil=bare),
    "dim": Walk(spoil=dim_and_blurred),
}


def film(seed: int, walk: Walk) -> tuple[list[Frame], list[np.ndarray]]:
    """The frames, and their true depth."""
    rng = np.random.default_rng([seed, 404])
    scene, camera = scenes.room(rng), typical_phone(PHOTO)
    middle = best_view(rng, scene, typical_phone((90, 120)), (90, 120), tries=4).pose
    offsets = np.arange(FRAMES) - (FRAMES - 1) / 2
    turns = Rotation.from_euler("y", walk.turn * offsets[:, None], degrees=True)
    poses = [middle @ rigid(turn, np.multiply(walk.step, n)) for turn, n in zip(turns, offsets, strict=True)]
    frames, truths = [], []
    for number, (pose, tracked) in enumerate(zip(poses, walks.drift(rng, poses, 0.3, 0.005), strict=True)):
        view = render(scene, pose, camera, PHOTO)
        reading = phone_lidar.warp(rng, sensor.arkit(rng, view.depth, GRID), walk.warp, WARP_PERIOD)
        photo = walk.spoil(view.image.astype(np.float32)) * rng.uniform(0.85, 1) + rng.normal(0, 2.5, view.image.shape)
        frames.append(Frame(str(number), photo.clip(0, 255).astype(np.uint8), *reading, camera, pose=tracked))
        truths.append(view.depth)
    return frames, truths


def measure(model: DepthModel, seed: int, walk: Walk) -> np.ndarray:
    """Mean relative error of the model alone and of multi-view depth, and the share of pixels inside the bound."""
    frames, truths = film(seed, walk)
    rows = []
    with reconstruct(Capture.from_frames(frames, up=(0, 1, 0)), model, frames="all") as scan:
        for name in scan.poses:
            truth, view = truths[int(name)], scan.view(name)
            alone = infer_frame(model, replace(frames[int(name)], pose=None), outputs=["depth"])["depth"].numpy()
            errors = [np.abs(depth - truth) for depth in (alone, view.depth)]
            rows.append([*(np.mean(error / truth) for error in errors), np.mean(errors[1] <= view.uncertainty)])
    return np.mean(rows, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("walks", nargs="*", default=list(WALKS), help=", ".join(WALKS))
    parser.add_argument("--rooms", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments, model = parser.parse_args(), load_model()
    for name in arguments.walks:
        seeds = range(arguments.seed, arguments.seed + arguments.rooms)
        alone, multi_view, covered = np.mean([measure(model, seed, WALKS[name]) for seed in seeds], 0)
        ratio = multi_view / alone
        print(
            f"{name:10} alone {alone:.2%}, multi-view {multi_view:.2%}: {ratio:.2f}; covered {covered:.0%}", flush=True
        )
