"""`promptmoge infer` on one frame."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptmoge.types.exceptions import FitError, InputError, MismatchError

if TYPE_CHECKING:
    from promptmoge.cli.infer import Infer
    from promptmoge.io.outputs import Output
    from promptmoge.types.frame import Frame
    from promptmoge.types.prediction import Prediction

_DEFAULT_OUT = Path("out")
_WORTH_SAYING = 0.005  # share of pixels left out


def _four_numbers(text: str) -> tuple[float, float, float, float]:
    try:
        fx, fy, cx, cy = map(float, text.replace(",", " ").split())
    except ValueError:
        raise InputError(f"--intrinsics takes four numbers, fx,fy,cx,cy, not {text!r}") from None
    return fx, fy, cx, cy


def _sensor_lines(record: dict[str, Any]) -> Iterator[str]:
    near, far = record["sensor_range"]
    confidence = f"{record['confident']:.0%} confident" if record["confidence_given"] else "no confidence given"
    yield f"Sensor: readings from {near:.3g} to {far:.3g} m on {record['coverage']:.0%} of its grid, {confidence}"
    if record["enlargement"]:
        columns, rows = record["sensor_grid"]
        yield f"The depth had been enlarged ({record['enlargement']}), and was taken back to {columns}x{rows}."
    if any(record["sensor_shift"]):
        right, down = record["sensor_shift"]
        yield f"The depth was out of place, and was moved {right:g} cells to the right and {down:g} down."
    if record["matches_photo"] is False:
        yield "The photo lacks the depth's outlines, so the uncertainty was widened. Are both of one view and moment?"
    if (unsupported := 1 - record["supported"]) > _WORTH_SAYING:
        verb = "keeps" if record["keep_doubtful"] else "leaves out"
        yield f"The cloud {verb} {unsupported:.0%} of pixels, which the sensor doubts or missed."


def _print_summary(record: dict[str, Any], out: Path) -> None:
    from promptmoge.io.results import FILES, UNCERTAINTY_FILE

    print(f"{record['width']}x{record['height']} depth ({record['units']}), {record['points']:,} points")
    if record["measured"]:
        print(*_sensor_lines(record), sep="\n")
    camera = ", ".join(f"{name} {value:.1f}" for name, value in record["intrinsics"].items())
    print(f"Intrinsics ({record['intrinsics_source']}): {camera}")
    for assumption in record["assumptions"]:
        print(f"Assumed: {assumption}")
    files = [*FILES, UNCERTAINTY_FILE] if record["uncertainty"] else FILES
    print(f"Wrote {', '.join(files)} to {out}")


def _claim(
    out: Path, source: str, overwrite: bool, inputs: Collection[Path | None] = ()
) -> AbstractContextManager["Output"]:
    from promptmoge.cli.outputs import claim_result
    from promptmoge.io.results import FILES, RECORD_FILE, UNCERTAINTY_FILE

    return claim_result(
        out / RECORD_FILE,
        (*FILES, UNCERTAINTY_FILE),
        source=source,
        telltale="metric_fit",
        default_name=out == _DEFAULT_OUT,
        overwrite=overwrite,
        inputs=inputs,
    )


def write_frame(
    out: Path, model: str, frame: "Frame", prediction: "Prediction", *, overwrite: bool = False, **details: Any
) -> None:
    """Writes and sums up the result of a frame that the program made up, which any later result may replace."""
    from promptmoge.cli.outputs import DISPOSABLE
    from promptmoge.io.results import write_result

    with _claim(out, DISPOSABLE, overwrite) as output, output.staged() as scratch:
        record = write_result(scratch, frame, prediction, {"model": Path(model).name, **details})
    _print_summary(record, out)


def run_frame(command: "Infer", image: Path, keep_doubtful: bool) -> None:
    from promptmoge.geometry.camera import pinhole
    from promptmoge.io.fingerprints import files_fingerprint
    from promptmoge.io.loose_files import read_frame
    from promptmoge.io.tables import read_table

    camera = None if command.intrinsics is None else pinhole(*_four_numbers(command.intrinsics))
    frame = read_frame(image, command.depth, command.conf, camera, depth_unit=command.depth_unit)
    table = read_table(command.calibration) if command.calibration else None
    inputs = (image, command.depth, command.conf)

    # After the files, so that a bad one is refused before PyTorch loads.
    from promptmoge.inference.frames import infer_frame
    from promptmoge.io.results import OUTPUTS, write_result

    # The photo alone identifies the frame, so that its depth or confidence may be mended and run again.
    with _claim(command.out, files_fingerprint(image), command.overwrite, inputs) as output:
        options = {"calibration_lut": table, "outputs": OUTPUTS, **asdict(command.model_options())}
        try:
            prediction = infer_frame(command.load(), frame, **options)
        except (FitError, MismatchError) as error:
            raise InputError(f"{command.depth}: {error}") from error
        with output.staged() as scratch:
            record = write_result(scratch, frame, prediction, {"model": Path(command.model).name}, keep_doubtful)
    _print_summary(record, command.out)
