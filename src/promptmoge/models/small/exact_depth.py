"""Recognises depth that S could only harm: on the photo's own grid, free of noise, with its edges on the photo's.

Rendered depth and laser truth are like that. A depth camera's is on the same grid, but ripples or has ragged edges.
"""

import numpy as np

_MIN_COVERAGE = 0.5
_MAX_LINES = 240  # rows, and columns, that are looked at
_RUN = 12  # pixels; about one wave of a depth camera's ripple
_JUMP = 0.03  # in log depth, between neighbours
_MAX_RIPPLE = 7e-4  # in log depth for each pixel, on three quarters of the runs, if the edges vouch for the depth
_MAX_RIPPLE_ALONE = 1e-4  # if there are none to do so
_MIN_EDGES = 30
_BESIDE = 2  # pixels from a depth edge, which clears a lens's blur
_MAX_CONTRAST_BESIDE = 0.62  # as a share of the photo's contrast on the edge itself
_BARE_CONTRAST = 3.0  # summed over red, green and blue bytes


def _ripple(runs: np.ndarray) -> np.ndarray:
    """How much each unbroken run of [N, R, _RUN] steps goes back and forth. Slopes and terraces only go one way."""
    unbroken = runs[(np.abs(runs) < _JUMP).all(2)]
    return np.abs(unbroken).mean(1) - np.abs(unbroken.mean(1))


def _count_wide_steps(runs: np.ndarray) -> int:
    """Edges of any sharpness: runs that rise or fall by a jump more than their neighbours do."""
    return int(np.count_nonzero(np.abs(np.diff(runs.sum(2), 2)) > 2 * _JUMP))


def _edge_contrasts(steps: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """[M, 3] the photo's contrast just before each jump, on it and just after it, along [N, L + 1, 3] lines."""
    line, place = np.nonzero(np.abs(steps[:, _BESIDE:-_BESIDE]) > _JUMP)
    places = place[:, None] + _BESIDE * np.arange(3)
    return np.abs(colours[line[:, None], places + 1].astype(np.int16) - colours[line[:, None], places]).sum(2)


def is_exact(photo: np.ndarray, depth: np.ndarray, confidence: np.ndarray) -> bool:
    """For one frame's [H, W, 3] bytes, and [h, w] metres and confidence."""
    if depth.shape != photo.shape[:2] or min(depth.shape) <= _RUN:
        return False
    valid = depth > 0
    if valid.mean() < _MIN_COVERAGE or confidence[valid].min() < 2:
        return False
    ripples, contrasts, wide_steps = [], [], 0
    for metres, colours in ((depth, photo), (depth.T, photo.swapaxes(0, 1))):
        lines = np.s_[:: -(-len(metres) // _MAX_LINES)]
        steps = np.diff(np.log(np.where(metres[lines] > 0, metres[lines], np.nan)))  # NaN at gaps fails every test
        runs = steps[:, : steps.shape[1] // _RUN * _RUN].reshape(len(steps), -1, _RUN)
        ripples.append(_ripple(runs))
        wide_steps += _count_wide_steps(runs)
        contrasts.append(_edge_contrasts(steps, colours[lines]))
    ripple, contrast = np.concatenate(ripples), np.concatenate(contrasts)
    if not ripple.size:
        return False
    if len(contrast) < _MIN_EDGES:  # a bare surface, or edges that were blurred
        return bool(wide_steps < _MIN_EDGES and np.quantile(ripple, 0.75) < _MAX_RIPPLE_ALONE)
    before, on, after = contrast.mean(0)
    is_aligned = (before + after) / 2 < max(_MAX_CONTRAST_BESIDE * on, _BARE_CONTRAST)
    return bool(is_aligned and np.quantile(ripple, 0.75) < _MAX_RIPPLE)
