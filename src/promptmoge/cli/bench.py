"""`promptmoge bench`."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from promptmoge.cli.options import DeviceOptions
from promptmoge.io.atomic import require_folder, staged
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.bench.timing import Row

Part = Literal["models", "stages", "commands", "scans", "feeds"]
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Bench(DeviceOptions):
    """Time the models beside PromptDA and interpolation, and every stage and command. Needs an idle machine."""

    model: tuple[str, ...] = ("S",)
    """Any of S, L, A, B, checkpoints and model folders. Commands and scans use the first."""
    parts: tuple[Part, ...] = get_args(Part)
    """What to time."""
    megapixels: float = 50
    """The largest photos to use, of sizes from 640×480 to 48 megapixels."""
    frames: tuple[int, ...] = (10, 3600)
    """The scans' lengths."""
    runs: int = 3
    """Each time is the best of this many."""
    seed: int = 0
    """Which room the inputs show."""
    out: Path | None = None
    """A folder to write bench.md and bench.json to."""

    def _rows(self, scratch: Path) -> Iterator["Row"]:
        from promptmoge.bench import commands, inputs, library
        from promptmoge.io.captures.streams import unique_names
        from promptmoge.models.precision import pick_device

        models = dict(zip(unique_names(list(self.model)), map(self.load_named, self.model), strict=True))
        sizes = {n: s for n, s in inputs.SIZES.items() if s[0] * s[1] <= 1e6 * self.megapixels or n == inputs.USUAL}
        frames = {name: next(inputs.frames(size, 1, self.seed)) for name, size in sizes.items()}
        chosen = {"--model": self.model[0], "--base": self.base, "--device": self.device, "--precision": self.precision}
        options = [f"{name}={value}" for name, value in chosen.items() if value]
        parts = {
            "models": library.time_models(models, frames, pick_device(self.device), self.runs),
            "stages": library.time_stages(models, frames[inputs.USUAL], scratch, self.runs),
            "commands": commands.time_commands(options, frames, scratch, self.runs),
            "scans": commands.time_scans(options, next(iter(models.values())), self.frames, scratch, self.seed),
            "feeds": library.time_feeds(self.seed),
        }
        return (row for part in self.parts for row in parts[part])

    def run(self) -> None:
        if not (self.model and self.frames) or min(self.runs, self.seed + 1, min(self.frames) - 1) < 1:
            raise InputError("bench needs a model, one run or more, a seed from 0, and scans of 2 frames or more")
        require_folder(self.out or Path())

        from tqdm import tqdm

        from promptmoge.evaluation.report import markdown_table

        with tempfile.TemporaryDirectory() as scratch:
            rows = list(tqdm(self._rows(Path(scratch)), "timing", unit=" rows", leave=False))
        cells = [[row.part, row.what, row.input, f"{row.seconds:.3f}", row.note] for row in rows]
        print(table := markdown_table([["Part", "What", "Input", "Seconds", "Ratio or peak memory"], *cells]))
        if self.out:
            record = {"format_version": FORMAT_VERSION, "rows": [row._asdict() for row in rows]}
            with staged(self.out) as folder:
                (folder / "bench.md").write_text(table + "\n", "utf-8")
                (folder / "bench.json").write_text(json.dumps(record, indent=1) + "\n")
