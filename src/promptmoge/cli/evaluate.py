"""`promptmoge eval`."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import tyro

from promptmoge.cli.options import DeviceOptions, listing_first, warn
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.datasets.sample import DataSet
    from promptmoge.evaluation.predictors import Predictor
    from promptmoge.evaluation.run import Result
    from promptmoge.evaluation.scan.run import ScanResult
    from promptmoge.models.contract import DepthModel
    from promptmoge.types.capture import Capture

Models = dict[str, "DepthModel | Predictor"]  # ours, and rivals, by label
TableName = Literal[
    "accuracy", "attachment", "upsampling", "zero-shot", "degraded", "uncertainty", "image-only", "reconstruction"
]

_SCORED_SIDES = range(64, 8193)


@listing_first("data", "model", "out", "limit", "tables", "overwrite")
@dataclass(frozen=True, kw_only=True)
class Eval(DeviceOptions):
    """Score models beside the sensor: on your own scan by its photos, or on a data set by its ground truth."""

    data: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Scans, ARKitScenes, Hypersim, MoGe's sets, or folders with rgb and truth files. By default rendered rooms."""
    model: tuple[str, ...] = ("S",)
    """Any of S, L, A, B, MoGe-3, promptda, promptda-s, checkpoints and model folders."""
    out: Path = Path("eval")
    """The folder to write to."""
    overwrite: bool = False
    """Replace files that promptmoge did not write, or that came from other data."""
    limit: int | None = None
    """At most this many frames: of a data set evenly spaced, and by default all; of a scan in a row, by default 40."""
    tables: tuple[TableName, ...] = get_args(TableName)
    """Of a data set: which tables to make, of those that suit it."""
    scored_side: int | None = None
    """Of a data set: the longer side of the grid that is scored. By default 1024 for ARKitScenes; B's is 320."""
    poses: Path | None = None
    """Of a scan: poses to use instead of the app's."""
    depth_unit: float | None = None
    """Of a scan: metres per stored value of loose depth files."""
    calibration: str | None = None
    """Of a scan: the device's table, as a JSON file, arkitscenes or none. By default the capture's own, if any."""
    tokens: int = 1200
    """The encoder's resolution, for L, A and B."""
    steps: int = 1
    """Refinement steps, for L, A and B."""

    def _open_scan(self, path: Path, no_truth: InputError) -> "Capture":
        from promptmoge.io.captures.detect import open_capture
        from promptmoge.io.tables import read_table

        try:
            capture = open_capture(path, self.poses, self.depth_unit)
        except InputError as error:
            raise InputError(f"{no_truth}. Read as a scan, {error}") from error
        return replace(capture, calibration=read_table(self.calibration)) if self.calibration else capture

    def _open(self) -> tuple[list["DataSet"], dict[Path, "Capture"]]:
        from promptmoge.datasets.detect import NoTruthError, open_datasets
        from promptmoge.datasets.rendered import UNSEEN, rendered_rooms

        if not self.data:
            return [rendered_rooms(UNSEEN, 4, 8, (576, 768), (96, 128), walk=True)], {}
        datasets, scans = [], {}
        for path in self.data:
            try:
                datasets += open_datasets(path, "validation")
            except NoTruthError as error:
                scans[path] = self._open_scan(path, error)
        return datasets, scans

    def _load(self, name: str) -> "DepthModel | Predictor":
        from promptmoge.evaluation.predictors import PROMPTDA, load_promptda
        from promptmoge.models.precision import pick_device

        if name.lower() in PROMPTDA or Path(name, "config.json").is_file():
            return load_promptda(name, pick_device(self.device))
        return self.load_named(name)

    def _models(self) -> Models:
        from promptmoge.io.captures.streams import unique_names

        names = list(dict.fromkeys(self.model))
        return dict(zip(unique_names(names), map(self._load, names), strict=True))

    def _score_datasets(self, datasets: list["DataSet"], models: Models) -> list["Result"]:
        from promptmoge.evaluation.predictors import Predictor, of_model
        from promptmoge.evaluation.run import evaluate
        from promptmoge.evaluation.tables import choose_tables
        from promptmoge.inference.hub import MODELS

        has_base = self.base or any(name.upper() in MODELS for name in self.model)
        if datasets and has_base and "image-only" in self.tables and "MoGe-3" not in models:
            models = models | {"MoGe-3": self._load("MoGe-3")}  # the reference of that table
        predictors = {
            label: model if isinstance(model, Predictor) else of_model(model, self.tokens, self.steps)
            for label, model in models.items()
        }
        results = []
        for dataset in datasets:
            total = len(dataset.entries)
            count = min(self.limit or total, total)
            entries = [dataset.entries[number * total // count] for number in range(count)]
            chosen = replace(dataset, entries=entries, scored_side=self.scored_side or dataset.scored_side)
            results.append(evaluate(chosen, choose_tables(chosen, predictors, self.tables), next(iter(models)), warn))
        return results

    def _score_scans(self, scans: dict[Path, "Capture"], models: Models) -> list["ScanResult"]:
        from promptmoge.evaluation.scan.run import USUAL_LIMIT, evaluate_scan
        from promptmoge.io.captures.streams import unique_names
        from promptmoge.models.contract import Options

        options = Options(refine_steps=self.steps, num_tokens=self.tokens)
        names = unique_names([str(path.absolute()) for path in scans])
        return [
            evaluate_scan(capture, name, models, options, self.limit or USUAL_LIMIT, warn)
            for name, capture in zip(names, scans.values(), strict=True)
        ]

    def run(self) -> None:
        if not self.model or not self.tables or self.tokens < 1 or (self.limit is not None and self.limit < 1):
            raise InputError("eval needs a model and a table, and --limit and --tokens above 0")
        if self.scored_side is not None and self.scored_side not in _SCORED_SIDES:
            raise InputError(f"--scored-side must be from {_SCORED_SIDES[0]} to {_SCORED_SIDES[-1]}")

        from promptmoge.cli.outputs import DISPOSABLE, claim_result
        from promptmoge.evaluation.report import FILES, RECORD_FILE, write_report

        datasets, scans = self._open()
        if not scans and (self.poses or self.depth_unit or self.calibration):
            raise InputError("--poses, --depth-unit and --calibration apply only to scans")
        with claim_result(
            self.out / RECORD_FILE,
            FILES,
            source=_fingerprint(self.data) if self.data else DISPOSABLE,
            telltale="sets",
            default_name=self.out == Eval.out,
            overwrite=self.overwrite,
        ) as output:
            models = self._models()
            scan_results = self._score_scans(scans, models)  # first, since a scan may be refused
            results = self._score_datasets(datasets, models)
            with output.staged() as scratch:
                tables = write_report(scratch, results, next(iter(models)), scan_results)
                written = [name for name in FILES if (scratch / name).exists()]
        print(tables)
        print(f"Wrote {', '.join(written)} to {self.out}")


def _fingerprint(paths: tuple[Path, ...]) -> str:
    """By place, since a data set is too large to read for this."""
    places = sorted(os.fsencode(path.resolve()) for path in paths)
    return hashlib.blake2b(b"\0".join(places), digest_size=12).hexdigest()
