"""The report's tables: which methods each compares, under which conditions, by which measures."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from promptmoge.datasets.sample import DataSet
from promptmoge.datasets.scans import ARKITSCENES
from promptmoge.evaluation.cases import DEGRADED, OWN, UPSAMPLING
from promptmoge.evaluation.measures import SUBSETS
from promptmoge.evaluation.methods import STAGES, Method
from promptmoge.evaluation.predictors import BASELINES, Predictor

FUSED = "fused"  # a condition whose scores are of whole videos
_OTHERS = ("RMSE", "δ 1.25", "δ 1.05", "normals", "normals ¼", "normals 11.25°", "boundary F", "beats sensor")
_SURFACE = ("F@2 cm", "F@5 cm", "accuracy, cm", "completeness, cm", "normals, °")
_ZERO_SHOT = ("×16", "masked")


class Column(NamedTuple):
    title: str
    condition: str
    measure: str


class Table(NamedTuple):
    title: str
    methods: list[Method]
    columns: list[Column]
    reference: str | None = None  # a method that the others' paired changes are also given against


def _columns(condition: str, *measures: str) -> list[Column]:
    return [Column(measure, condition, measure) for measure in measures]


def _crossed(conditions: Iterable[str], *measures: str) -> list[Column]:
    return [Column(f"{condition} {measure}", condition, measure) for condition in conditions for measure in measures]


def _stage_by_stage(dataset: DataSet, models: Mapping[str, Predictor]) -> list[Method]:
    stages = {"sensor": ["raw", "table", "oracle"]}
    stages |= {name: ["raw", "raw fit", "table", "fit", "att", "oracle"] for name in models}
    methods = []
    for name, predictor in {"sensor": BASELINES["sensor"], **models}.items():
        for stage in stages[name]:
            repeats_another = not dataset.calibration and stage in ("raw fit", "table")
            needs_the_fit = predictor.scale_free and stage == "table"
            if not (repeats_another or needs_the_fit):
                methods.append(Method(f"{name}, {STAGES[stage].title}", predictor, stage))
    return methods


def _image_only(models: Mapping[str, Predictor]) -> Table:
    methods = [Method(f"{name}, image only", p, "image only") for name, p in models.items() if p.scale_free]
    base = next((method.name for method in methods if method.name.startswith("MoGe-3")), None)
    return Table("Image only, fitted to the truth", methods, _columns(OWN, "all", "δ 1.25", "normals"), base)


def choose_tables(dataset: DataSet, models: Mapping[str, Predictor], wanted: Collection[str]) -> list[Table]:
    """Those of `wanted` that apply to this data. Changes are against the model that is used unattached, if any."""
    baselines = [Method.of(name, predictor) for name, predictor in BASELINES.items()]
    if dataset.calibration:
        baselines.insert(1, Method.of("sensor", BASELINES["sensor"], "table"))
    usual = [Method.of(name, predictor) for name, predictor in models.items()]
    rivals = [method for method in usual if method.stage == "raw"]
    attached_rivals = [Method.of(rival.name, rival.predictor, "att") for rival in rivals]
    methods = baselines + usual + attached_rivals
    reference = rivals[0].name if rivals else "interpolation"

    def compared(title: str, columns: list[Column]) -> Table:
        return Table(title, methods, columns, reference)

    stages, with_bounds = _stage_by_stage(dataset, models), [method for method in usual if method not in rivals]
    tables = {
        "accuracy": [
            compared("AbsRel by subset", _columns(OWN, *SUBSETS)),
            Table("Other measures", methods, _columns(OWN, *_OTHERS, "coverage")),
        ],
        "attachment": [Table("The attachment, stage by stage: AbsRel", stages, _columns(OWN, "all", "confident"))],
        "upsampling": [compared("Apple's upsampling protocol", _crossed(UPSAMPLING, "L1", "RMSE", "all"))],
        "zero-shot": [compared("Prompts made from the truth: AbsRel", _crossed(_ZERO_SHOT, "all", "edges", "thin"))],
        "degraded": [compared("Degraded prompts: AbsRel", [Column(kind, kind, "all") for kind in (OWN, *DEGRADED)])],
        "uncertainty": [Table("Uncertainty", with_bounds, _crossed((OWN, *_ZERO_SHOT), "bound holds", "ranking"))],
        "image-only": [_image_only(models)],
        "reconstruction": [compared("Reconstruction", _columns(FUSED, *_SURFACE))],
    }
    if dataset.name != ARKITSCENES:
        del tables["upsampling"]
    return [table for name, group in tables.items() if name in wanted for table in group if table.methods]
