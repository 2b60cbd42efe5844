"""Joins the model's depth and the sweep's on the coarse grid, keeping of the sweep what other views confirm."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.reconstruction.multiview.averaging import SAME_SURFACE, towards_average
from promptmoge.reconstruction.multiview.grids import ramp
from promptmoge.reconstruction.multiview.jumps import beside_foreground, near_outlines
from promptmoge.reconstruction.multiview.pixel_matching import PixelMatcher
from promptmoge.reconstruction.multiview.smoothing import ErrorSizes, SurfaceFilter, estimate
from promptmoge.reconstruction.multiview.sweep import MIN_INVERSE_DEPTH, Swept
from promptmoge.reconstruction.multiview.view import StereoView

# Sizes and reaches are in coarse pixels. A pair of numbers is a soft threshold, from no effect to the full one.
_SPREAD_REACH, _PLANE_REACH, _VERDICT_REACH = 8, 3, 4
_SIGMAS_PER_GAP = 1.6  # the model's error over the mean gap between frames, which share some of it
_COARSER_THAN_SWEEP = (0.045, 0.18)  # that gap, in steps. A phone's is 0.2 to 0.5
_FINE_SENSOR_STEPS, _FINE_SENSOR_PREFERENCE = 1.5, 0.15  # the more that it takes to overrule a sensor below that range
_WINDOW = (5, 5)  # the census's own
_TERRACE = 1.2  # steps of the sweep, between neighbours on one surface
_DISAGREEMENT = (0.4, 1.0)  # steps, from the sweep's own noise to a real difference
_INDEPENDENT = 0.3  # share of the sweep's pixels; aggregation makes neighbours err together
_OTHER_SURFACE = 3  # steps
_CONFIRMING_VIEWS = 2
_CONFIRMED = (0.3, 0.6)  # share of a surface's pixels nearby
_DISTINCT, _EVIDENT = (1, 4), (0, 0.5)  # census bits, on average
_PREFERRED = (0.03, 0.12)  # by single pixels
_BACKED = (0.05, 0.2)  # share of the other frames' sensors that side with the sweep, less that against it
_DENT = np.ones((9, 9), np.uint8)  # the largest that is filled
_DENT_BACKED, _DENT_OPPOSED = 0.3, -0.25
_ANYWHERE = np.float32(0.01)  # a weight that keeps a mean defined where nothing else counts


class Source(NamedTuple):
    view: StereoView
    swept: Swept


class Merged(NamedTuple):
    """Maps are [h, w]."""

    inverse_depth: np.ndarray
    replaced: np.ndarray  # 0 to 1: how much of it is the sweep's
    confirmed: np.ndarray  # 0 to 1: how surely the photos show it, to within the sweep's step
    backed: np.ndarray  # 0 to 1: how clearly the other frames' sensors overrule this one's
    bound: np.ndarray  # its uncertainty, as a share of it
    spread: np.ndarray  # its likely error, likewise


class _Merger:
    def __init__(self, view: StereoView, swept: Swept, sources: list[Source], matcher: PixelMatcher) -> None:
        self.view, self.swept, self.sources, self.matcher = view, swept, sources, matcher
        self.near_bound = np.minimum(view.bound, SAME_SURFACE)  # given that the model has the right surface
        self.comparisons = [view.compare(view.prior, source, source.prior) for source, _ in sources]
        self.model_surfaces = SurfaceFilter(view.prior)
        self.typical_gap, self.spread = self._gaps_between_frames()
        self.agreed = self._cross_check()
        self.distinct = ramp(cv2.blur(swept.distinctness, _WINDOW), *_DISTINCT) * self.agreed

    def _gaps_between_frames(self) -> tuple[float, np.ndarray]:
        """The mean relative gap between this frame's model depth and its sources', and the local error it implies.

        The model's own bound must allow for any sensor, so it is far too wide for a good one.
        """
        total, count = np.zeros_like(self.view.prior), np.zeros_like(self.view.prior)
        for ratio, _ in self.comparisons:
            gap = np.abs(ratio - 1)
            total += gap * (gap < SAME_SURFACE)
            count += gap < SAME_SURFACE
        typical = float((total.sum() + SAME_SURFACE) / (count.sum() + 1))
        total, count = self.model_surfaces.blur([total + _ANYWHERE * typical, count + _ANYWHERE], _SPREAD_REACH)
        return typical, _SIGMAS_PER_GAP * total / count

    def _cross_check(self) -> np.ndarray:
        """1 where enough sources found the same surface in their own sweeps, else 0."""
        inverse_depth, agreeing = self.swept.inverse_depth, np.zeros(self.view.prior.shape, np.uint8)
        for source, swept in self.sources:
            ratio, _ = self.view.compare(inverse_depth, source, swept.inverse_depth)
            agreeing += (ratio > 0) & (np.abs(ratio - 1) * inverse_depth < max(self.swept.step, swept.step))
        return (agreeing >= min(_CONFIRMING_VIEWS, len(self.sources))).astype(np.float32)

    def unwarped_model(self, pose_error: np.ndarray) -> np.ndarray:
        """Where the two are close, the model has the smoother shape, and the sweep takes out its warp."""
        views = [source.view for source in self.sources]
        model = self.view.prior * towards_average(self.view, views, self.comparisons, self.model_surfaces)
        offset, resolution = self.swept.inverse_depth / model - 1, self.swept.step / model
        close = np.abs(offset) < 2 * (resolution + self.near_bound)
        usable = close & ~beside_foreground(self.view.prior, self.swept.step)
        information = _INDEPENDENT * self.distinct * usable / resolution**2
        on_rim = near_outlines(self.view.prior, self.swept.step)
        sizes = ErrorSizes(self.near_bound, self.spread, pose_error)
        return model * (1 + estimate(self.model_surfaces, offset, information, sizes, on_rim).correction)

    def planes(self, surfaces: SurfaceFilter) -> np.ndarray:
        """The sweep without its terraces, and with confirmed depth carried into strips that the sources cannot see."""
        swept, slack = self.swept.inverse_depth, _OTHER_SURFACE * self.swept.step
        fitted = surfaces.plane(swept, _ANYWHERE + self.agreed / 10 + self.distinct, _PLANE_REACH)
        return np.clip(fitted, np.maximum(swept - slack, MIN_INVERSE_DEPTH), swept + slack)

    def _sensor_votes(self, inverse_depth: np.ndarray) -> np.ndarray:
        """The share of sources whose own model depth has this surface."""
        votes, tolerance = np.zeros_like(inverse_depth), np.clip(self.swept.step / inverse_depth, SAME_SURFACE, 0.5)
        for source, _ in self.sources:
            ratio, _ = self.view.compare(inverse_depth, source, source.prior)
            votes += np.abs(ratio - 1) < tolerance
        return votes / len(self.sources)

    def second_opinions(self, old: np.ndarray, new: np.ndarray, disputed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far single pixels of the photos, and the other frames' sensors, prefer `new` inverse depth to `old`.

        Both are from -1 to 1, and averaged by the `disputed` weights over neighbours of like colour and new depth.
        """
        where, preference = disputed > 0, np.zeros_like(old)
        preference[where] = self.matcher.preference(where, old[where], new[where])
        backing = self._sensor_votes(new) - self._sensor_votes(old)
        alike = SurfaceFilter(new, _TERRACE * self.swept.step, self.view.coarse_image)
        weights = disputed + _ANYWHERE
        preference, backing, total = alike.blur([weights * preference, weights * backing, weights], _VERDICT_REACH)
        return preference / total, backing / total

    def dents(self, merged: np.ndarray, replaced: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Inverse depth with small dents closed, and where the other frames' sensors ask for that.

        A highlight misleads the model and the sweep alike, but lies elsewhere in each frame.
        """
        closed = cv2.morphologyEx(merged, cv2.MORPH_CLOSE, _DENT)
        dented = (closed - merged > np.maximum(SAME_SURFACE * merged, self.swept.step)) & (replaced < 0.5)
        preference, backing = self.second_opinions(merged, closed, dented.astype(np.float32))
        return closed, dented & (backing > _DENT_BACKED) & (preference > _DENT_OPPOSED)


def merge(
    view: StereoView, swept: Swept, sources: list[Source], matcher: PixelMatcher, pose_error: np.ndarray
) -> Merged:
    """The sweep replaces the model on surfaces that other views' sweeps confirm, that match better than the model's,
    and that have a second opinion behind them. Windows alone would also paint a bare background with the depth of the
    outline in front of it."""
    merger, surfaces = _Merger(view, swept, sources, matcher), SurfaceFilter(swept.inverse_depth, _TERRACE * swept.step)
    model, planes = merger.unwarped_model(pose_error), merger.planes(surfaces)
    steps_apart = np.abs(planes - model) / swept.step
    # Beside a sensor far finer than the sweep's step, a small difference is the sweep's ramp across an outline.
    fine_sensor = 1 - ramp(merger.typical_gap * model / swept.step, *_COARSER_THAN_SWEEP)
    disagreement = ramp(steps_apart - _FINE_SENSOR_STEPS * fine_sensor, *_DISAGREEMENT)

    agreed, distinct = surfaces.blur([merger.agreed, merger.distinct], _VERDICT_REACH)
    evidence, _ = surfaces.mean(swept.evidence, disagreement + _ANYWHERE, _VERDICT_REACH)
    preference, backing = merger.second_opinions(model, planes, disagreement)
    backed = ramp(backing, *_BACKED)
    preferred = ramp(preference - _FINE_SENSOR_PREFERENCE * fine_sensor, *_PREFERRED)
    accepted = ramp(agreed, *_CONFIRMED) * ramp(evidence, *_EVIDENT) * np.maximum(preferred, backed)

    feathered = np.maximum(disagreement, np.minimum(2 * cv2.blur(disagreement, _WINDOW), 1))
    replaced = accepted * (feathered + fine_sensor * (disagreement - feathered))
    replaced = np.where(steps_apart > _OTHER_SURFACE, np.rint(replaced), replaced)  # a blend would hang in the air
    merged = model + replaced * (planes - model)
    closed, dents = merger.dents(merged, replaced)
    merged = np.where(dents, closed, merged)

    confirmed = np.maximum(replaced, ramp(distinct, *_CONFIRMED) * (1 - disagreement)) * ~dents
    resolution = swept.step / merged
    bound = view.bound + confirmed * np.minimum(resolution - view.bound, 0)
    bound += replaced * (resolution - bound)
    return Merged(
        merged, replaced, confirmed, np.maximum(backed * replaced, dents), bound, merger.spread + replaced * bound
    )
