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
_SWEPT = 24


def time_commands(model: Sequence[str], frames: Mapping[str, Frame], scratch: Path, runs: int) -> Iterator[Row]:
    """`model` holds the options that choose the model."""
    yield Row("commands", "--help", "", min(time_python([*_PROGRAM, "--help"])[0] for _ in range(runs)))
    yield Row("commands", "importing PyTorch", "", min(time_python(["-c", "import torch"])[0] for _ in range(runs)))
    out = scratch / "result"
    for size, frame in frames.items():
        photo, depth, confidence = write_frame(scratch, frame)
        command = [*_PROGRAM, "infer", *model, "--image", photo, "--depth", depth, "--conf", confidence, "--out", out]
        yield Row("commands", "infer", size, *min(time_python(command) for _ in range(runs)))  # type: ignore[arg-type]
        if size == USUAL:
            yield Row("commands", "view, until it serves", size, *time_python([*_PROGRAM, "view", out], until="Open"))
    yield Row("commands", "demo", "", *time_python([*_PROGRAM, "demo", *model, "--out", out]))


def time_scans(
    model: Sequence[str], loaded: DepthModel, lengths: Sequence[int], scratch: Path, seed: int
) -> Iterator[Row]:
    for frames in lengths:
        write_scan(scan := scratch / f"scan{frames}", frames, seed)
        out, length = scratch / f"results{frames}", f"{frames} frames"
        commands: dict[str, list[str | Path]] = {
            "infer": ["infer", scan, "--out", out / "depth"],
            "fuse": ["fuse", scan, "--out", out / "room.glb"],
            "export": ["export", scan, "--format", "nerfstudio", "--out", out / "splat"],
        }
        for name, words in commands.items():
            yield Row("scans", name, length, *time_python([*_PROGRAM, *words, *model]))
        yield Row(
            "scans", "view, until it serves", length, *time_python([*_PROGRAM, "view", scan, *model], until="Open")
        )
    yield _sweep_overhead(loaded, scratch / f"scan{max(lengths)}", scratch / "swept")


def _sweep_overhead(model: DepthModel, scan: Path, out: Path) -> Row:
    capture = open_capture(scan)
    capture = capture[:: max(1, len(capture) // _SWEPT)]
    some, outs = list(capture[:4]), (out / str(number) for number in count())
    jobs = [
        lambda: [infer_frame(model, frame) for frame in some],
        lambda: write_depth_folder(model, capture, next(outs), (), ScanOptions(frames="all")),
    ]
    calls, whole = best_times(jobs, 1)
    ratio = whole / len(capture) / (calls / len(some))
    return Row(
        "scans", "each frame, with decoding and writing", USUAL, whole / len(capture), f"{ratio:.2f}× its infer call"
    )
