"""Scores floor plans on rendered, furnished rooms and flats, scanned with a simulated sensor and drifting poses.

python benchmarks/plans.py [ROOMS] [FIRST_SEED]

To keep it cheap, depth is single-frame, and the photos and the sensor are about a quarter and a half as wide as a
phone's.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from promptmoge import Capture, Frame, load_model, reconstruct
from promptmoge.geometry.camera import typical_phone
from promptmoge.plans.types import FloorPlan
from promptmoge.simulation import layouts, sensor, walks
from promptmoge.simulation.interiors import interior
from promptmoge.simulation.render import render

PHOTO, GRID = (384, 512), (96, 128)
RANGE = 5.0  # metres, as a phone's
DRIFT_DEGREES, DRIFT_METRES = 1.0, 0.05
SHORTEST = 0.5  # metres; shorter walls need not be found
ASIDE = 0.15  # metres that a wall may lie from the true one, since the scan's world has drifted too


@dataclass
class Score:
    walls: int
    found: int
    right_length: int  # within 2 cm or 1 %
    invented: int
    area_error: float  # share
    ceiling_error: float  # metres

    def __str__(self) -> str:
        return (
            f"{self.found} of {self.walls} walls found, {self.right_length} at their length, {self.invented} invented; "
            f"area {self.area_error:+.2%}; ceiling {100 * self.ceiling_error:+.1f} cm"
        )


def scan_of(seed: int, drift: float = 1.0) -> tuple[layouts.Layout, Capture]:
    rng = np.random.default_rng([seed, 17])
    layout = layouts.KINDS[seed % len(layouts.KINDS)](rng).turned(rng.uniform(0, 2 * np.pi))
    scene, poses = interior(rng, layout), walks.look_around(layout.route)
    drifted = walks.drift(rng, poses, drift * DRIFT_DEGREES, drift * DRIFT_METRES)
    frames = []
    for number, pose in enumerate(poses):
        view = render(scene, pose, typical_phone(PHOTO), PHOTO)
        reading = sensor.cut_range(sensor.arkit(rng, view.depth, GRID), RANGE)
        frames.append(Frame(str(number), view.image, *reading, view.intrinsics, pose=drifted[number]))
    return layout, Capture.from_frames(frames, up=(0, 1, 0))


def overlaps(truth: np.ndarray, walls: np.ndarray) -> np.ndarray:
    """[T, W] the metres of each true wall that each found wall runs along. Both are [N, 2, 2] ends."""
    lengths = np.linalg.norm(truth[:, 1] - truth[:, 0], axis=1, keepdims=True)
    directions = (truth[:, 1] - truth[:, 0]) / lengths
    relative = walls[None] - truth[:, None, :1]  # [T, W, 2, 2]
    along = np.einsum("twed,td->twe", relative, directions).clip(0, lengths[..., None])
    aside = np.einsum("twed,td->twe", relative, directions[:, ::-1] * (1, -1))
    return np.maximum(along[..., 1] - along[..., 0], 0) * (np.abs(aside).max(2) < ASIDE)


def score(layout: layouts.Layout, plan: FloorPlan) -> Score:
    truth = layout.walls()
    # Seen from above, (x, z) is a mirror image, in which walls run the other way round a room.
    walls = np.array([plan.to_world([wall.end, wall.start])[:, ::2] for wall in plan.walls])
    true_lengths, lengths = (np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) for ends in (truth, walls))
    shared = overlaps(truth, walls)
    counted = true_lengths > SHORTEST
    found = counted & (shared.max(1) > 0.7 * true_lengths)
    right_length = np.abs(lengths[shared.argmax(1)] - true_lengths) <= np.maximum(0.02, 0.01 * true_lengths)
    return Score(
        walls=counted.sum(),
        found=found.sum(),
        right_length=(found & right_length).sum(),
        invented=(shared.sum(0) < 0.5 * lengths).sum(),
        area_error=plan.floor_area / layout.floor_area() - 1,
        ceiling_error=(plan.ceiling_height or np.nan) - layout.height,
    )


def worst_of(scores: list[Score]) -> Score:
    counts = np.sum([(s.walls, s.found, s.right_length, s.invented) for s in scores], 0)
    return Score(*counts, *np.abs([(s.area_error, s.ceiling_error) for s in scores]).max(0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rooms", type=int, nargs="?", default=20)
    parser.add_argument("first_seed", type=int, nargs="?", default=100)
    arguments = parser.parse_args()
    model, scores = load_model(), []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.rooms):
        layout, capture = scan_of(seed)
        with reconstruct(capture, model, single_frame=True) as scan:
            scores.append(score(layout, scan.mesh(texture=False).floor_plan()))
        print(f"{layouts.KINDS[seed % len(layouts.KINDS)].__name__} {seed}: {scores[-1]}", flush=True)
    print(f"all, with the worst area and ceiling: {worst_of(scores)}")
