"""One frame's multi-view depth, once it and its sources have been swept."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.multiview import grids
from promptmoge.reconstruction.multiview.averaging import towards_average
from promptmoge.reconstruction.multiview.jumps import JUMP, beside_foreground, near_outlines
from promptmoge.reconstruction.multiview.merging import Merged, Source, merge
from promptmoge.reconstruction.multiview.outlines import place_outlines
from promptmoge.reconstruction.multiview.photometric import photometric_step
from promptmoge.reconstruction.multiview.pixel_matching import PixelMatcher
from promptmoge.reconstruction.multiview.smoothing import ErrorSizes, Estimate, SurfaceFilter, estimate
from promptmoge.reconstruction.multiview.sweep import Swept
from promptmoge.reconstruction.multiview.view import CoarseView, StereoView, inverse_depth, supported
from promptmoge.reconstruction.weights import uncertainty_weight

_POSE_PIXELS = 0.1  # coarse pixels; what a bundle adjustment leaves between neighbouring frames
_ITERATIONS = 2
_MAX_CHANGE = 0.1  # of depth, in one step, however small the parallax
_MATCH_PIXELS = 0.3  # coarse pixels that 90 % of the best matches stay within
_MIN_BOUND = 0.0018  # of depth
_BEYOND = 1.5  # times the model's depth
_MAX_BOUND = 0.07  # of depth; a vaguer match, as of the house across the street, would only make shards
_SURE = 0.5  # share of the error's variance that the photos must have removed


class Refined(NamedTuple):
    view: DepthMap  # at the working size
    sure: np.ndarray  # [H, W] where the photos, and not the sensor, decide the depth
    coarse: CoarseView


def _polish(
    view: StereoView, sources: list[Source], placed: np.ndarray, merged: Merged, step: float, pose_error: np.ndarray
) -> Estimate:
    """The sub-pixel correction of [H, W] inverse depth, on the coarse grid."""
    coarse = grids.nearest(placed, view.prior.shape)
    surfaces, resolution = SurfaceFilter(coarse, noise=step / 2), np.minimum(step / coarse, _MAX_CHANGE)
    pairs, clear = [], ~beside_foreground(coarse, step)
    for source in sources:
        ratio, _ = view.compare(coarse, source.view, source.swept.inverse_depth)
        visible = clear & (ratio > 0) & (ratio < 1 + JUMP + 2 * resolution)
        pairs.append((source.view.texture, view.transfer(placed.shape, source.view, source.view.grey.shape), visible))
    on_rim = near_outlines(coarse, step)
    sizes = ErrorSizes(np.minimum(merged.bound, resolution), merged.spread, pose_error)
    result = Estimate(np.zeros_like(coarse), np.ones_like(coarse))
    for _ in range(_ITERATIONS):
        current = placed * grids.bilinear(1 + result.correction, placed.shape)
        change, information = photometric_step(view.texture, current, pairs)
        measured = result.correction + np.clip(change, -resolution / 2, resolution / 2)
        result = estimate(surfaces, measured, information, sizes, on_rim)
    return result


def refine(model: DepthMap, view: StereoView, swept: Swept, sources: list[Source]) -> Refined:
    """`model` is the frame's single-frame result at the working size, and `view` the same prepared for stereo."""
    assert model.image is not None and model.weight is not None
    size, views = model.depth.shape, [source.view for source in sources]
    parallax = np.sqrt(sum(np.square(view.parallax(source)) for source in views)) + np.float32(1e-3)
    pose_error = _POSE_PIXELS / (parallax * view.prior)

    matcher = PixelMatcher(view, views)
    merged = merge(view, swept, sources, matcher, pose_error)
    placed = place_outlines(view, matcher, inverse_depth(model.depth), merged, swept.step)
    polish = _polish(view, sources, placed, merged, swept.step, pose_error)
    depth = (model.depth > 0) / (placed * grids.bilinear(1 + polish.correction, size))

    # Fine matching only counts where the sweep found the right surface to begin with.
    floor = np.minimum(_MATCH_PIXELS / (parallax * merged.inverse_depth) + _MIN_BOUND, merged.bound)
    bound = np.maximum(merged.bound * np.sqrt(1 - merged.confirmed * (1 - polish.remaining)), floor)
    uncertainty = grids.bilinear(bound, size) * depth
    is_vague = uncertainty > _MAX_BOUND * depth
    confirmed = grids.nearest(merged.confirmed > 0.5, size) & ~is_vague
    sure = confirmed & grids.nearest(np.maximum(merged.replaced, 1 - polish.remaining) > _SURE, size)

    refined = replace(model, depth=depth, uncertainty=uncertainty)
    weight = uncertainty_weight(depth, uncertainty)
    _, sensor_weight = grids.extremes(model.weight, 3)  # over the cracks that the model's flying pixels left
    sensor_weight *= supported(model.weight)
    sensor_weight *= ~(is_vague & (depth > _BEYOND * model.depth))  # no reading speaks for a surface far behind it
    weight = np.where(confirmed, weight, np.minimum(weight, sensor_weight))
    coarse_depth = grids.nearest(placed, bound.shape) * (1 + polish.correction)
    coarse = CoarseView(view.intrinsics, view.pose, coarse_depth, bound)
    return Refined(replace(refined, weight=weight * refined.on_surface()), sure & (depth > 0), coarse)


def reconciled(depth: np.ndarray, view: CoarseView, sources: list[CoarseView]) -> np.ndarray:
    """[H, W] refined depth, averaged with the sources' own. Each frame's matching leaves other errors."""
    comparisons = [view.compare(view.prior, source, source.prior) for source in sources]
    factors = towards_average(view, sources, comparisons, SurfaceFilter(view.prior))
    return depth / grids.bilinear(factors, depth.shape)
