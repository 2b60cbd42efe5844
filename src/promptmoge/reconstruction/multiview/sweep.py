"""The wide search: a plane sweep on the coarse grid, over all depths that the model leaves open."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.reconstruction.multiview import grids
from promptmoge.reconstruction.multiview.aggregation import aggregate, with_prior
from promptmoge.reconstruction.multiview.census import SWEPT_VIEWS, cost_volume
from promptmoge.reconstruction.multiview.view import StereoView

MIN_INVERSE_DEPTH = 1e-3  # a kilometre
_MAX_HYPOTHESES = 96
_VECTOR = 32  # hypotheses come in whole SIMD registers
_STEP_PIXELS = 0.8  # of parallax between hypotheses, if there are enough of them
_NEARER = 1.15  # than the model's nearest depth, for thin parts that the sensor missed
_SEE_THROUGH = 10  # pixels within which a farther surface may show, in a gap that the sensor closed
_BOUNDS_BEHIND = 3  # What matches further behind a confident reading is a reflection, or lies beyond glass.
_JUMP_PENALTY, _JUMP_PENALTY_AT_EDGES = 33, 8  # SGM's P2
_COLOUR_EDGE = 12  # levels
_POOR_MATCH = (10, 14)  # census bits, of the best two views
_WRONG_BY = 3  # hypotheses


class Swept(NamedTuple):
    """Maps are [h, w], and costs are in census bits."""

    inverse_depth: np.ndarray
    evidence: np.ndarray  # by how much the photos prefer it to the model's depth
    distinctness: np.ndarray  # by how much they prefer it to a depth that is a little wrong
    step: float  # of inverse depth, between hypotheses


def _jump_penalties(image: np.ndarray, prior: np.ndarray, axis: int) -> np.ndarray:
    """P2 before each pixel and after the last: low where the colour changes, and where the model has an outline."""
    red, green, blue = np.moveaxis(np.abs(np.diff(image.astype(np.int16), axis=axis)), 2, 0)
    colour = np.maximum(np.maximum(red, green), blue) / np.float32(_COLOUR_EDGE)
    outline = np.maximum(np.abs(np.diff(prior, axis=axis)) - 1, 0)
    penalties = _JUMP_PENALTY_AT_EDGES + (_JUMP_PENALTY - _JUMP_PENALTY_AT_EDGES) / (1 + colour**2 + outline**2)
    return np.pad(penalties.astype(np.uint8), [(1, 1) if padded == axis else (0, 0) for padded in range(2)])


def _hypotheses(farthest: float, nearest: float, finest: float) -> np.ndarray:
    """[K] inverse depths, evenly spaced and no closer than `finest`."""
    start = max(0, farthest - finest)
    span = nearest + finest - start
    count = min(_MAX_HYPOTHESES, _VECTOR * int(np.ceil(span / finest / _VECTOR)))
    return start + max(finest, span / (count - 1)) * np.arange(count)


def sweep(view: StereoView, sources: list[StereoView]) -> Swept:
    sources = sources[:SWEPT_VIEWS]
    farthest, _ = grids.extremes(view.prior * np.maximum(1 - _BOUNDS_BEHIND * view.bound, 0), _SEE_THROUGH)
    typical, nearest = np.quantile(view.prior[::3, ::3], (0.5, 0.999))
    parallax = np.mean([view.parallax(source).mean() for source in sources])
    hypotheses = _hypotheses(float(farthest.min()), _NEARER * nearest, _STEP_PIXELS / parallax)
    start, step = float(hypotheses[0]), float(hypotheses[1] - hypotheses[0])

    # From here on, depth is counted in hypotheses.
    prior = (view.prior - start) / step
    first = np.clip((farthest - start) / step - 2, 0, len(hypotheses)).astype(np.uint8)
    costs = cost_volume(view, sources, hypotheses, first, typical)
    priced = with_prior(costs, prior, view.bound * view.prior / step, first)
    winners = aggregate(
        priced, _jump_penalties(view.coarse_image, prior, 1), _jump_penalties(view.coarse_image, prior, 0)
    )
    winners = cv2.medianBlur(winners, 3)

    def cost_at(place: np.ndarray) -> np.ndarray:
        index = np.rint(place).clip(0, len(hypotheses) - 1).astype(np.intp)
        return np.take_along_axis(costs, index[..., None], 2)[..., 0].astype(np.float32)

    best = cost_at(winners)
    wrong = (cost_at(winners + _WRONG_BY) + cost_at(winners - _WRONG_BY)) / 2
    # Some hypothesis always wins. It shows nothing if it matches poorly, or if it is the farthest that was allowed,
    # as for a reflection.
    credible = 1 - grids.ramp(cv2.blur(best, (5, 5)), *_POOR_MATCH)
    credible *= (winners >= first + 1) | (first + start == 0)
    inverse_depth = np.maximum(start + step * winners, MIN_INVERSE_DEPTH)
    return Swept(inverse_depth, credible * (cost_at(prior) - best), credible * (wrong - best), step)
