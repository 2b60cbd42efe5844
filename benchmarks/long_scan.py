"""Time and peak memory of the commands on one walk round a room, recorded as 360 and as 3,600 frames.

PYTHONPATH=tests python benchmarks/long_scan.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import apps
import numpy as np

from promptmoge.core.camera import typical_phone
from promptmoge.core.frame import Frame
from promptmoge.simulation import scenes, sensor, walks
from promptmoge.simulation.render import render

PHOTO, GRID = (384, 512), (48, 64)  # small, so that what grows with the number of frames is not hidden


def record(folder: Path) -> None:
    room, frames = scenes.room(np.random.default_rng(5)), []
    for number, pose in enumerate(walks.loop(room, 3600)):
        view = render(room, pose, typical_phone(PHOTO), PHOTO)
        reading = sensor.clean(view.depth, GRID)
        frames.append(Frame("", view.image, *reading, view.intrinsics, timestamp=number / 60, pose=pose))
    apps.stray(folder / "360", frames[::10])
    apps.stray(folder / "3600", frames)


def cost(*arguments: str | Path) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "promptmoge", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB"


if __name__ == "__main__" and sys.argv[1:]:
    record(Path(sys.argv[1]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, __file__, scratch], check=True)  # a child would inherit this one's peak
        for number, command in enumerate(("fuse", "export --format colmap", "infer", "infer --frames all")):
            costs = [
                cost(*command.split(), Path(scratch, n), "--out", Path(scratch, f"{n}-{number}.glb"))
                for n in ("360", "3600")
            ]
            print(f"{command}: 360 frames {costs[0]}; 3,600 frames {costs[1]}", flush=True)
