"""Takes a data set through the methods and conditions that its tables need."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from tqdm import tqdm

from promptmoge.datasets.sample import DataSet, Entry
from promptmoge.evaluation.cases import OWN, Case, make_case
from promptmoge.evaluation.measures import Measured, Scorer
from promptmoge.evaluation.methods import Method, Runner
from promptmoge.evaluation.pictures import error_picture
from promptmoge.evaluation.scores import Scores
from promptmoge.evaluation.tables import FUSED, Table
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.types.exceptions import InputError

_QUICK = {"all", "L1", "RMSE", "coverage", "bound holds", "ranking"}
_WORST, _FUSED_SIDE = 8, 256
_TRUTH = ""  # among a video's maps by method


@dataclass
class Result:
    dataset: DataSet
    tables: list[Table]
    scores: Scores = field(default_factory=Scores)
    worst: list[tuple[float, str, bytes]] = field(default_factory=list)  # AbsRel, caption and JPEG, as a heap
    skipped: dict[str, str] = field(default_factory=dict)  # why, by frame
    refused: dict[str, int] = field(default_factory=lambda: defaultdict(int))  # frames, by method and condition


class _Evaluation:
    def __init__(self, dataset: DataSet, tables: list[Table], pictured: str | None) -> None:
        self.result, self.pictured = Result(dataset, tables), pictured
        self.plan = defaultdict[str, dict[Method, bool]](dict)  # by condition: whether each is scored thoroughly
        self.video = defaultdict[str, list[DepthMap]](list)
        for table in tables:
            for column in table.columns:
                needs, slow = self.plan[column.condition], column.measure not in _QUICK
                needs.update({method: needs.get(method, False) or slow for method in table.methods})
        self.fused = self.plan.pop(FUSED, {})
        if self.fused:
            self.plan[OWN] = dict.fromkeys(self.fused, False) | self.plan[OWN]

    def add_frame(self, entry: Entry) -> None:
        sample, result = entry.load(), self.result
        result.scores.rooms[entry.name] = entry.room
        for condition, methods in self.plan.items():
            case = make_case(result.dataset, entry.name, sample, condition)
            run, score, depths = Runner(case), Scorer(case), {_TRUTH: case.truth}
            for method, thorough in methods.items():
                try:
                    estimate = run(method)
                except InputError:
                    result.refused[f"{method.name}, {condition}"] += 1
                    found = {"coverage": Measured(0, int(np.count_nonzero(case.truth)))}
                else:
                    found = score(estimate, thorough)
                    if method in self.fused:
                        depths[method.name] = estimate.depth
                    if method.name == self.pictured and condition == next(iter(self.plan)) and "all" in found:
                        self._keep_if_bad(f"{entry.name} ({condition})", case, estimate.depth, found["all"].value)
                result.scores.frames[condition, method.name][entry.name] = found
            if condition == OWN and self.fused and sample.pose is not None:
                for name, depth in depths.items():
                    self.video[name].append(DepthMap(depth, case.intrinsics, sample.pose).reduced(_FUSED_SIDE))

    def _keep_if_bad(self, caption: str, case: Case, depth: np.ndarray, error: float) -> None:
        worst = self.result.worst
        if len(worst) < _WORST or error > worst[0][0]:
            push = heapq.heappush if len(worst) < _WORST else heapq.heappushpop
            push(worst, (error, caption, error_picture(case.image, case.sensor.depth, depth, case.truth)))

    def end_video(self, entry: Entry) -> None:
        if len(truths := self.video.pop(_TRUTH, [])) > 1:
            from promptmoge.evaluation.reconstruction import compare, fused  # only this needs Open3D

            reference, scores = fused(truths), self.result.scores
            scores.rooms[entry.video] = entry.room
            for name, maps in self.video.items():
                scores.frames[FUSED, name][entry.video] = compare(fused(maps), reference)
        self.video.clear()


def evaluate(dataset: DataSet, tables: list[Table], pictured: str | None, warn: Callable[[str], None]) -> Result:
    """`pictured` names the method whose worst frames are kept. A damaged frame is reported and passed over."""
    evaluation = _Evaluation(dataset, tables, pictured)
    for _, video in groupby(tqdm(dataset.entries, dataset.name, unit="frame", leave=False), lambda entry: entry.video):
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
