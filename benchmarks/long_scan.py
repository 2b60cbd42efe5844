"""Time and peak memory of a textured mesh, for a number of distinct keyframes in a rendered flat.

python benchmarks/long_scan.py 60; python benchmarks/long_scan.py 600
"""

import resource
import sys
import time

import numpy as np

from promptmoge import Capture, Frame, load_model, reconstruct
from promptmoge.geometry.camera import typical_phone
from promptmoge.simulation import layouts, sensor, walks
from promptmoge.simulation.interiors import interior
from promptmoge.simulation.render import render

PHOTO, GRID = (240, 320), (60, 80)

if __name__ == "__main__":
    rng, frames = np.random.default_rng(0), []
    layout = layouts.flat(rng)
    scene, poses = interior(rng, layout), walks.look_around(layout.route, int(sys.argv[1]))
    for number, (pose, tracked) in enumerate(zip(poses, walks.drift(rng, poses, 1, 0.05), strict=True)):
        view = render(scene, pose, typical_phone(PHOTO), PHOTO)
        reading = sensor.arkit(rng, view.depth, GRID)
        frames.append(Frame(str(number), view.image, *reading, view.intrinsics, pose=tracked))
    model, start = load_model(), time.process_time()
    with reconstruct(Capture.from_frames(frames, up=(0, 1, 0)), model) as scan:
        scan.mesh()
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(scan.poses)} keyframes: {seconds / len(scan.poses):.2f} CPU seconds each, {peak:.2f} GiB at the peak")
    print(scan.report.verdict(), scan.report.dropped)
