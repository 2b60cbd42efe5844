"""Times and peak memory of the command line, each in a new process."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from promptmoge.batch.depth_folder import write_depth_folder
from promptmoge.bench.inputs import USUAL, write_frame, write_scan
from promptmoge.bench.timing import Row, best_times, time_python
from promptmoge.inference.frames import infer_frame
from promptmoge.io.captures.detect import open_capture
from promptmoge.models.contract import DepthModel
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.types.frame import Frame

_PROGRAM = ("-m", "promptmoge")
_VIEW, _SERVING = "view, until it serves", "Open"  # its row, and how its last line starts
_WRITTEN_FRAMES, _CALLED_FRAMES = 24, 4  # enough for each side of the overhead's ratio to settle


def time_commands(model: Sequence[str], frames: Mapping[str, Frame], scratch: Path, runs: int) -> Iterator[Row]:
    """`model` holds the options that choose the model."""
    yield Row("commands", "--help", "", time_python([*_PROGRAM, "--help"], runs).seconds)
    yield Row("commands", "importing PyTorch", "", time_python(["-c", "import torch"], runs).seconds)
    out = scratch / "result"
    for size, frame in frames.items():
        photo, depth, confidence = write_frame(scratch, frame)
        files: list[str | Path] = ["--image", photo, "--depth", depth, "--conf", confidence, "--out", out]
        yield Row("commands", "infer", size, *time_python([*_PROGRAM, "infer", *model, *files], runs))
        if size == USUAL:
            yield Row("commands", _VIEW, size, *time_python([*_PROGRAM, "view", out], until=_SERVING))
    yield Row("commands", "demo", "", *time_python([*_PROGRAM, "demo", *model, "--out", scratch / "demo"]))


def time_scans(
    model: Sequence[str], loaded: DepthModel, lengths: Sequence[int], scratch: Path, seed: int
) -> Iterator[Row]:
    """`model` holds the options that choose the model that is `loaded`."""
    for length in lengths:
        scan, out, label = scratch / f"scan{length}", scratch / f"results{length}", f"{length} frames"
        write_scan(scan, length, seed)
        outputs: dict[str, list[str | Path]] = {
            "infer": ["--out", out / "depth"],
            "fuse": ["--out", out / "room.glb"],
            "export": ["--format", "nerfstudio", "--out", out / "splat"],
        }
        for command, output in outputs.items():
            yield Row("scans", command, label, *time_python([*_PROGRAM, command, scan, *output, *model]))
        yield Row("scans", _VIEW, label, *time_python([*_PROGRAM, "view", scan, *model], until=_SERVING))
    yield _scan_overhead(loaded, scratch / f"scan{max(lengths)}", scratch / "overhead")


def _scan_overhead(model: DepthModel, scan: Path, out: Path) -> Row:
    """What a frame of `infer CAPTURE --single-frame` costs, beside the model's call alone."""
    capture = open_capture(scan)
    capture = capture[:: max(1, len(capture) // _WRITTEN_FRAMES)]
    decoded = list(capture[:_CALLED_FRAMES])
    folders = (out / str(number) for number in count())  # a used folder would be resumed
    options = ScanOptions(frames="all", single_frame=True)
    jobs = {
        "calls": lambda: [infer_frame(model, frame) for frame in decoded],
        "scan": lambda: write_depth_folder(model, capture, next(folders), (), options),
    }
    times = best_times(jobs, runs=1)
    per_call, per_frame = times["calls"] / len(decoded), times["scan"] / len(capture)
    note = f"{per_frame / per_call:.2f}× its infer call"
    return Row("scans", "each frame, with decoding and writing", USUAL, per_frame, note)
