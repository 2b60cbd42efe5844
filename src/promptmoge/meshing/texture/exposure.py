"""Exposure compensation, from the vertices that photos share.

One gain for each photo and channel comes from linear least squares in log colour (as in Brown and Lowe's panoramas).
A coarse grid of gains then takes out vignetting, sheen and the phone's local tone mapping. The same least squares on
their fine contrast tells which photos are blurred.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from promptmoge.meshing.texture.observations import Observations

_GRID = 16  # cells along each side of a photo
_GRID_ROUNDS = 3
_VERTICES_AT_LEAST, _VERTICES_PER_VIEW = 20_000, 300
_OUTLIER = 0.15  # in log colour
_DARK, _CLIPPED = 4.0, 250.0  # 8-bit levels: added before the logarithm; and too bright to tell a gain


class Exposure(NamedTuple):
    log_gain: np.ndarray  # [N, 16, 16, 3] to add to each photo's log colour
    sharpness: np.ndarray  # [N] about 1; lower for blurred photos

    def at(self, view: np.ndarray | int, place: np.ndarray) -> np.ndarray:
        """[..., 3] log gains at [..., 2] places, 0 to 1, in these photos."""
        position = (place * _GRID - 0.5).clip(0, _GRID - 1.001)
        cell = position.astype(np.int32)
        across, down = np.moveaxis(position - cell.astype(position.dtype), -1, 0)[..., None]
        first, gains = (view * _GRID + cell[..., 1]) * _GRID + cell[..., 0], self.log_gain.reshape(-1, 3)
        upper, lower = ((1 - across) * gains.take(i, 0) + across * gains.take(i + 1, 0) for i in (first, first + _GRID))
        return upper + down * (lower - upper)


def log_colour(colour: np.ndarray) -> np.ndarray:
    return np.log(colour + np.float32(_DARK))


def _deviations(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[V, K, C] values less each vertex's weighted mean."""
    mean = np.einsum("vk,vkc->vc", weights, values) / (weights.sum(1, keepdims=True) + 1e-12)
    return values - mean[:, None]


def _robust(weights: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    return weights / (1 + (deviations[..., :3].mean(-1) / _OUTLIER) ** 2)


def _offsets(view: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """[N, C] that minimise the weighted variance of values - offsets[view] at each vertex, and are small."""
    vertex = np.arange(len(view)).repeat(view.shape[1])
    seen = sparse.csr_array((weights.ravel().astype(float), (vertex, view.ravel())), (len(view), count))
    totals = seen.sum(0)
    # The vertices' own colours are eliminated (a Schur complement), which leaves the photos' graph Laplacian.
    shared = seen.T @ sparse.diags_array(1 / (seen.sum(1) + 1e-12)) @ seen
    system = sparse.diags_array(1.001 * totals + 1e-3) - shared
    excess = (weights[..., None] * _deviations(values, weights)).reshape(view.size, -1)
    return splu(system.tocsc()).solve(np.column_stack([np.bincount(view.ravel(), e, count) for e in excess.T]))


def level_exposure(found: Observations, count: int) -> Exposure:
    """For the `count` photos that were observed."""
    step = max(1, len(found.photo) // max(_VERTICES_AT_LEAST, _VERTICES_PER_VIEW * count))
    view, place, sample = found.photo[::step].clip(0), found.place[::step], found.sample[::step]
    weights = found.quality[::step] / (found.quality[::step, :1] + 1e-12)
    weights *= np.where(sample[..., :3].max(-1) < _CLIPPED, 1, np.float32(0.05))
    values = np.dstack([log_colour(sample[..., :3]), np.log(sample[..., 3] + 1e-5)])

    offsets = _offsets(view, values, weights, count)
    offsets = _offsets(view, values, _robust(weights, _deviations(values - offsets[view], weights)), count)
    log_gain = np.tile(-offsets[:, None, None, :3].astype(np.float32), (1, _GRID, _GRID, 1))
    exposure = Exposure(log_gain, np.exp(offsets[:, 3]).astype(np.float32))

    column, line = np.moveaxis((place * _GRID).astype(int).clip(0, _GRID - 1), -1, 0)
    cells = ((view * _GRID + line) * _GRID + column).ravel()

    def spread(amounts: np.ndarray) -> np.ndarray:
        grid = np.bincount(cells, amounts.ravel(), count * _GRID**2).reshape(count, _GRID, _GRID)
        return ndimage.gaussian_filter(grid, (0, 1, 1))

    for _ in range(_GRID_ROUNDS):
        deviations = _deviations(values[..., :3] + exposure.at(view, place), weights)
        inliers = _robust(weights, deviations)
        total = spread(inliers) + 0.3  # a cell with hardly a sample keeps its photo's gain
        for channel in range(3):
            log_gain[..., channel] -= spread(inliers * deviations[..., channel]) / total
    return exposure
