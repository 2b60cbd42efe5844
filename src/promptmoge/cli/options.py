"""What the commands that run a model share."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import tyro

if TYPE_CHECKING:
    from promptmoge.models.contract import DepthModel
    from promptmoge.scan import Scan
    from promptmoge.types.capture import Capture


Command = TypeVar("Command", bound=type[Any])


def listing_first(*names: str) -> Callable[[Command], Command]:
    """Orders a command's help. A dataclass would list what it inherits first, and so the rarest options."""

    def reorder(command: Command) -> Command:
        options = command.__dataclass_fields__
        command.__dataclass_fields__ = {name: options[name] for name in names} | options
        return command

    return reorder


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
    overwrite: bool = False
    """Replace files that promptmoge did not write, or that came from another input."""

    def load(self) -> "DepthModel":
        return self.load_named(self.model)


@dataclass(frozen=True, kw_only=True)
class CaptureCommand(ModelCommand):
    poses: Path | None = None
    """Poses to use instead of the app's: a cameras.json, a trajectory, or a folder with a file for each frame."""
    depth_unit: float | None = None
    """Metres per stored value of loose depth files. By default integers are millimetres and floats are metres."""
    calibration: str | None = None
    """The device's table: a JSON file, arkitscenes for the report's, or none. By default the capture's own, if any."""

    def open(self, path: Path) -> "Capture":
        from promptmoge.io.captures.detect import open_capture
        from promptmoge.io.tables import read_table

        capture = open_capture(path, self.poses, self.depth_unit)
        if self.calibration:
            capture = replace(capture, calibration=read_table(self.calibration))
        notes = capture.notes if capture.calibration is None else [*capture.notes, "calibration table applied"]
        counts = f"{len(capture)} frames with photo and depth, {len(capture.depth_only)} with depth only"
        print(f"{path}: {capture.app}, {counts}" + "".join(f"; {note}" for note in notes), flush=True)
        return capture


@dataclass(frozen=True, kw_only=True)
class ScanCommand(CaptureCommand):
    capture: tyro.conf.Positional[Path]
    """The scan: a folder or a zip."""
    frames: Literal["key", "all"] = "key"
    """Keyframes, chosen by motion, or all frames."""
    single_frame: bool = False
    """Use the model's depth alone, without matching the photos against each other."""
    refine: bool = True
    """Refine the poses from the photos and the depth."""
    keep_doubtful: bool = False
    """Also use depth far from any reading that the sensor has confidence in."""

    def reconstruct(self, capture: "Capture", full_size: bool = True) -> "Scan":
        from promptmoge.reconstruction.options import ScanOptions
        from promptmoge.scan import Scan

        options = ScanOptions(
            frames=self.frames,
            single_frame=self.single_frame,
            refine=self.refine,
            keep_doubtful=self.keep_doubtful,
            full_size=full_size,
            verbose=True,
        )
        return Scan(self.load(), capture, options)
