"""Smoothing that stays on one surface, and the estimate of the model's error from noisy, patchy measurements."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.compiled import kernel

_OUTLINE = 0.02  # of depth; little spreads across a larger step between neighbours
_COLOUR_EDGE = 25  # levels; likewise
_PASSES = (0.9, 0.45)  # shares of the reach; a second, shorter pass removes the first one's streaks
_TINY = np.float32(1e-9)  # added to weights, which keeps denormal numbers away
_FLAT_PRIOR = 0.5  # pixels²; levels a plane that is fitted to a line of points
_SIGMAS_IN_BOUND = 1.645  # of a normal distribution, for 90 %


@kernel
def _filter_columns(values: np.ndarray, feedback: np.ndarray) -> None:
    """A first-order recursive filter down [H, W] values and up again, with [H - 1, W] feedback."""
    height, width = values.shape
    for y in range(1, height):
        row, above, share = values[y], values[y - 1], feedback[y - 1]
        for x in range(width):
            row[x] += share[x] * (above[x] - row[x])
    for y in range(height - 2, -1, -1):
        row, below, share = values[y], values[y + 1], feedback[y]
        for x in range(width):
            row[x] += share[x] * (below[x] - row[x])


class SurfaceFilter:
    """The domain transform's recursive filter (Gastal and Oliveira), guided by [h, w] inverse depth."""

    def __init__(self, inverse_depth: np.ndarray, noise: float = 0, image: np.ndarray | None = None) -> None:
        """`noise` is the step that the inverse depth may have without an outline. An `image`'s edges also count."""
        self._conductance = []
        for turn in (np.asarray, cv2.transpose):
            guide = turn(inverse_depth)
            steps = np.diff(guide, axis=0) / np.maximum(_OUTLINE * guide[1:], np.float32(noise))
            if image is not None:
                colours = turn(image)
                change = cv2.cvtColor(cv2.absdiff(colours[1:], colours[:-1]), cv2.COLOR_RGB2GRAY)
                steps = np.abs(steps) + change / np.float32(_COLOUR_EDGE)
            self._conductance.append(cv2.exp(-np.minimum(steps * steps, 9)))

    def blur(self, maps: list[np.ndarray], reach: float) -> list[np.ndarray]:
        down, across = self._conductance
        maps = [cv2.transpose(values) for values in maps]
        for number, share in enumerate(_PASSES):
            decay = np.float32(np.exp(-np.sqrt(2) / (share * reach)))
            # Columns vectorise and rows do not, so rows are filtered transposed.
            first, second = (decay * across, decay * down) if number == 0 else (decay * down, decay * across)
            for place, values in enumerate(maps):
                _filter_columns(values, first)
                maps[place] = cv2.transpose(values)
                _filter_columns(maps[place], second)
        return [cv2.transpose(values) for values in maps]

    def mean(self, values: np.ndarray, weights: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean of `values` around each pixel, and the mean weight there."""
        total, weight = self.blur([values * weights, weights + _TINY], reach)
        return total / weight, weight

    def plane(self, values: np.ndarray, weights: np.ndarray, reach: float) -> np.ndarray:
        """The value of the weighted least-squares plane around each pixel. Unlike a mean, it keeps slopes at rims."""
        y, x = np.indices(values.shape, np.float32) - np.array(values.shape, np.float32)[:, None, None] / 2
        weights = weights + _TINY
        terms = [x, y, values, x * x, x * y, y * y, x * values, y * values]
        total, *sums = self.blur([weights, *(weights * term for term in terms)], reach)
        mean_x, mean_y, mean, xx, xy, yy, xv, yv = (moment / total for moment in sums)
        xx, yy = np.maximum(xx - mean_x**2, 0) + _FLAT_PRIOR, np.maximum(yy - mean_y**2, 0) + _FLAT_PRIOR
        xy, xv, yv = xy - mean_x * mean_y, xv - mean_x * mean, yv - mean_y * mean
        determinant = np.maximum(xx * yy - xy * xy, _FLAT_PRIOR**2)
        return mean + ((yy * xv - xy * yv) * (x - mean_x) + (xx * yv - xy * xv) * (y - mean_y)) / determinant


class _Band(NamedTuple):
    """A range of sizes in the model's error."""

    reach: float  # coarse pixels
    share: float  # of the error's variance
    samples: float  # independent measurements within reach
    significant: float  # times the noise's variance; the finest band has the most chances of a false alarm


_BANDS = [_Band(40, 0.4, 100, 1), _Band(8, 0.4, 20, 1), _Band(1.5, 0.2, 2, 4)]


class Estimate(NamedTuple):
    correction: np.ndarray  # [h, w] as a share of inverse depth
    remaining: np.ndarray  # [h, w] share of the error's variance that the measurements leave


class ErrorSizes(NamedTuple):
    """[h, w] shares of inverse depth, known before any measurement."""

    bound: np.ndarray  # the model's uncertainty
    spread: np.ndarray  # its error's standard deviation, going by how far the frames disagree
    pose: np.ndarray  # the standard deviation that all measurements share, which averaging cannot lower


def estimate(
    surfaces: SurfaceFilter, measured: np.ndarray, information: np.ndarray, sizes: ErrorSizes, on_rim: np.ndarray
) -> Estimate:
    """Wiener shrinkage, from the widest band to the finest. So texture nearby corrects a bare patch, and detail appears
    only where it stands out from the noise.

    `information` is each measurement's inverse variance. A measurement `on_rim` may be of the next surface, so it
    counts only close by: else it would bend the whole of a bare object.
    """
    largest, usual = np.square(sizes.bound / _SIGMAS_IN_BOUND), np.square(sizes.spread)
    distrust = np.square(sizes.pose) / (np.square(sizes.pose) + _BANDS[0].share * largest)
    correction, remaining = np.zeros_like(measured), np.zeros_like(measured)
    for band in _BANDS:
        counted = information if band is _BANDS[-1] else information * ~on_rim
        mean, weight = surfaces.mean(measured - correction, counted, band.reach)
        noise = 1 / (band.samples * weight)
        # Empirical Bayes: frames can agree on an error, so what a measurement has beyond its noise widens the prior.
        signal = np.maximum(band.share * usual, np.square(mean) - band.significant * noise)
        signal = np.minimum(signal, band.share * largest)
        correction += mean * signal / (signal + noise)
        left = noise / (noise + band.share * largest)
        if band is _BANDS[0]:
            withheld, left = distrust * correction, np.maximum(left, distrust)
        remaining += band.share * left
    # Taken back only now, or the finer bands would have picked it up again.
    return Estimate(correction - withheld, remaining)
