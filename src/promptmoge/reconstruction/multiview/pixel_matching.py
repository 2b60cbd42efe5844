"""Which of two depths the other views prefer for a single pixel. With no window, this cannot fatten an outline."""

import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.reconstruction.multiview import grids
from promptmoge.reconstruction.multiview.view import StereoView

_MISMATCH = 20  # levels, on average over the channels; a larger difference counts no more
_HIDDEN = 1.04  # a source's inverse depth over a point's, from which the source cannot see it
_GAIN_GRID = (64, 64)
_UNSEEN_COST = 0.25  # of a depth that no source could see: about a true match's


@kernel
def _mismatches(
    image: np.ndarray,  # [H, W, 3]
    source: np.ndarray,  # [H', W', 3]
    source_prior: np.ndarray,  # [h, w] inverse depth
    transfer: np.ndarray,
    gains: np.ndarray,  # [3] that even out the source's exposure
    pixels: np.ndarray,  # [N, 2] rows and columns
    candidates: np.ndarray,  # [N, 2] inverse depths
    mismatches: np.ndarray,  # [N, 2] from 0 to 1; left as it is where the source cannot see the point
) -> None:
    shrink = source_prior.shape[1] / source.shape[1]
    for number in range(len(pixels)):
        y, x = pixels[number, 0], pixels[number, 1]
        for choice in range(2):
            inverse = candidates[number, choice]
            scale = transfer[2, 0] * x + transfer[2, 1] * y + transfer[2, 2] + transfer[2, 3] * inverse
            u = (transfer[0, 0] * x + transfer[0, 1] * y + transfer[0, 2] + transfer[0, 3] * inverse) / scale
            v = (transfer[1, 0] * x + transfer[1, 1] * y + transfer[1, 2] + transfer[1, 3] * inverse) / scale
            if not (scale > 0 and 0 <= u < source.shape[1] - 1 and 0 <= v < source.shape[0] - 1):
                continue
            nearest = source_prior[min(int((v + 0.5) * shrink), len(source_prior) - 1), int((u + 0.5) * shrink)]
            if nearest * scale > _HIDDEN * inverse:
                continue
            column, row = int(u), int(v)
            right, down, difference = u - column, v - row, 0.0
            for channel in range(3):
                upper = (1 - right) * source[row, column, channel] + right * source[row, column + 1, channel]
                lower = (1 - right) * source[row + 1, column, channel] + right * source[row + 1, column + 1, channel]
                difference += abs(gains[channel] * (upper + down * (lower - upper)) - image[y, x, channel])
            mismatches[number, choice] = min(difference / (3 * _MISMATCH), 1)


def _gains(view: StereoView, source: StereoView) -> np.ndarray:
    """[3]: the ratio of the two photos' mean colours, over the surfaces that both see."""
    ratio, index = view.compare(grids.nearest(view.prior, _GAIN_GRID), source, source.prior)
    shared = np.abs(ratio - 1) < _HIDDEN - 1
    own, other = grids.nearest(view.coarse_image, _GAIN_GRID)[shared], source.coarse_image.reshape(-1, 3)[index[shared]]
    return (own.sum(0) + 1) / (other.sum(0) + 1)


class PixelMatcher:
    def __init__(self, view: StereoView, sources: list[StereoView]) -> None:
        self._view, self._sources = view, sources
        self._gains = [_gains(view, source) for source in sources]

    def preference(self, where: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[N] from -1 for the `first` inverse depth to 1 for the `second`, at the N pixels of a mask on either grid.

        Only sources that can see a point speak for or against it; else the background beside an outline, which some
        cannot see, would lose to the foreground. Of those, the better half counts.
        """
        pixels, candidates = np.ascontiguousarray(np.argwhere(where)), np.stack([first, second], 1)
        coarse = where.shape != self._view.image.shape[:2]
        mismatches = np.full((len(self._sources), *candidates.shape), np.inf, np.float32)
        for source, gains, out in zip(self._sources, self._gains, mismatches, strict=True):
            own, other = (view.coarse_image if coarse else view.image for view in (self._view, source))
            transfer = self._view.transfer(where.shape, source, other.shape[:2])
            _mismatches(own, other, source.prior, transfer, gains, pixels, candidates, out)
        mismatches.sort(0)
        counted = (np.isfinite(mismatches).sum(0) + 2) // 2 * np.isfinite(mismatches[0])
        counted = np.minimum(counted, np.isfinite(mismatches).sum(0))
        totals = np.where(np.arange(len(mismatches))[:, None, None] < counted, mismatches, 0).sum(0)
        costs = totals / np.maximum(counted, 1)
        costs = np.where(counted > 0, costs, np.minimum(costs[:, ::-1], _UNSEEN_COST)).astype(np.float32)
        return costs[:, 0] - costs[:, 1]
