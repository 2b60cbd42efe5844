"""Places outlines to the pixel: mean-field inference over two labels, the near surface and the far one.

The sweep's windows fatten outlines and leave them ragged. Here single pixels are matched across the views, the model's
own outline has a vote, and neighbours of like colour pull together.
"""

import numpy as np

from promptmoge.reconstruction.multiview import grids
from promptmoge.reconstruction.multiview.kernels import kernel, likeness
from promptmoge.reconstruction.multiview.pixel_matching import PixelMatcher
from promptmoge.reconstruction.multiview.view import StereoView

OUTLINE = 0.03  # of depth, between neighbours on two surfaces
_OUTLINE_STEPS = 1.5  # of the sweep
_BAND = 1  # coarse pixels beyond an outline's own two, within which it may move
_BACKED = 1.5  # more for the sweep, where the other frames' sensors back it
_FATTENING = 2  # coarse pixels
_REACH, _ITERATIONS = 3, 4
# Logits for a full vote: of the views, the model, the sweep, neighbours of like colour, and all neighbours.
_VIEWS, _MODEL, _SWEEP, _LIKE_COLOUR, _NEIGHBOURS = 3.0, 0.6, 0.5, 3.0, 2.0


@kernel
def _mean_field(
    image: np.ndarray,  # [H, W, 3], padded by the reach
    belief: np.ndarray,  # [H, W] inverse depth, likewise; changed in place
    pixels: np.ndarray,
    layers: np.ndarray,
    unary: np.ndarray,  # [N] logits of being near
    like_colour: float,
    neighbours: float,
) -> np.ndarray:
    side = 2 * _REACH + 1
    weights = np.empty((len(pixels), side, side), np.float32)
    for number in range(len(pixels)):
        y, x = pixels[number, 0], pixels[number, 1]
        total = 0.0
        for row in range(side):
            for column in range(side):
                weights[number, row, column] = likeness(image, y + _REACH, x + _REACH, image, y + row, x + column)
                total += weights[number, row, column]
        for row in range(side):
            for column in range(side):
                weights[number, row, column] = like_colour * weights[number, row, column] / total + neighbours / side**2
        weights[number, _REACH, _REACH] = 0

    # Beliefs are kept as depths between the two layers, so that pixels outside the band can vote too.
    logits, one = unary.copy(), np.float32(1)
    for _ in range(_ITERATIONS):
        for number in range(len(pixels)):
            far, near, logit = layers[number, 0], layers[number, 1], logits[number]
            nearness = 0.5 + 0.5 * logit / np.sqrt(1 + logit * logit)
            belief[pixels[number, 0] + _REACH, pixels[number, 1] + _REACH] = far + nearness * (near - far)
        for number in range(len(pixels)):
            y, x, far, near = (
                np.uint32(pixels[number, 0]),
                np.uint32(pixels[number, 1]),
                layers[number, 0],
                layers[number, 1],
            )
            middle, scale, total = np.float32((far + near) / 2), np.float32(2 / (near - far)), unary[number]
            for row in range(side):
                for column in range(side):
                    vote = (belief[np.uint32(y + row), np.uint32(x + column)] - middle) * scale
                    total += weights[number, row, column] * min(max(vote, -one), one)
            logits[number] = total
    return logits


def reshaped(ratio: np.ndarray) -> np.ndarray:
    """Where the ratio of two depth maps is not smooth, so that one cannot be had by scaling the other."""
    lowest, highest = grids.extremes(ratio, 1)
    return highest > (1 + OUTLINE) * lowest


def outline_tolerance(inverse_depth: np.ndarray, step: float) -> np.ndarray:
    return np.maximum(OUTLINE * inverse_depth, _OUTLINE_STEPS * step)


def beside_foreground(inverse_depth: np.ndarray, step: float) -> np.ndarray:
    """[h, w]: the background within a matching window of an outline, where the outline's own edge decides the match."""
    tolerance = outline_tolerance(inverse_depth, step)
    _, nearest = grids.extremes(inverse_depth, _FATTENING)
    return grids.grow(grids.jumps(inverse_depth, tolerance), _FATTENING - 1) & (nearest > inverse_depth + tolerance)


def place_outlines(
    view: StereoView, matcher: PixelMatcher, model: np.ndarray, merged: np.ndarray, backed: np.ndarray, step: float
) -> np.ndarray:
    """[H, W] inverse depth from the [h, w] `merged`. Outlines that the sweep did not move stay the [H, W] `model`'s."""
    size, ratio = model.shape, merged / view.prior
    changed, enlarged = reshaped(ratio), grids.bilinear(merged, size)
    placed = np.where(grids.nearest(changed, size), enlarged, model * grids.bilinear(ratio, size))

    outlines = grids.jumps(merged, outline_tolerance(merged, step))
    band = grids.nearest(grids.grow(outlines, _BAND) & grids.grow(changed, _BAND), size)
    far, near = (grids.nearest(layer, size)[band] for layer in grids.extremes(merged, _BAND + 1))
    # On the side that the pixel is on already, its own depth is more exact than the extreme nearby.
    own, margin = grids.nearest(merged, size)[band], (near - far) / 5
    far, near = np.where(own < far + margin, own, far), np.where(own > near - margin, own, near)

    def vote(inverse_depth: np.ndarray) -> np.ndarray:
        return np.clip((2 * inverse_depth[band] - far - near) / (near - far), -1, 1)

    backed = grids.bilinear(backed, size)[band]
    unary = _VIEWS * matcher.preference(band, far, near) + _MODEL * (1 - backed) * vote(model)
    unary += (_SWEEP + _BACKED * backed) * vote(enlarged)
    image = np.pad(view.image, ((_REACH, _REACH), (_REACH, _REACH), (0, 0)), "edge")
    pixels, layers = np.ascontiguousarray(np.argwhere(band)), np.stack([far, near], 1)
    logits = _mean_field(image, np.pad(placed, _REACH, "edge"), pixels, layers, unary, _LIKE_COLOUR, _NEIGHBOURS)
    placed[band] = np.where(logits > 0, near, far)
    return placed
