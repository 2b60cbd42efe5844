"""`promptmoge infer`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from promptmoge.cli.options import ModelCommand
from promptmoge.core.errors import FitError, InputError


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
class Infer(ModelCommand):
    """Turn one photo and its LiDAR into a depth map, a point cloud and a preview."""

    image: Path
    """The photo: JPEG, PNG or HEIC."""
    depth: Path | None = None
    """The LiDAR depth: 16-bit PNG, NPY, EXR or TIFF. Without it, L, A and B guess the scale."""
    conf: Path | None = None
    """The confidence map: 0/1/2 or 0/127/255."""
    intrinsics: str | None = None
    """fx,fy,cx,cy in the photo's pixels. By default from EXIF, else assumed or estimated."""
    depth_unit: float | None = None
    """Metres per stored depth value. By default integers are millimetres and floats are metres."""
    calibration: str | None = None
    """The device's calibration table: a JSON file, or arkitscenes for the report's."""
    steps: int = 1
    """Refinement steps, for L, A and B."""
    tokens: int = 1200
    """The encoder's resolution, for L, A and B."""
    gauge_poly: int = 2
    """Degree of the surface that corrects tilt and bow, for L, A and B; 0 for none."""

    def run(self) -> None:
        from promptmoge.core.camera import pinhole
        from promptmoge.io.loose_files import read_frame
        from promptmoge.io.tables import read_table

        if self.depth_unit is not None and not self.depth_unit > 0:
            raise InputError("--depth-unit must be above 0")
        camera = None if self.intrinsics is None else pinhole(*_four_numbers(self.intrinsics))
        frame = read_frame(self.image, self.depth, self.conf, camera, depth_unit=self.depth_unit)
        table = read_table(self.calibration) if self.calibration else None

        from promptmoge.io.results import FILES  # after the files, so that a bad one is refused before PyTorch loads

        refuse_to_overwrite((self.image, self.depth, self.conf), (self.out / name for name in FILES))
        try:
            prediction = self.predict(
                frame,
                refine_steps=self.steps,
                num_tokens=self.tokens,
                gauge_poly=self.gauge_poly,
                calibration_lut=table,
            )
        except FitError as error:
            raise InputError(f"{self.depth}: {error}") from error
        self.write(frame, prediction)
