"""Averages the frames' depths of each surface. It needs no texture, and lets near views correct far ones."""

from collections.abc import Sequence

import numpy as np

from promptmoge.reconstruction.multiview.smoothing import SurfaceFilter
from promptmoge.reconstruction.multiview.view import CoarseView

SAME_SURFACE = 0.04  # of depth; frames that differ by more see different surfaces
_MIN_TOLERANCE = 0.015  # of depth; however sure two frames are, their poses may part them by this much
_REACH = 1.5  # coarse pixels; enough to hide where a source begins or ends
_MAX_WEIGHT = 4  # of another frame's depth, beside this one's


def towards_average(
    view: CoarseView,
    sources: Sequence[CoarseView],
    comparisons: list[tuple[np.ndarray, np.ndarray]],
    surfaces: SurfaceFilter,
) -> np.ndarray:
    """[h, w] factors that move the view's inverse depth to the robust, inverse-variance mean of all frames'.

    `comparisons` come from `view.compare`. The factors are smoothed along `surfaces`.
    """
    total, weights = np.zeros_like(view.prior), np.ones_like(view.prior)
    for source, (ratio, index) in zip(sources, comparisons, strict=True):
        bound = source.bound.take(index)
        tolerance = 2 * np.clip(np.maximum(bound, view.bound), _MIN_TOLERANCE, SAME_SURFACE)
        biweight = np.square(np.maximum(1 - np.square((ratio - 1) / tolerance), 0))
        weight = biweight * np.minimum(np.square(view.bound / bound), _MAX_WEIGHT)
        total += weight * (ratio - 1)
        weights += weight
    correction, _ = surfaces.mean(total / weights, weights / np.square(view.bound), _REACH)
    return 1 + correction
