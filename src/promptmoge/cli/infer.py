"""`promptmoge infer`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from promptmoge.cli.frame import run_frame
from promptmoge.cli.options import CaptureCommand, listing_first, warn
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.models.contract import Options


@listing_first("captures", "out", "image", "depth", "conf", "intrinsics", "model", "single_frame", "frames", "save")
@dataclass(frozen=True, kw_only=True)
class Infer(CaptureCommand):
    """Sharpen one photo and its LiDAR, or every keyframe of one or more scans."""

    captures: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Scans, as folders or zips. For one frame, give --image and --depth instead."""
    out: Path = Path("out")
    """The folder to write to."""
    frames: Literal["key", "all"] = "key"
    """Of a scan: keyframes, chosen by motion, or all frames."""
    single_frame: bool = False
    """Of a scan: the model's depth alone, with the app's poses. By default other photos refine both."""
    refine: bool = True
    """Of a scan: refine the poses before matching the photos."""
    save: tuple[Literal["npy", "normals", "points", "preview", "uncertainty"], ...] = ()
    """Of a scan: what to write for each frame besides its depth PNG."""
    keep_doubtful: bool = False
    """In point clouds, also keep depth far from any reading that the sensor has confidence in."""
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

    def model_options(self) -> "Options":
        from promptmoge.models.contract import Options

        return Options(refine_steps=self.steps, num_tokens=self.tokens, gauge_poly=self.gauge_poly)

    def run(self) -> None:
        if self.image and not (self.captures or self.poses):
            run_frame(self, self.image, self.keep_doubtful)
        elif self.captures and not any((self.image, self.depth, self.conf, self.intrinsics)):
            self._run_captures()
        else:
            raise InputError("give either scans, or --image with its --depth, --conf and --intrinsics")

    def _scan_writer(self, device: str) -> Callable[[Path, Path], str]:
        """Loads the model, and returns what takes one scan to its folder. Both engines run this."""
        from promptmoge.batch.depth_folder import write_depth_folder
        from promptmoge.reconstruction.options import ScanOptions

        model = replace(self, device=device).load()
        options = ScanOptions(
            frames=self.frames,
            single_frame=self.single_frame,
            refine=self.refine,
            keep_doubtful=self.keep_doubtful,
            verbose=True,
            model=self.model_options(),
        )
        return lambda path, out: "\n".join(
            write_depth_folder(model, self.open(path), out, self.save, options, self.overwrite)
        )

    def _run_captures(self) -> None:
        from promptmoge.batch.engines import on_ray, one_by_one
        from promptmoge.io.captures.archive import without_archive_suffix
        from promptmoge.io.captures.streams import unique_names

        names = unique_names([without_archive_suffix(str(path.absolute())) for path in self.captures])
        jobs = [
            (path, self.out / name if len(names) > 1 else self.out)
            for path, name in zip(self.captures, names, strict=True)
        ]
        if self.engine == "ray":
            outcomes = on_ray(self._scan_writer, jobs, self.device, self.address, self.workers)
        elif self.address or self.workers is not None:
            raise InputError("--address and --workers need --engine ray")
        else:
            outcomes = one_by_one(self._scan_writer(self.device), jobs)
        failed = 0
        for succeeded, message in outcomes:
            if not succeeded and len(jobs) == 1:
                raise InputError(message)
            (print if succeeded else warn)(message)
            failed += not succeeded
        if failed:
            raise InputError(f"{failed} of {len(jobs)} scans failed; the others were written")
