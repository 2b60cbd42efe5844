"""What the commands that run a model share."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from promptmoge.models.contract import DepthModel
    from promptmoge.types.capture import Capture
    from promptmoge.types.frame import Frame
    from promptmoge.types.prediction import Prediction


def warn(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"warning: {message}", sys.stderr)


@dataclass(frozen=True, kw_only=True)
class DeviceOptions:
    base: str | None = None
    """MoGe-3's model.pt, for L, A and B; by default from the Hugging Face hub."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""
    precision: Literal["float32", "bfloat16"] | None = None
    """By default the fastest that is safe on the device."""

    def load_named(self, name: str) -> "DepthModel":
        from promptmoge.inference.loading import load_model

        return load_model(name, self.base, self.device, self.precision)


@dataclass(frozen=True, kw_only=True)
class ModelCommand(DeviceOptions):
    model: str = "S"
    """S, L, A, B, MoGe-3, a checkpoint, or a trained model's folder."""

    def load(self) -> "DepthModel":
        return self.load_named(self.model)

    def write(self, out: Path, frame: "Frame", prediction: "Prediction", **details: Any) -> None:
        from promptmoge.io.results import FILES, UNCERTAINTY_FILE, write_result

        record = write_result(out, frame, prediction, {"model": Path(self.model).name, **details})
        camera = ", ".join(f"{name} {value:.1f}" for name, value in record["intrinsics"].items())
        print(f"{record['width']}x{record['height']} depth ({record['units']}), {record['points']:,} points")
        if record["measured"]:
            note = f"{record['confident']:.0%} confident" if record["confidence_given"] else "no confidence given"
            print(f"Sensor: readings on {record['coverage']:.0%} of its grid, {note}")
        print(f"Intrinsics ({record['intrinsics_source']}): {camera}")
        print(f"Wrote {', '.join(FILES + (UNCERTAINTY_FILE,) * record['uncertainty'])} to {out}")


@dataclass(frozen=True, kw_only=True)
class CaptureCommand(ModelCommand):
    poses: Path | None = None
    """Poses to use instead of the app's: a cameras.json, or a TUM trajectory."""
    depth_unit: float | None = None
    """Metres per stored value of loose depth files. By default integers are millimetres and floats are metres."""
    calibration: str | None = None
    """The device's table: a JSON file, arkitscenes for the report's, or none. By default the capture's own, if any."""

    def open(self, path: Path) -> "Capture":
        from dataclasses import replace

        from promptmoge.io.captures.detect import open_capture
        from promptmoge.io.tables import read_table

        capture = open_capture(path, self.poses, self.depth_unit)
        if self.calibration:
            capture = replace(capture, calibration=read_table(self.calibration))
        notes = capture.notes + ["calibration table applied"] * (capture.calibration is not None)
        counts = f"{len(capture)} frames with photo and depth, {len(capture.depth_only)} with depth only"
        print(f"{path}: {capture.app}, {counts}" + "".join(f"; {note}" for note in notes), flush=True)
        return capture
