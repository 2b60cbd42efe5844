"""`train miniature`, and `train proof`, which also ablates, compresses and scores."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from promptmoge.compression.compress import compress
from promptmoge.datasets.rendered import UNSEEN, rendered_rooms
from promptmoge.evaluation.cases import OWN
from promptmoge.evaluation.methods import Method
from promptmoge.evaluation.predictors import BASELINES, of_model
from promptmoge.evaluation.report import write_report
from promptmoge.evaluation.run import evaluate
from promptmoge.evaluation.tables import Column, Table
from promptmoge.experiments.teacher import train_teacher
from promptmoge.inference.loading import load_model
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import source_of
from promptmoge.training.paper import train_paper
from promptmoge.training.recipes import Compression, Miniature, OfMoge, Proof
from promptmoge.training.trainer import claim

ABLATIONS: dict[str, dict[str, Any]] = {
    "control": {},
    "zero-projections": {"zero": "projections"},
    "detached-fit": {"detach_fit": True},
    "tokens-only": {"paths": "tokens"},
    "pyramid-only": {"paths": "pyramid"},
}
_RATE_SCALE = 5  # of compression: this small model bears higher rates than the report's
_PYRAMID_STEPS_FACTOR = 3  # those steps cost far less than the refiner's
_TEST_VIEWS = 4  # of each room


def train_miniature(recipe: Miniature, distributed: DistributedContext, out: Path) -> None:
    claim(out, "prompt")
    teacher = train_teacher(recipe, False, distributed, out / "teacher")
    train_paper(teacher, recipe, distributed, out)


def _score(recipe: Proof, device: str, out: Path) -> str:
    def method(name: str, folder: str, steps: int = 1) -> Method:
        return Method.of(name, of_model(load_model(out / folder, device=device), recipe.tokens, steps))

    source, _ = source_of(recipe, recipe.tokens)
    columns = [Column(name, OWN, name) for name in ("all", "confident", "edges", "thin", "normals")]
    baseline = Method.of("interpolation", BASELINES["interpolation"])
    prompted = method("prompted", "L")
    tables = [
        Table("The recipe", [baseline, method("teacher", "teacher", 0), prompted], columns, "teacher"),
        Table("Compression", [prompted, method("A", "A"), method("B", "B")], columns, "prompted"),
        Table("Refinement", [method("no refinement", "L", 0), prompted], columns, "no refinement"),
    ]
    if recipe.ablation_steps:
        tables.append(Table("Ablations", [method(n, f"ablations/{n}", 0) for n in ABLATIONS], columns, "control"))
    rooms = rendered_rooms(UNSEEN, recipe.test_rooms, _TEST_VIEWS, source.size, source.grid)
    return write_report(out, [evaluate(rooms, tables, "prompted", print)], "prompted")


def run_proof(recipe: Proof, distributed: DistributedContext, out: Path) -> str:
    """Returns the tables of results. Each model is a folder in `out`."""
    teacher = train_teacher(recipe, True, distributed, out / "teacher")
    prompted = train_paper(teacher, recipe, distributed, out / "L")
    shared = {field.name: getattr(recipe, field.name) for field in fields(OfMoge)}
    shared |= {
        "steps": recipe.compression_steps,
        "pyramid_steps": _PYRAMID_STEPS_FACTOR * recipe.compression_steps,
        "teacher": out / "teacher",
    }
    for kind in ("A", "B"):
        compress(prompted, Compression(**shared, model="L", to=kind, rate_scale=_RATE_SCALE), distributed, out / kind)
    if recipe.ablation_steps:
        for name, change in ABLATIONS.items():
            ablated = replace(recipe, steps=recipe.ablation_steps, refiner_steps=0, **change)
            train_paper(teacher, ablated, distributed, out / "ablations" / name)
    return _score(recipe, str(distributed.device), out) if distributed.is_main_process else ""
