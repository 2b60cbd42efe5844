"""`promptmoge demo`."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from promptmoge.cli.frame import write_frame
from promptmoge.cli.options import ModelCommand, listing_first
from promptmoge.types.exceptions import InputError

_PHOTO, _SENSOR = (1440, 1920), (192, 256)


@listing_first("out", "scan", "seed", "model", "overwrite")
@dataclass(frozen=True, kw_only=True)
class Demo(ModelCommand):
    """Render a room, simulate a phone's LiDAR, sharpen it, and print the error before and after."""

    out: Path = Path("out")
    """The folder to write to."""
    seed: int = 2
    """Which room."""
    scan: bool = False
    """Also write a scan of a rendered living room to scan/ in that folder, for trying fuse, plan and export."""

    def run(self) -> None:
        if self.seed < 0:
            raise InputError("--seed must be at least 0")
        if not self.scan:
            return self._run_frame()

        from promptmoge.cli.demo_scan import write_demo_scan
        from promptmoge.cli.outputs import DISPOSABLE
        from promptmoge.io.outputs import claim

        # The record lies beside the scan, since readers pass over the files that a record lists.
        with claim(self.out / "demo-scan.json", ["scan"], source=DISPOSABLE, overwrite=self.overwrite) as output:
            self._run_frame()
            with output.staged() as scratch:
                write_demo_scan(scratch / "scan", self.seed)
        scan = shlex.quote(str(self.out / "scan"))
        print(f"Wrote a scan to {self.out / 'scan'}. Try: promptmoge fuse {scan} --out room.glb")

    def _run_frame(self) -> None:
        import cv2
        import numpy as np

        from promptmoge.geometry.camera import typical_phone
        from promptmoge.inference.frames import infer_frame
        from promptmoge.simulation import scenes, sensor
        from promptmoge.simulation.render import best_view
        from promptmoge.types.frame import Frame

        print("Rendering a room (the first run also compiles the renderer) ...", flush=True)
        rng = np.random.default_rng(self.seed)
        view = best_view(rng, scenes.room(rng), typical_phone(_PHOTO), _PHOTO)
        reading = sensor.arkit(rng, view.depth, _SENSOR)
        frame = Frame("demo", view.image, reading.depth, reading.confidence, view.intrinsics)
        prediction = infer_frame(self.load(), frame)

        depths = {"before": cv2.resize(reading.depth, _PHOTO[::-1]), "after": prediction["depth"].cpu().numpy()}
        # A pixel left without depth counts as wholly wrong.
        errors = {when: float(np.abs(np.nan_to_num(d, posinf=0) / view.depth - 1).mean()) for when, d in depths.items()}
        write_frame(self.out, self.model, frame, prediction, overwrite=self.overwrite, mean_relative_error=errors)
        print(f"Mean depth error: {errors['before']:.2%} before (LiDAR, interpolated), {errors['after']:.2%} after")
