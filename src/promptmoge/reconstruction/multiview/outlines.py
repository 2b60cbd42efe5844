"""Places outlines to the pixel: mean-field inference over two labels, the near surface and the far one.

The sweep's windows fatten outlines and leave them ragged. Here single pixels are matched across the views, the model's
own outline has a vote, and neighbours of like colour pull together.
"""

import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.reconstruction.multiview import grids
from promptmoge.reconstruction.multiview.jumps import enlarge, jump_size, jumps
from promptmoge.reconstruction.multiview.kernels import likeness
from promptmoge.reconstruction.multiview.merging import Merged
from promptmoge.reconstruction.multiview.pixel_matching import PixelMatcher
from promptmoge.reconstruction.multiview.view import StereoView

_BAND = 1  # coarse pixels beyond an outline's own two, within which it may move
_OWN_SIDE = np.float32(0.2)  # of the gap between the two surfaces
_REACH, _ITERATIONS = 3, 4

# Logits for a full vote.
_VIEWS, _MODEL, _SWEEP = 3.0, 0.6, 0.5
_BACKED = 1.5  # more for the sweep, where the other frames' sensors back it
_LIKE_COLOUR, _NEIGHBOURS = 3.0, 2.0  # the second smooths an outline that has no contrast


@kernel
def _mean_field(
    image: np.ndarray,  # [H, W, 3], padded by the reach
    belief: np.ndarray,  # [H, W] inverse depth, likewise; changed in place
    pixels: np.ndarray,
    layers: np.ndarray,
    unary: np.ndarray,  # [N] logits of being near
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
                alike = weights[number, row, column] / total
                weights[number, row, column] = _LIKE_COLOUR * alike + _NEIGHBOURS / side**2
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


def _layers(merged: Merged, band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N] far and near inverse depths for the pixels of the [H, W] band."""
    maps = (*grids.extremes(merged.inverse_depth, _BAND + 1), merged.inverse_depth, merged.replaced)
    far, near, own, replaced = (grids.nearest(values, band.shape)[band] for values in maps)
    # On the side that a pixel is on already, its own depth is more exact than the extreme nearby. Far from both, it is
    # one of the model's flying pixels, unless the sweep found a third surface there.
    margin = (near - far) * np.where(replaced > 0.5, np.float32(0.5), _OWN_SIDE)
    return np.where(own < far + margin, own, far), np.where(own > near - margin, own, near)


def place_outlines(
    view: StereoView, matcher: PixelMatcher, model: np.ndarray, merged: Merged, step: float
) -> np.ndarray:
    """[H, W] inverse depth. Outlines that the sweep did not move stay the [H, W] `model`'s."""
    size, coarse = model.shape, merged.inverse_depth
    placed, changed = enlarge(coarse, view.prior, model)
    band = grids.grow(jumps(coarse, jump_size(coarse, step)), _BAND) & grids.grow(changed, _BAND)
    band = grids.nearest(band, size)
    far, near = _layers(merged, band)

    def vote(inverse_depth: np.ndarray) -> np.ndarray:
        return np.clip((2 * inverse_depth[band] - far - near) / (near - far), -1, 1)

    backed = grids.bilinear(merged.backed, size)[band]
    unary = _VIEWS * matcher.preference(band, far, near)
    unary += _MODEL * (1 - backed) * vote(model)
    unary += (_SWEEP + _BACKED * backed) * vote(grids.bilinear(coarse, size))
    image = np.pad(view.image, ((_REACH, _REACH), (_REACH, _REACH), (0, 0)), "edge")
    pixels = np.ascontiguousarray(np.argwhere(band))
    logits = _mean_field(image, np.pad(placed, _REACH, "edge"), pixels, np.stack([far, near], 1), unary)
    placed[band] = np.where(logits > 0, near, far)
    return placed
