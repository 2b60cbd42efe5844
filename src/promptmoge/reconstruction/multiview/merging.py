"""Joins the model's depth and the sweep's on the coarse grid, keeping of the sweep what other views confirm."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.reconstruction.multiview.grids import ramp
from promptmoge.reconstruction.multiview.outlines import beside_foreground
from promptmoge.reconstruction.multiview.pixel_matching import PixelMatcher
from promptmoge.reconstruction.multiview.smoothing import SurfaceFilter, estimate
from promptmoge.reconstruction.multiview.sweep import MIN_INVERSE_DEPTH, Swept
from promptmoge.reconstruction.multiview.view import StereoView

_MAX_AVERAGED = 0.04  # of depth; frames that differ by more see different surfaces
_AVERAGING_REACH = 6  # coarse pixels, as are all reaches here
_CONFIRMING_VIEWS = 2
_WINDOW = (5, 5)  # the census's own
_DISTINCT = 2  # census bits
_PLANE_REACH, _VERDICT_REACH = 3, 4
_CONFIRMED_SHARE = (0.3, 0.6)  # of a surface's pixels nearby: from where it begins to count, to where it fully does
_EVIDENT = 0.5  # census bits, on average
_BACKED = (0.3, 0.5)
_PREFERRED = (0.03, 0.12)
_DISAGREEMENT = (0.4, 1.0)  # steps of the sweep: from its own noise, to a real difference
_OTHER_SURFACE = 3  # steps


class Source(NamedTuple):
    view: StereoView
    swept: Swept


class Merged(NamedTuple):
    """Maps are [h, w]."""

    inverse_depth: np.ndarray
    replaced: np.ndarray  # 0 to 1: how much of it is the sweep's
    confirmed: np.ndarray  # 0 to 1: how surely the photos show it, to within the sweep's step
    backed: np.ndarray  # 0 to 1: how clearly the other frames' sensors side with the sweep
    bound: np.ndarray  # its uncertainty, as a share of it


def _average_of_priors(view: StereoView, sources: list[Source], surfaces: SurfaceFilter) -> np.ndarray:
    """The model's inverse depth, moved smoothly to the inverse-variance mean of all frames' depth of the same surface.

    It needs no texture, and lets the views that came closer correct the far ones.
    """
    total, weights = np.zeros_like(view.prior), np.ones_like(view.prior)
    for source, _ in sources:
        ratio, index = view.compare(view.prior, source, source.prior)
        bound = source.bound.ravel()[index]
        tolerance = 2 * np.maximum(np.minimum(bound, _MAX_AVERAGED), np.minimum(view.bound, _MAX_AVERAGED))
        biweight = np.square(np.maximum(1 - np.square((ratio - 1) / tolerance), 0))
        weight = biweight * np.square(view.bound / bound).clip(max=4)
        total += weight * (ratio - 1)
        weights += weight
    correction, _ = surfaces.mean(total / weights, weights / np.square(view.bound), _AVERAGING_REACH)
    return view.prior * (1 + correction)


def _cross_check(view: StereoView, swept: Swept, sources: list[Source]) -> np.ndarray:
    """Where enough sources found the same surface in their own sweeps."""
    agreeing = np.zeros(view.prior.shape, np.uint8)
    for source in sources:
        ratio, _ = view.compare(swept.inverse_depth, source.view, source.swept.inverse_depth)
        agreeing += (ratio > 0) & (np.abs(ratio - 1) * swept.inverse_depth < max(swept.step, source.swept.step))
    return agreeing >= min(_CONFIRMING_VIEWS, len(sources))


def _sensor_votes(view: StereoView, inverse_depth: np.ndarray, sources: list[Source], step: float) -> np.ndarray:
    """The share of sources whose own model depth has this surface."""
    votes, tolerance = np.zeros_like(inverse_depth), np.maximum(_MAX_AVERAGED, step / inverse_depth).clip(max=0.5)
    for source, _ in sources:
        ratio, _ = view.compare(inverse_depth, source, source.prior)
        votes += np.abs(ratio - 1) < tolerance
    return votes / len(sources)


def merge(
    view: StereoView, swept: Swept, sources: list[Source], matcher: PixelMatcher, pose_error: np.ndarray
) -> Merged:
    agreed = _cross_check(view, swept, sources)
    distinct = ramp(cv2.blur(swept.distinctness, _WINDOW), _DISTINCT / 2, 2 * _DISTINCT) * agreed

    # Where the two are close, the model has the smoother shape, and the sweep takes out its warp.
    surfaces = SurfaceFilter(view.prior)
    model = _average_of_priors(view, sources, surfaces)
    offset, resolution = swept.inverse_depth / model - 1, swept.step / model
    close = np.abs(offset) < 2 * (resolution + np.minimum(view.bound, _MAX_AVERAGED))
    information = distinct * (close & ~beside_foreground(view.prior, swept.step)) / np.square(resolution)
    warp = estimate(surfaces, offset, information, np.minimum(view.bound, _MAX_AVERAGED), pose_error)
    model = model * (1 + warp.correction)

    # Where they differ, the sweep wins on the surfaces that other views confirm and that the photos prefer. Local
    # planes remove its terraces, and carry confirmed depth into strips that the sources cannot see.
    surfaces = SurfaceFilter(swept.inverse_depth, noise=1.2 * swept.step)
    planes = surfaces.plane(swept.inverse_depth, 0.01 + 0.1 * agreed.astype(np.float32) + distinct, _PLANE_REACH)
    slack = _OTHER_SURFACE * swept.step
    planes = np.clip(planes, np.maximum(swept.inverse_depth - slack, MIN_INVERSE_DEPTH), swept.inverse_depth + slack)
    steps_apart = np.abs(planes - model) / swept.step
    disagreement = ramp(steps_apart, *_DISAGREEMENT)
    confirmation, distinct = surfaces.blur([agreed.astype(np.float32), distinct], _VERDICT_REACH)
    evidence, _ = surfaces.mean(swept.evidence, disagreement + 0.01, _VERDICT_REACH)
    accepted = ramp(confirmation, *_CONFIRMED_SHARE) * ramp(evidence, 0, _EVIDENT)
    disputed, preference = disagreement > 0, np.zeros_like(model)
    preference[disputed] = matcher.preference(disputed, model[disputed], planes[disputed])
    alike = SurfaceFilter(swept.inverse_depth, 1.2 * swept.step, view.coarse_image)
    preference, _ = alike.mean(preference, disagreement + 0.01, _VERDICT_REACH)
    backing = _sensor_votes(view, planes, sources, swept.step) - _sensor_votes(view, model, sources, swept.step)
    backed = ramp(alike.mean(backing, disagreement + 0.01, _VERDICT_REACH)[0], *_BACKED)
    accepted *= np.maximum(ramp(preference, *_PREFERRED), backed)
    replaced = accepted * np.maximum(disagreement, np.minimum(2 * cv2.blur(disagreement, _WINDOW), 1))
    replaced = np.where(steps_apart > _OTHER_SURFACE, np.rint(replaced), replaced)  # a blend would fly

    merged = model + replaced * (planes - model)
    confirmed = np.maximum(replaced, ramp(distinct, *_CONFIRMED_SHARE) * (1 - disagreement))
    resolution = swept.step / merged
    kept_bound = view.bound + confirmed * np.minimum(resolution - view.bound, 0)
    return Merged(merged, replaced, confirmed, backed * replaced, kept_bound + replaced * (resolution - kept_bound))
