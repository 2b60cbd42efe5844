"""`promptmoge infer`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tyro

from promptmoge.cli.options import CaptureCommand, warn
from promptmoge.types.exceptions import FitError, InputError


def refuse_to_overwrite(inputs: Iterable[Path | None], outputs: Iterable[Path]) -> None:
    existing = [path for path in outputs if path.exists()]
    for path in inputs:
        if path and path.exists() and any(path.samefile(output) for output in existing):
            raise InputError(f"{path}: the result would overwrite this input; choose another --out")


def _four_numbers(text: str) -> tuple[float, float, float, float]:
    try:
        fx, fy, cx, cy = map(float, text.replace(",", " ").split())
    except ValueError:
        raise InputError(f"--intrinsics takes four numbers, fx,fy,cx,cy, not {text!r}") from None
    return fx, fy, cx, cy


@dataclass(frozen=True, kw_only=True)
class Infer(CaptureCommand):
    """Sharpen one photo and its LiDAR, or every keyframe of one or more scans."""

    captures: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Scans, as folders or zips. For one frame, give --image and --depth instead."""
    out: Path = Path("out")
    """The folder to write to."""
    frames: Literal["key", "all"] = "key"
    """Of a scan: keyframes, chosen by motion, or all frames."""
    save: tuple[Literal["npy", "normals", "points", "preview", "uncertainty"], ...] = ()
    """Of a scan: what to write for each frame besides its depth PNG."""
    engine: Literal["local", "ray"] = "local"
    """Of scans: one after another here, or many at once on Ray."""
    address: str | None = None
    """A Ray cluster whose machines share these paths. By default Ray starts on this machine."""
    workers: int | None = None
    """Ray workers, each with its own model. By default one for each GPU, or else for each core."""
    image: Path | None = None
    """The photo: JPEG, PNG or HEIC."""
    depth: Path | None = None
    """The LiDAR depth: 16-bit PNG, NPY, EXR or TIFF. Without it, L, A and B guess the scale."""
    conf: Path | None = None
    """The confidence map: 0/1/2 or 0/127/255."""
    intrinsics: str | None = None
    """fx,fy,cx,cy in the photo's pixels. By default from EXIF, else assumed or estimated."""
    steps: int = 1
    """Refinement steps, for L, A and B."""
    tokens: int = 1200
    """The encoder's resolution, for L, A and B."""
    gauge_poly: int = 2
    """Degree of the surface that corrects tilt and bow, for L, A and B; 0 for none."""

    @property
    def _options(self) -> dict[str, Any]:
        return {"refine_steps": self.steps, "num_tokens": self.tokens, "gauge_poly": self.gauge_poly}

    def run(self) -> None:
        if self.image and not (self.captures or self.poses):
            self._run_frame(self.image)
        elif self.captures and not any((self.image, self.depth, self.conf, self.intrinsics)):
            self._run_captures()
        else:
            raise InputError("give either scans, or --image with its --depth, --conf and --intrinsics")

    def _run_frame(self, image: Path) -> None:
        from promptmoge.geometry.camera import pinhole
        from promptmoge.io.loose_files import read_frame
        from promptmoge.io.tables import read_table

        camera = None if self.intrinsics is None else pinhole(*_four_numbers(self.intrinsics))
        frame = read_frame(image, self.depth, self.conf, camera, depth_unit=self.depth_unit)
        table = read_table(self.calibration) if self.calibration else None

        # After the files, so that a bad one is refused before PyTorch loads.
        from promptmoge.inference.frames import infer_frame
        from promptmoge.io.results import FILES, OUTPUTS, UNCERTAINTY_FILE

        refuse_to_overwrite((image, self.depth, self.conf), (self.out / name for name in (*FILES, UNCERTAINTY_FILE)))
        try:
            prediction = infer_frame(self.load(), frame, calibration_lut=table, outputs=OUTPUTS, **self._options)
        except FitError as error:
            raise InputError(f"{self.depth}: {error}") from error
        self.write(self.out, frame, prediction)

    def _sweeper(self, device: str) -> Callable[[Path, Path], str]:
        """Loads the model, and returns what takes one scan to its folder. Both engines run this."""
        from promptmoge.batch.depth_folder import sweep

        model = replace(self, device=device).load()
        return lambda path, out: "\n".join(
            sweep(model, self.open(path), out, self.frames == "all", self.save, self._options, warn)
        )

    def _run_captures(self) -> None:
        from promptmoge.batch.engines import on_ray, one_by_one
        from promptmoge.io.captures.streams import unique_names

        names = unique_names([str(path.absolute()).removesuffix(".zip") for path in self.captures])
        jobs = [
            (path, self.out / name if len(names) > 1 else self.out)
            for path, name in zip(self.captures, names, strict=True)
        ]
        if self.engine == "ray":
            outcomes = on_ray(self._sweeper, jobs, self.device, self.address, self.workers)
        elif self.address or self.workers is not None:
            raise InputError("--address and --workers need --engine ray")
        else:
            outcomes = one_by_one(self._sweeper(self.device), jobs)
        failed = 0
        for succeeded, message in outcomes:
            if not succeeded and len(jobs) == 1:
                raise InputError(message)
            (print if succeeded else warn)(message)
            failed += not succeeded
        if failed:
            raise InputError(f"{failed} of {len(jobs)} scans failed; the others were written")
