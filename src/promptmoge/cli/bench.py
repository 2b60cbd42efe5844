"""`promptmoge bench`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from promptmoge import migrations
from promptmoge.cli.options import DeviceOptions, listing_first
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.bench.timing import Row

Part = Literal["models", "stages", "commands", "scans", "feeds"]
_TABLE_FILE, _RECORD_FILE = "bench.md", "bench.json"


@listing_first("model", "parts", "out", "frames", "megapixels", "runs")
@dataclass(frozen=True, kw_only=True)
class Bench(DeviceOptions):
    """Time the models beside PromptDA and interpolation, and every stage and command. Needs an idle machine."""

    model: tuple[str, ...] = ("S",)
    """Any of S, L, A, B, checkpoints and model folders. Commands and scans use the first."""
    parts: tuple[Part, ...] = get_args(Part)
    """What to time."""
    out: Path | None = None
    """A folder to write bench.md and bench.json to."""
    overwrite: bool = False
    """Replace files that promptmoge did not write."""
    megapixels: float = 50
    """The largest photos to use, of sizes from 640×480 to 48 megapixels."""
    frames: tuple[int, ...] = (10, 3600)
    """The scans' lengths."""
    runs: int = 3
    """Each time is the best of this many."""
    seed: int = 0
    """Which room the inputs show."""

    def _rows(self, scratch: Path) -> Iterator["Row"]:
        from promptmoge.bench import commands, inputs, library
        from promptmoge.io.captures.streams import unique_names
        from promptmoge.models.precision import pick_device

        models = dict(zip(unique_names(list(self.model)), map(self.load_named, self.model), strict=True))
        first_model = next(iter(models.values()))
        frames = {
            name: next(inputs.frames((height, width), 1, self.seed))
            for name, (height, width) in inputs.SIZES.items()
            if height * width <= 1e6 * self.megapixels or name == inputs.USUAL
        }
        chosen = {"--model": self.model[0], "--base": self.base, "--device": self.device, "--precision": self.precision}
        model_options = [f"{name}={value}" for name, value in chosen.items() if value]
        # These are generators, so only the parts that were asked for run.
        parts = {
            "models": library.time_models(models, frames, pick_device(self.device), self.runs),
            "stages": library.time_stages(models, frames[inputs.USUAL], scratch, self.runs),
            "commands": commands.time_commands(model_options, frames, scratch, self.runs),
            "scans": commands.time_scans(model_options, first_model, self.frames, scratch, self.seed),
            "feeds": library.time_feeds(self.seed),
        }
        for part in self.parts:
            yield from parts[part]

    def _measure(self) -> tuple[list["Row"], str]:
        from tqdm import tqdm

        from promptmoge.evaluation.markdown import markdown_table
        from promptmoge.io.scratch import scratch_folder

        with scratch_folder() as scratch:
            rows = list(tqdm(self._rows(scratch), "timing", unit=" rows", leave=False))
        cells = [[row.part, row.what, row.input, f"{row.seconds:.3f}", row.note] for row in rows]
        table = markdown_table([["Part", "What", "Input", "Seconds", "Ratio or peak memory"], *cells])
        print(table)
        return rows, table

    def run(self) -> None:
        if not self.model or not self.frames or self.runs < 1 or self.seed < 0 or min(self.frames) < 2:
            raise InputError("bench needs a model, one run or more, a seed from 0, and scans of 2 frames or more")
        if self.out is None:
            self._measure()
            return

        from promptmoge.cli.outputs import DISPOSABLE, claim_result

        with claim_result(
            self.out / _RECORD_FILE,
            [_TABLE_FILE],
            source=DISPOSABLE,
            telltale="rows",
            default_name=False,
            overwrite=self.overwrite,
            whole_folder=False,
        ) as output:
            rows, table = self._measure()
            record = migrations.BENCHMARK.stamp({"rows": [row._asdict() for row in rows]})
            with output.staged() as scratch:
                (scratch / _TABLE_FILE).write_text(table + "\n", "utf-8")
                (scratch / _RECORD_FILE).write_text(json.dumps(record), "utf-8")
