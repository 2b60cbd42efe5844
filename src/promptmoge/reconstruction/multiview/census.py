"""The plane sweep's matching cost: Hamming distances between ternary census descriptors.

A descriptor holds its whole window, so one look-up prices a hypothesis, and exposure does not matter. Its dead band
leaves a bare wall with no bits set, so that all depths on it cost the same.
"""

import cv2
import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.reconstruction.multiview.kernels import popcount
from promptmoge.reconstruction.multiview.view import StereoView

SWEPT_VIEWS = 4  # sources that are swept; the best two count at each hypothesis, so that two may be occluded
_RING = [(-2, -2), (-2, 0), (-2, 2), (0, -2), (0, 2), (2, -2), (2, 0), (2, 2)]
_TAPS = np.array([*_RING, *((y // 2, x // 2) for y, x in _RING)]) + 2  # rows and columns in a 5×5 window
_DEAD_BAND = 1  # grey levels
_OUT_OF_VIEW = 0xFFFFFFFF  # both bits of every tap, which no picture gives
_MARGIN = 64  # pixels around a warped source, for what lies off the plane that it is warped by
_MAX_COST = 11  # bits; beyond that, one mismatch is like another
_MAX_DISSENT = 4  # bits by which the second-best view may exceed the best: perhaps only one sees the point
_NEUTRAL = 0.7  # of the reference's set bits: the cost outside a source, which should neither attract nor repel


@kernel
def _census(padded: np.ndarray, taps: np.ndarray, reach: int, codes: np.ndarray) -> None:
    height, width = codes.shape
    for y in range(height):
        centre, row = padded[y + reach, reach:], codes[y]
        for tap in range(len(taps)):
            other = padded[y + taps[tap, 0], taps[tap, 1] :]
            for x in range(width):
                difference = np.int32(np.int32(other[x]) - np.int32(centre[x]))
                bits = np.uint32(2 * (difference > _DEAD_BAND) + (difference < -_DEAD_BAND))
                row[x] = np.uint32(row[x] << 2) | bits


def _describe(grey: np.ndarray, spacing: int) -> np.ndarray:
    """[H, W] uint32 descriptors, with taps `spacing` pixels apart."""
    codes = np.zeros(grey.shape, np.uint32)
    _census(np.pad(grey, 2 * spacing, "edge"), spacing * _TAPS, 2 * spacing, codes)
    return codes


def _warp_source(
    grey: np.ndarray, transfer: np.ndarray, size: tuple[int, ...], inverse_depths: np.ndarray, plane: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The source's flat descriptors, and [H, K] and [W, K] tables whose sum indexes them.

    Plane plus parallax: once the source is warped by one fronto-parallel plane, its windows line up with the
    reference's, and every other plane is a zoom and a shift. It is kept at twice the grid, to halve the rounding.
    """
    homography = transfer[:, :3] + np.outer(transfer[:, 3], (0, 0, plane))
    canvas = (2 * (size[1] + 2 * _MARGIN), 2 * (size[0] + 2 * _MARGIN))
    from_canvas = homography @ np.array([[0.5, 0, -_MARGIN], [0, 0.5, -_MARGIN], [0, 0, 1]])
    warped = cv2.warpPerspective(
        np.maximum(grey, 1), from_canvas, canvas, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    codes = _describe(warped, 2)
    outside = cv2.erode(warped, np.ones((9, 9), np.uint8), borderValue=0) == 0
    codes[outside] = _OUT_OF_VIEW

    parallax = np.outer(inverse_depths - plane, np.linalg.solve(homography, transfer[:, 3]))  # [K, 3]
    zoom = 1 / np.maximum(1 + parallax[:, 2], 1e-6)
    columns, rows = (
        np.rint(2 * ((np.arange(length)[:, None] + parallax[:, axis]) * zoom + _MARGIN)).clip(0, canvas[axis] - 1)
        for axis, length in enumerate(size[::-1])
    )
    return codes.ravel(), (rows * canvas[0]).astype(np.uint32), columns.astype(np.uint32)


@kernel
def _costs(
    reference: np.ndarray,  # [H, W] descriptors
    sources: np.ndarray,  # [V, ·] flat descriptors
    rows: np.ndarray,  # [V, H, K]
    columns: np.ndarray,  # [V, W, K]
    first: np.ndarray,  # [H, W] the farthest hypothesis to price
    costs: np.ndarray,  # [H, W, K]
) -> None:
    height, width, count = costs.shape
    each = np.full((SWEPT_VIEWS, count), _MAX_COST, np.uint8)
    for y in range(height):
        for x in range(width):
            code = reference[y, x]
            neutral = np.uint32(_NEUTRAL * popcount(code))
            start = np.uint64(first[y, x])
            for view in range(len(sources)):
                for k in range(start):
                    each[view, k] = _MAX_COST
                for k in range(start, np.uint64(count)):
                    other = sources[view, np.uint32(rows[view, y, k] + columns[view, x, k])]
                    each[view, k] = neutral if other == _OUT_OF_VIEW else popcount(np.uint32(code ^ other))
            for k in range(count):
                low, high = min(each[0, k], each[1, k]), max(each[0, k], each[1, k])
                other_low, other_high = min(each[2, k], each[3, k]), max(each[2, k], each[3, k])
                best, second = min(low, other_low), min(max(low, other_low), min(high, other_high))
                costs[y, x, k] = min(best, np.uint8(_MAX_COST)) + min(
                    min(second, np.uint8(best + _MAX_DISSENT)), np.uint8(_MAX_COST)
                )


def cost_volume(
    view: StereoView, sources: list[StereoView], inverse_depths: np.ndarray, first: np.ndarray, plane: float
) -> np.ndarray:
    """[h, w, K] uint8, from hypothesis `first` on. `plane` is the frame's typical inverse depth."""
    size = view.prior.shape
    warped = [
        _warp_source(source.grey, view.transfer(size, source, source.grey.shape), size, inverse_depths, plane)
        for source in sources
    ]
    codes, rows, columns = map(np.stack, zip(*warped, strict=True))
    reference = _describe(cv2.resize(view.grey, size[::-1], interpolation=cv2.INTER_AREA), 1)
    costs = np.empty((*size, len(inverse_depths)), np.uint8)
    _costs(reference, codes, rows, columns, first, costs)
    return costs
