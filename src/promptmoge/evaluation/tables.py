"""The report's tables: which methods each compares, under which conditions, by which measures."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from promptmoge.datasets.sample import DataSet
from promptmoge.datasets.scans import ARKITSCENES
from promptmoge.evaluation.cases import DEGRADED, OWN
from promptmoge.evaluation.measures import SUBSETS
from promptmoge.evaluation.methods import STAGES, Method
from promptmoge.evaluation.predictors import BASELINES, Predictor

FUSED = "fused"  # a condition whose scores are of whole videos
_OTHERS = ("RMSE", "δ 1.25", "δ 1.05", "normals", "normals ¼", "normals 11.25°", "boundary F", "beats sensor")
_SURFACE = ("F@2 cm", "F@5 cm", "accuracy, cm", "completeness, cm", "normals, °")


class Column(NamedTuple):
    title: str
    condition: str
    measure: str


class Table(NamedTuple):
    title: str
    methods: list[Method]
    columns: list[Column]
    reference: str | None = None  # a method that the others' paired changes are also given against


def _measures(condition: str, *names: str, prefix: str = "") -> list[Column]:
    return [Column(prefix + name, condition, name) for name in names]


def choose_tables(dataset: DataSet, models: Mapping[str, Predictor], wanted: Collection[str]) -> list[Table]:
    """Those of `wanted` that apply to this data. Changes are against the model that is used unattached, if any."""
    sensor = BASELINES["sensor"]
    baselines = [Method.of(name, predictor) for name, predictor in BASELINES.items()]
    if dataset.calibration:
        baselines.insert(1, Method.of("sensor", sensor, "table"))
    usual = [Method.of(name, predictor) for name, predictor in models.items()]
    rivals = [method for method in usual if method.stage == "raw"]
    methods = baselines + usual + [Method.of(rival.name, rival.predictor, "att") for rival in rivals]
    reference = rivals[0].name if rivals else "interpolation"
    stages = [stage for stage in STAGES if dataset.calibration or stage not in ("raw fit", "table")]
    staged = [
        Method(f"{name}, {STAGES[stage]}", predictor, stage)
        for name, predictor in {"sensor": sensor, **models}.items()
        for stage in stages
        if predictor is not sensor or stage in ("raw", "table", "oracle")
    ]
    blind = [Method(f"{n}, image only", p.image_only, "oracle") for n, p in models.items() if p.image_only]
    base = next((method.name for method in blind if method.name.startswith("MoGe-3")), None)
    zero_shot = [c for kind in ("×16", "masked") for c in _measures(kind, "all", "edges", "thin", prefix=f"{kind} ")]
    upsampling = [c for x in ("×2", "×4", "×8") for c in _measures(x, "L1", "RMSE", "all", prefix=f"{x} ")]
    degraded = [Column(kind, kind, "all") for kind in (OWN, *DEGRADED)]
    bounds = [Column(f"{c} {m}", c, m) for c in (OWN, "×16", "masked") for m in ("bound holds", "ranking")]
    tables = {
        "accuracy": [
            Table("AbsRel by subset", methods, _measures(OWN, *SUBSETS), reference),
            Table("Other measures", methods, _measures(OWN, *_OTHERS, "coverage")),
        ],
        "attachment": [Table("The attachment, stage by stage: AbsRel", staged, _measures(OWN, "all", "confident"))],
        "upsampling": [Table("Apple's upsampling protocol", methods, upsampling, reference)]
        * (dataset.name == ARKITSCENES),
        "zero-shot": [Table("Prompts made from the truth: AbsRel", methods, zero_shot, reference)],
        "degraded": [Table("Degraded prompts: AbsRel", methods, degraded, reference)],
        "uncertainty": [Table("Uncertainty", [m for m in usual if m.stage == "table"], bounds)],
        "image-only": [
            Table("Image only, fitted to the truth", blind, _measures(OWN, "all", "δ 1.25", "normals"), base)
        ],
        "reconstruction": [Table("Reconstruction", methods, _measures(FUSED, *_SURFACE), reference)],
    }
    return [table for name, group in tables.items() if name in wanted for table in group if table.methods]
