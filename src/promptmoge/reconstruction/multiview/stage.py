"""The pipeline's third stage: sweep, refine, reconcile. Each pass needs the last one's results for the sources."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from promptmoge.reconstruction.multiview.merging import Source
from promptmoge.reconstruction.multiview.refinement import reconciled, refine
from promptmoge.reconstruction.multiview.selection import MAX_SOURCES, select_sources, summarise
from promptmoge.reconstruction.multiview.sweep import Swept, sweep
from promptmoge.reconstruction.multiview.upsampling import upsample
from promptmoge.reconstruction.multiview.view import CoarseView, StereoView
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.report import ScanReport
from promptmoge.reconstruction.store import ViewStore
from promptmoge.reconstruction.workers import in_parallel, progress
from promptmoge.types.capture import Capture

_CACHED_VIEWS = 4 * MAX_SOURCES  # a frame's sources are mostly its neighbours', at 5 MB each
_MIN_SIDE = 32  # pixels; a smaller picture is all border


class _Stereo:
    """Reads the model's views from the store, and writes sweeps and refined views to it."""

    def __init__(self, views: ViewStore, sources: dict[str, list[str]]) -> None:
        self.views, self.sources = views, sources
        self.prepared = lru_cache(_CACHED_VIEWS)(lambda name: StereoView.of(views.read(name)))

    def sweep(self, name: str) -> None:
        view = self.prepared(name)
        swept = sweep(view, [self.prepared(source) for source in self.sources[name]])
        self.views.save(name, "swept", **swept._asdict())

    def _source(self, name: str) -> Source:
        view = self.prepared(name)
        if name not in self.sources:  # nothing gives it a baseline, but the model's depth can still confirm another's
            return Source(view, Swept(view.prior, np.zeros(0), np.zeros(0), 0))
        with self.views.load(name, "swept") as stored:
            swept = Swept(stored["inverse_depth"], stored["evidence"], stored["distinctness"], float(stored["step"]))
        return Source(view, swept)

    def refine(self, name: str) -> None:
        sources = [self._source(source) for source in self.sources[name]]
        view, sure, coarse = refine(self.views.read(name), *self._source(name), sources)
        self.views.save(name, "matched", depth=view.depth, uncertainty=view.uncertainty, weight=view.weight, sure=sure)
        self.views.save(name, "coarse", **vars(coarse))

    def _coarse(self, name: str) -> CoarseView:
        if name not in self.sources:
            return self.prepared(name)
        with self.views.load(name, "coarse") as stored:
            return CoarseView(**stored)

    def reconcile(self, name: str, photo: np.ndarray | None) -> None:
        """With the `photo`, also at its size."""
        model = self.views.read(name)
        with self.views.load(name, "matched") as stored:
            sources = [self._coarse(source) for source in self.sources[name]]
            depth = reconciled(stored["depth"], self._coarse(name), sources)
            view = replace(model, depth=depth, uncertainty=stored["uncertainty"], weight=stored["weight"])
            sure = stored["sure"]
        whole = None if photo is None else upsample(view, model.depth, self.views.read_full_size(name).depth, photo)
        self.views.write_refined(name, view, sure, whole)
        self.views.discard(name, "matched")


def _sources(views: ViewStore) -> dict[str, list[str]]:
    """For each frame that the others can improve."""
    summaries = dict(
        zip(views.cameras, in_parallel(lambda name: summarise(views.read(name)), views.cameras), strict=True)
    )
    names = [name for name, summary in summaries.items() if min(summary.size) >= _MIN_SIDE and len(summary.points)]
    chosen = select_sources([summaries[name] for name in names]) if names else []
    return {
        name: [names[number] for number in numbers]
        for name, numbers in zip(names, chosen, strict=True)
        if numbers and not views.details(name).get("exact")
    }


def refine_depth(views: ViewStore, capture: Capture, options: ScanOptions, report: ScanReport) -> None:
    """Replaces the model's depth in `views` by multi-view depth, in every frame that has sources."""
    sources = _sources(views)
    stereo, records = _Stereo(views, sources), {record.name: record for record in capture.photo_records}

    for step, result, title in ((stereo.sweep, "swept", "matching"), (stereo.refine, "coarse", "refining")):
        todo = [name for name in sources if not views.has(name, result)]
        list(progress(in_parallel(step, todo), title, options.verbose, len(todo)))
    todo = [name for name in sources if not views.has(name, "refined-view")]
    jobs = ((name, capture.read(records[name]).image if options.full_size else None) for name in todo)
    list(progress(in_parallel(lambda job: stereo.reconcile(*job), jobs), "reconciling", options.verbose, len(todo)))

    views.refined = set(sources)
    masks = (views.read_sure(name) for name in views.cameras)
    report.multi_view = float(np.mean([0 if sure is None else sure.mean() for sure in masks]))
