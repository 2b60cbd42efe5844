"""How often the viewer's ± holds the printed distance between two corners of a ChArUco board.

python benchmarks/ruler.py CAPTURE [SQUARE_MM]

Each corner is clicked on from the frame's own camera, first on the frame alone and then in the reconstructed scan.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np

from promptmoge import open_capture
from promptmoge.calibration.board import Board
from promptmoge.cli.view import View
from promptmoge.types.frame import Frame
from promptmoge.viewer.layers import Layer
from promptmoge.viewer.picking import distance_bound, pick

CORNERS = 8  # a frame, which make 28 pairs


def errors_and_bounds(frame: Frame, layer: Layer, board: Board) -> list[tuple[float, float | None]]:
    if (corners := board.corners(frame.image)) is None or layer.bounds is None:
        return []
    chosen = np.random.default_rng(0).permutation(len(corners[0]))[:CORNERS]
    printed, pixels = corners[0][chosen], corners[1][chosen]
    pose = layer.bounds.poses[0]
    rays = np.column_stack([pixels, np.ones(len(pixels))]) @ np.linalg.inv(frame.intrinsics).T @ pose[:3, :3].T
    picked = {number: point for number, ray in enumerate(rays) if (point := pick(layer, pose[:3, 3], ray)) is not None}
    results = []
    for first, second in combinations(picked, 2):
        ends = np.stack([picked[first], picked[second]])
        error = np.linalg.norm(ends[1] - ends[0]) - np.linalg.norm(printed[first] - printed[second])
        results.append((abs(error), distance_bound(layer, ends)))
    return results


if __name__ == "__main__":
    path, board = Path(sys.argv[1]), Board(float(sys.argv[2]) / 1000) if sys.argv[2:] else Board()
    capture = open_capture(path)
    for stage, content in zip(("frames alone", "reconstructed"), View(capture=path).contents(), strict=False):
        pairs = [
            pair
            for number, frame in enumerate(capture)
            for pair in errors_and_bounds(frame, content.frame(number).layers["Result"], board)
        ]
        errors, bounds = np.transpose(pairs)
        medians = f"median error {1000 * np.median(errors):.2f} mm, median ± {1000 * np.median(bounds):.2f} mm"
        print(f"{stage}: {np.mean(errors <= bounds):.1%} of {len(pairs)} pairs inside the ±; {medians}", flush=True)
