"""`train miniature`, and `train proof`, which also ablates, compresses, adds error heads and scores."""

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
from promptmoge.models.moge.model import MogeModel
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.error_heads import MogeErrorsTask
from promptmoge.training.examples import source_of
from promptmoge.training.paper import train_paper
from promptmoge.training.recipes import Compression, Miniature, MogeErrors, OfMoge, Proof
from promptmoge.training.trainer import claim, train

_OF_DESIGN: dict[str, dict[str, Any]] = {
    "zero-projections": {"zero": "projections"},
    "detached-fit": {"detach_fit": True},
    "tokens-only": {"paths": "tokens"},
    "pyramid-only": {"paths": "pyramid"},
}
_OF_CURES: dict[str, dict[str, Any]] = {
    "fidelity-to-all": {"agreeing_fidelity": False},
    "no-replay": {"replay_share": 0},
    "no-scatter": {"scattered_share": 0},
    "no-beams": {"beam_share": 0},
}
_OF_REFINER: dict[str, dict[str, Any]] = {"control": {}, "even-weights": {"thin_weight": 1}}
_RATE_SCALE = 5  # of compression: this small model bears higher rates than the report's
_PYRAMID_STEPS_FACTOR = 3  # those steps cost far less than the refiner's
_TEST_VIEWS = 4  # of each room
_CALIBRATION_FRAMES = 200


def train_miniature(recipe: Miniature, distributed: DistributedContext, out: Path) -> None:
    claim(out, "prompt")
    teacher = train_teacher(recipe, False, distributed, out / "teacher")
    train_paper(teacher, recipe, distributed, out)


def _columns(*measures: str) -> list[Column]:
    return [Column(measure, OWN, measure) for measure in measures]


def _tables(recipe: Proof, device: str, out: Path) -> list[Table]:
    def method(name: str, folder: str, steps: int = 1, stage: str = "att", fill: bool = True) -> Method:
        return Method(name, of_model(load_model(out / folder, device=device), recipe.tokens, steps, fill), stage)

    def ablation(title: str, names: list[str], columns: list[Column], steps: int = 0, **options: Any) -> Table:
        methods = [method(f"{name}: {title}", f"ablations/{name}", steps, **options) for name in ("control", *names)]
        return Table(f"Ablations: {title}", methods, columns, methods[0].name)

    subsets = _columns("all", "confident", "edges", "thin", "normals")
    baseline, prompted = Method.of("interpolation", BASELINES["interpolation"]), method("prompted", "L")
    tables = [
        Table("The recipe", [baseline, method("teacher", "teacher", 0), prompted], subsets, "interpolation"),
        Table("Compression", [prompted, method("A", "A"), method("B", "B")], subsets, "prompted"),
        Table("Refinement", [method("no refinement", "L", 0), prompted], subsets, "no refinement"),
        Table("Error heads", [method("with error heads", "errors")], _columns("all", "bound holds", "ranking")),
    ]
    if recipe.ablation_steps:
        # Each cure is also scored on what it is meant to cure.
        sparse = [Column(condition, condition, "all") for condition in ("20 % kept", "112 beams")]
        tables += [
            ablation("usual prompt", [*_OF_DESIGN, *_OF_CURES], subsets),
            ablation("photo alone", ["no-replay"], _columns("all"), stage="image only"),
            ablation("gaps filled", ["no-scatter", "no-beams"], sparse),
            ablation("gaps left", ["no-scatter"], sparse[:1], fill=False),
            ablation("refined", ["even-weights"], subsets, steps=1),
        ]
    return tables


def _score(recipe: Proof, device: str, out: Path) -> str:
    source, _ = source_of(recipe, recipe.tokens)
    rooms = rendered_rooms(UNSEEN, recipe.test_rooms, _TEST_VIEWS, source.size, source.grid)
    return write_report(out, [evaluate(rooms, _tables(recipe, device, out), "prompted", print)], "prompted")


def _derive_models(prompted: MogeModel, recipe: Proof, distributed: DistributedContext, out: Path) -> None:
    """A, B, and L with error heads."""
    shared = {field.name: getattr(recipe, field.name) for field in fields(OfMoge)}
    shared |= {"model": "L", "steps": recipe.compression_steps, "teacher": out / "teacher"}
    compression = Compression(
        **shared, to="A", pyramid_steps=_PYRAMID_STEPS_FACTOR * recipe.compression_steps, rate_scale=_RATE_SCALE
    )
    compress(prompted, compression, distributed, out / "A")
    compress(prompted, replace(compression, to="B"), distributed, out / "B")
    errors = replace(MogeErrors(**shared), validation_frames=_CALIBRATION_FRAMES, validate_every=shared["steps"])
    train(MogeErrorsTask(prompted, errors, distributed), errors, out / "errors")


def _train_ablations(teacher: MogeModel, recipe: Proof, distributed: DistributedContext, out: Path) -> None:
    for name, change in (_OF_DESIGN | _OF_CURES | _OF_REFINER).items():
        refiner_steps = min(recipe.ablation_steps, recipe.refiner_steps) if name in _OF_REFINER else 0
        ablated = replace(recipe, steps=recipe.ablation_steps, refiner_steps=refiner_steps, **change)
        train_paper(teacher, ablated, distributed, out / name)


def run_proof(recipe: Proof, distributed: DistributedContext, out: Path) -> str:
    """Returns the tables of results. Each model is a folder in `out`."""
    teacher = train_teacher(recipe, True, distributed, out / "teacher")
    prompted = train_paper(teacher, recipe, distributed, out / "L")
    _derive_models(prompted, recipe, distributed, out)
    if recipe.ablation_steps:
        _train_ablations(teacher, recipe, distributed, out / "ablations")
    return _score(recipe, str(distributed.device), out) if distributed.is_main_process else ""
