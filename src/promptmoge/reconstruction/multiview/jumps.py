"""Finds the depth discontinuities of [H, W] maps."""

import numpy as np

from promptmoge.reconstruction.multiview import grids

JUMP = 0.03  # of depth, between neighbours on two surfaces
_JUMP_STEPS = 1.5  # of the sweep, whose terraces are no outlines
_FATTENING = 2  # coarse pixels; half a matching window


def jump_size(inverse_depth: np.ndarray, step: float) -> np.ndarray:
    return np.maximum(JUMP * inverse_depth, _JUMP_STEPS * step)


def jumps(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Both pixels of each pair of neighbours that differ by more than their `size`."""
    marked = np.zeros(values.shape, bool)
    for first, second in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:])):
        apart = np.abs(values[first] - values[second]) > size[first]
        marked[first] |= apart
        marked[second] |= apart
    return marked


def beside_foreground(inverse_depth: np.ndarray, step: float) -> np.ndarray:
    """The background within a matching window of an outline, where the outline's own edge would decide the match."""
    size = jump_size(inverse_depth, step)
    _, nearest = grids.extremes(inverse_depth, _FATTENING)
    return grids.grow(jumps(inverse_depth, size), _FATTENING - 1) & (nearest > inverse_depth + size)


def near_outlines(inverse_depth: np.ndarray, step: float) -> np.ndarray:
    """Both sides of an outline, as far as a window may mix the two surfaces."""
    return grids.grow(jumps(inverse_depth, jump_size(inverse_depth, step)), _FATTENING + 1)


def enlarge(values: np.ndarray, model: np.ndarray, fine_model: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`values` on the grid of `fine_model`, and where on their own grid their outlines are not the model's.

    Everywhere else the result is the fine model, rescaled, so its outlines stay as clean as they were.
    """
    size, ratio = fine_model.shape, values / model
    lowest, highest = grids.extremes(ratio, 1)
    changed = highest > (1 + JUMP) * lowest
    rescaled = fine_model * grids.bilinear(ratio, size)
    return np.where(grids.nearest(changed, size), grids.bilinear(values, size), rescaled), changed
