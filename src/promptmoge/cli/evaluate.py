"""`promptmoge eval`."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import tyro

from promptmoge.cli.options import DeviceOptions, warn
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.datasets.sample import DataSet
    from promptmoge.evaluation.predictors import Predictor

TableName = Literal[
    "accuracy", "attachment", "upsampling", "zero-shot", "degraded", "uncertainty", "image-only", "reconstruction"
]

_SCORED_SIDES = range(64, 8193)


@dataclass(frozen=True, kw_only=True)
class Eval(DeviceOptions):
    """Measure models against ground truth as the report does, beside the sensor and interpolation."""

    data: tyro.conf.Positional[tuple[Path, ...]] = ()
    """ARKitScenes, Hypersim, MoGe's evaluation sets, or folders with rgb and truth files. By default rendered rooms."""
    model: tuple[str, ...] = ("S",)
    """Any of S, L, A, B, MoGe-3, promptda, promptda-s, checkpoints and model folders."""
    out: Path = Path("eval")
    """The folder to write to."""
    overwrite: bool = False
    """Replace files that promptmoge did not write, or that came from other data."""
    tables: tuple[TableName, ...] = get_args(TableName)
    """Which tables to make, of those that suit the data."""
    limit: int | None = None
    """At most this many frames of each data set, evenly spaced."""
    scored_side: int | None = None
    """The longer side of the grid that real readings are scored on. By default 1024 for ARKitScenes; B's is 320."""
    tokens: int = 1200
    """The encoder's resolution, for L, A and B."""
    steps: int = 1
    """Refinement steps, for L, A and B."""

    def _datasets(self) -> list["DataSet"]:
        from promptmoge.datasets.detect import open_datasets
        from promptmoge.datasets.rendered import UNSEEN, rendered_rooms

        found = [dataset for path in self.data for dataset in open_datasets(path, "validation")]
        chosen = []
        for dataset in found or [rendered_rooms(UNSEEN, 4, 8, (576, 768), (96, 128), walk=True)]:
            total = len(dataset.entries)
            count = min(self.limit or total, total)
            entries = [dataset.entries[number * total // count] for number in range(count)]
            chosen.append(replace(dataset, entries=entries, scored_side=self.scored_side or dataset.scored_side))
        return chosen

    def _predictor(self, name: str) -> "Predictor":
        from promptmoge.evaluation.predictors import PROMPTDA, load_promptda, of_model
        from promptmoge.models.precision import pick_device

        if name.lower() in PROMPTDA or Path(name, "config.json").is_file():
            return load_promptda(name, pick_device(self.device))
        return of_model(self.load_named(name), self.tokens, self.steps)

    def _predictors(self) -> dict[str, "Predictor"]:
        from promptmoge.inference.hub import MODELS
        from promptmoge.io.captures.streams import unique_names

        names = list(dict.fromkeys(self.model))
        has_base = self.base or any(name.upper() in MODELS for name in names)
        if has_base and "image-only" in self.tables and "MoGe-3" not in names:
            names.append("MoGe-3")  # the reference of that table
        return dict(zip(unique_names(names), map(self._predictor, names), strict=True))

    def run(self) -> None:
        if not self.model or not self.tables or self.tokens < 1 or (self.limit is not None and self.limit < 1):
            raise InputError("eval needs a model and a table, and --limit and --tokens above 0")
        if self.scored_side is not None and self.scored_side not in _SCORED_SIDES:
            raise InputError(f"--scored-side must be from {_SCORED_SIDES[0]} to {_SCORED_SIDES[-1]}")

        from promptmoge.cli.outputs import DISPOSABLE, claim_result
        from promptmoge.evaluation.report import FILES, RECORD_FILE, write_report
        from promptmoge.evaluation.run import evaluate
        from promptmoge.evaluation.tables import choose_tables

        datasets = self._datasets()
        with claim_result(
            self.out / RECORD_FILE,
            FILES,
            source=_fingerprint(self.data) if self.data else DISPOSABLE,
            telltale="sets",
            default_name=self.out == Eval.out,
            overwrite=self.overwrite,
        ) as output:
            models = self._predictors()
            first = next(iter(models))
            results = [evaluate(data, choose_tables(data, models, self.tables), first, warn) for data in datasets]
            with output.staged() as scratch:
                tables = write_report(scratch, results, first)
        print(tables)
        print(f"Wrote {', '.join(FILES)} to {self.out}")


def _fingerprint(paths: tuple[Path, ...]) -> str:
    """By place, since a data set is too large to read for this."""
    places = sorted(os.fsencode(path.resolve()) for path in paths)
    return hashlib.blake2b(b"\0".join(places), digest_size=12).hexdigest()
