"""Takes a data set through the methods and conditions that its tables need."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from tqdm import tqdm

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.evaluation.cases import OWN, Case, make_case
from promptmoge.evaluation.measures import QUICK, Measured, Scorer
from promptmoge.evaluation.methods import Method, Runner
from promptmoge.evaluation.predictors import BASELINES
from promptmoge.evaluation.scores import Scores
from promptmoge.evaluation.tables import FUSED, Table
from promptmoge.evaluation.worst_page import WorstFrame
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.types.exceptions import InputError

_WORST_KEPT = 8
_FUSED_SIDE = 256  # pixels; a few for each voxel
_BASELINE = Method.of("interpolation", BASELINES["interpolation"])


@dataclass
class Result:
    dataset: DataSet
    tables: list[Table]
    scores: Scores = field(default_factory=Scores)
    worst: list[WorstFrame] = field(default_factory=list)  # a heap
    skipped: dict[str, str] = field(default_factory=dict)  # why, by frame
    refused: Counter[str] = field(default_factory=Counter)  # frames, by method and condition


def _plan(tables: list[Table]) -> dict[str, dict[Method, bool]]:
    """The methods to run under each condition, and whether each needs the slow measures."""
    plan = defaultdict[str, dict[Method, bool]](dict)
    for table in tables:
        for column in table.columns:
            for method in table.methods:
                thorough = plan[column.condition].get(method, False)
                plan[column.condition][method] = thorough or column.measure not in QUICK
    return plan


class _Evaluation:
    def __init__(self, dataset: DataSet, tables: list[Table], pictured: str | None) -> None:
        self.result, self.pictured = Result(dataset, tables), pictured
        self.plan = _plan(tables)
        self.fused = self.plan.pop(FUSED, {})
        if self.fused:
            self.plan[OWN] = dict.fromkeys(self.fused, False) | self.plan[OWN]
        self.pictured_condition = next(iter(self.plan), None)
        # The video in hand.
        self.true_maps: list[DepthMap] = []
        self.maps = defaultdict[str, list[DepthMap]](list)  # by method

    def add_frame(self, entry: Entry) -> None:
        sample = entry.load()
        self.result.scores.rooms[entry.name] = entry.room
        for condition in self.plan:
            self._add_case(entry.name, sample, condition)

    def _add_case(self, name: str, sample: Sample, condition: str) -> None:
        case = make_case(self.result.dataset, name, sample, condition)
        run, score = Runner(case), Scorer(case)
        pose = sample.pose if condition == OWN and self.fused else None
        if pose is not None:
            self.true_maps.append(DepthMap(case.truth, case.intrinsics, pose).reduced(_FUSED_SIDE))

        for method, thorough in self.plan[condition].items():
            frames = self.result.scores.frames[condition, method.name]
            try:
                estimate = run(method)
            except InputError:
                self.result.refused[f"{method.name}, {condition}"] += 1
                frames[name] = {"coverage": Measured(0, int(np.count_nonzero(case.truth)))}
                continue
            frames[name] = found = score(estimate, thorough)
            if pose is not None and method in self.fused:
                self.maps[method.name].append(DepthMap(estimate.depth, case.intrinsics, pose).reduced(_FUSED_SIDE))
            if (method.name, condition) == (self.pictured, self.pictured_condition) and "all" in found:
                self._keep_if_bad(name, condition, case, estimate.depth, found["all"].value)

    def _keep_if_bad(self, name: str, condition: str, case: Case, depth: np.ndarray, error: float) -> None:
        worst = self.result.worst
        if len(worst) == _WORST_KEPT:
            if error <= worst[0].error:
                return
            heapq.heappop(worst)
        baseline_error = Scorer(case)(Runner(case)(_BASELINE), thorough=False)["all"].value
        heapq.heappush(worst, WorstFrame.of(name, condition, case, depth, (error, baseline_error)))

    def end_video(self, entry: Entry) -> None:
        if len(self.true_maps) > 1:
            from promptmoge.evaluation.reconstruction import compare, fused  # only this needs Open3D

            true_surface, scores = fused(self.true_maps), self.result.scores
            scores.rooms[entry.video] = entry.room
            for method, maps in self.maps.items():
                scores.frames[FUSED, method][entry.video] = compare(fused(maps), true_surface)
        self.true_maps.clear()
        self.maps.clear()


def evaluate(dataset: DataSet, tables: list[Table], pictured: str | None, warn: Callable[[str], None]) -> Result:
    """`pictured` names the method whose worst frames are kept. A damaged frame is reported and passed over."""
    evaluation = _Evaluation(dataset, tables, pictured)
    entries = tqdm(dataset.entries, dataset.name, unit="frame", leave=False)
    for _, video in groupby(entries, lambda entry: entry.video):
        for entry in video:
            try:
                evaluation.add_frame(entry)
            except InputError as error:
                evaluation.result.skipped[entry.name] = str(error)
                warn(f"skipped frame {entry.name}: {error}")
        evaluation.end_video(entry)
    if len(evaluation.result.skipped) == len(dataset.entries):
        raise InputError(f"{dataset.name}: none of its frames could be read")
    return evaluation.result
