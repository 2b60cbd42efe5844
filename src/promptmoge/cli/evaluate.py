"""`promptmoge eval`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import tyro

from promptmoge.cli.options import DeviceOptions, warn
from promptmoge.io.atomic import require_folder
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.datasets.sample import DataSet
    from promptmoge.evaluation.predictors import Predictor

TableName = Literal[
    "accuracy", "attachment", "upsampling", "zero-shot", "degraded", "uncertainty", "image-only", "reconstruction"
]


@dataclass(frozen=True, kw_only=True)
class Eval(DeviceOptions):
    """Measure models against ground truth as the report does, beside the sensor and interpolation."""

    data: tyro.conf.Positional[tuple[Path, ...]] = ()
    """ARKitScenes, Hypersim, MoGe's evaluation sets, or folders with rgb and truth files. By default rendered rooms."""
    model: tuple[str, ...] = ("S",)
    """Any of S, L, A, B, MoGe-3, promptda, promptda-s, checkpoints and model folders."""
    out: Path = Path("eval")
    """The folder to write to."""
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
            count = min(self.limit or len(dataset.entries), len(dataset.entries))
            entries = [dataset.entries[n * len(dataset.entries) // count] for n in range(count)]
            chosen.append(replace(dataset, entries=entries, scored_side=self.scored_side or dataset.scored_side))
        return chosen

    def _predictors(self) -> dict[str, "Predictor"]:
        from promptmoge.evaluation.predictors import PROMPTDA, load_promptda, of_model
        from promptmoge.inference.hub import MODELS
        from promptmoge.io.captures.streams import unique_names
        from promptmoge.models.precision import pick_device

        names = list(dict.fromkeys(self.model))
        on_base = self.base or any(name.upper() in MODELS for name in names)
        if on_base and "image-only" in self.tables and "MoGe-3" not in names:
            names.append("MoGe-3")
        return {
            label: load_promptda(name, pick_device(self.device))
            if name.lower() in PROMPTDA or Path(name, "config.json").is_file()
            else of_model(self.load_named(name), self.tokens, self.steps)
            for label, name in zip(unique_names(names), names, strict=True)
        }

    def run(self) -> None:
        if not self.model or not self.tables or min(n for n in (self.limit, self.tokens) if n is not None) < 1:
            raise InputError("eval needs a model and a table, and --limit and --tokens above 0")
        if (self.scored_side or 64) not in range(64, 8193):
            raise InputError("--scored-side must be from 64 to 8192")
        require_folder(self.out)

        from promptmoge.evaluation.report import FILES, write_report
        from promptmoge.evaluation.run import evaluate
        from promptmoge.evaluation.tables import choose_tables

        datasets, models = self._datasets(), self._predictors()
        first = next(iter(models))
        results = [evaluate(data, choose_tables(data, models, self.tables), first, warn) for data in datasets]
        print(write_report(self.out, results, first))
        print(f"Wrote {', '.join(FILES)} to {self.out}")
