"""`promptmoge infer` on one frame."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptmoge.types.exceptions import FitError, InputError

if TYPE_CHECKING:
    from promptmoge.cli.infer import Infer
    from promptmoge.types.frame import Frame
    from promptmoge.types.prediction import Prediction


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


def write_frame(out: Path, model: str, frame: "Frame", prediction: "Prediction", **details: Any) -> None:
    from promptmoge.io.results import FILES, UNCERTAINTY_FILE, write_result

    record = write_result(out, frame, prediction, {"model": Path(model).name, **details})
    camera = ", ".join(f"{name} {value:.1f}" for name, value in record["intrinsics"].items())
    print(f"{record['width']}x{record['height']} depth ({record['units']}), {record['points']:,} points")
    if record["measured"]:
        note = f"{record['confident']:.0%} confident" if record["confidence_given"] else "no confidence given"
        print(f"Sensor: readings on {record['coverage']:.0%} of its grid, {note}")
    print(f"Intrinsics ({record['intrinsics_source']}): {camera}")
    print(f"Wrote {', '.join(FILES + (UNCERTAINTY_FILE,) * record['uncertainty'])} to {out}")


def run_frame(command: "Infer", image: Path) -> None:
    from promptmoge.geometry.camera import pinhole
    from promptmoge.io.loose_files import read_frame
    from promptmoge.io.tables import read_table

    camera = None if command.intrinsics is None else pinhole(*_four_numbers(command.intrinsics))
    frame = read_frame(image, command.depth, command.conf, camera, depth_unit=command.depth_unit)
    table = read_table(command.calibration) if command.calibration else None

    # After the files, so that a bad one is refused before PyTorch loads.
    from promptmoge.inference.frames import infer_frame
    from promptmoge.io.results import FILES, OUTPUTS, UNCERTAINTY_FILE

    refuse_to_overwrite(
        (image, command.depth, command.conf), (command.out / name for name in (*FILES, UNCERTAINTY_FILE))
    )
    try:
        prediction = infer_frame(
            command.load(), frame, calibration_lut=table, outputs=OUTPUTS, **asdict(command.model_options())
        )
    except FitError as error:
        raise InputError(f"{command.depth}: {error}") from error
    write_frame(command.out, command.model, frame, prediction)
