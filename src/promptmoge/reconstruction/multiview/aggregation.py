"""Semi-global matching (Hirschmüller) along four directions, with the model's depth as a prior."""

import numpy as np

from promptmoge.geometry.compiled import kernel

_STEP_PENALTY = 4  # P1, for a change of one hypothesis between neighbours
_MAX_PRIOR = np.float32(3)  # low beside a match's worth, so that the photos can overrule the model
_EXCLUDED = np.float32(5)  # more, for hypotheses before the first that was priced
_BARRIER = 120  # beyond the first and last hypothesis. Path costs stay under it, so that all sums fit a byte


@kernel
def with_prior(costs: np.ndarray, prior: np.ndarray, bound: np.ndarray, first: np.ndarray) -> np.ndarray:
    """[H, W, K] costs plus a truncated Laplace prior. The [H, W] maps are counted in hypotheses."""
    height, width, count = costs.shape
    priced = np.empty_like(costs)
    for y in range(height):
        for x in range(width):
            centre, rate, start = prior[y, x], np.float32(1 / (bound[y, x] + 0.5)), np.float32(first[y, x])
            for k in range(count):
                place = np.float32(np.int32(k))
                price = min(abs(place - centre) * rate, _MAX_PRIOR) + (_EXCLUDED if place < start else np.float32(0))
                priced[y, x, k] = costs[y, x, k] + np.uint8(np.int32(price + np.float32(0.5)))
    return priced


@kernel
def _paths(costs: np.ndarray, across: np.ndarray, down: np.ndarray, backwards: bool, totals: np.ndarray) -> None:
    """Adds the paths that come from the left and from above, or else from the right and from below."""
    height, width, count = costs.shape
    # Rows 0 to width - 1 hold the vertical paths, and the last one the horizontal path. Each has its minimum taken off.
    paths = np.zeros((width + 1, count + 2), np.uint8)
    paths[:, 0] = paths[:, -1] = _BARRIER
    new = np.empty(count, np.uint8)
    for row in range(height):
        y = height - 1 - row if backwards else row
        paths[width, 1:-1] = 0
        for column in range(width):
            x = width - 1 - column if backwards else column
            for vertical in range(2):
                path = np.uint64(x if vertical else width)
                jump = down[y + backwards, x] if vertical else across[y, x + backwards]
                lowest = np.uint8(255)
                for k in range(count):
                    step = np.uint8(min(paths[path, k], paths[path, k + 2]) + _STEP_PENALTY)
                    new[k] = costs[y, x, k] + min(min(paths[path, k + 1], jump), step)
                    lowest = min(lowest, new[k])
                for k in range(count):
                    paths[path, k + 1] = new[k] - lowest
                    totals[y, x, k] += new[k]


@kernel
def _winners(totals: np.ndarray, winners: np.ndarray) -> None:
    height, width, count = totals.shape
    for y in range(height):
        for x in range(width):
            packed = np.uint16(0xFFFF)
            for k in range(count):  # the hypothesis rides in the low byte, so that the minimum vectorises
                packed = min(packed, np.uint16((np.uint16(totals[y, x, k]) << 8) | k))
            best = int(packed & 0xFF)
            before, after = totals[y, x, max(best - 1, 0)], totals[y, x, min(best + 1, count - 1)]
            lowest = totals[y, x, best]
            # Equiangular interpolation, which suits a cost that grows in proportion to the distance.
            winners[y, x] = best + (np.float32(before) - after) / (2 * max(np.float32(max(before, after)) - lowest, 1))


def aggregate(costs: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """[H, W] fractional winners of [H, W, K] costs. `across` [H, W + 1] and `down` [H + 1, W] hold P2 between pixels.

    A cost plus P2 must stay under 64, since four paths are summed in a byte.
    """
    totals = np.zeros_like(costs)
    for backwards in (False, True):
        _paths(costs, across, down, backwards, totals)
    winners = np.empty(costs.shape[:2], np.float32)
    _winners(totals, winners)
    return winners
