"""Sub-pixel depth: a Gauss-Newton step on the photometric error, with windows that follow the surface."""

import cv2
import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.reconstruction.multiview.grids import ramp
from promptmoge.reconstruction.multiview.kernels import project_row
from promptmoge.reconstruction.multiview.view import TEXTURE_UNIT

_CORRELATION = (0.4, 0.8)  # from where a source begins to count, to where it fully does
_MIN_RESIDUAL = 0.02 * TEXTURE_UNIT**2  # a variance; no match is trusted to be better
_WINDOW = (3, 3)  # coarse pixels


@kernel
def _accumulate(
    reference: np.ndarray,  # [H, W] texture
    source: np.ndarray,
    inverse_depth: np.ndarray,  # [H, W]
    transfer: np.ndarray,  # [3, 4] float32
    visible: np.ndarray,  # [h, w]
    sums: np.ndarray,  # [4, h, w] J², J·r, r² and both textures' energy, over 2×2 pixels
) -> None:
    height, width = reference.shape
    right_edge, bottom_edge = np.float32(source.shape[1] - 1), np.float32(source.shape[0] - 1)
    places = np.empty((3, width), np.float32)
    for y in range(height):
        project_row(transfer, y, inverse_depth[y], places)
        for x in range(width):
            u, v = places[0, x], places[1, x]
            if not (visible[y >> 1, x >> 1] and 0 <= u < right_edge and 0 <= v < bottom_edge):
                continue
            left, top = np.uint32(np.int32(u)), np.uint32(np.int32(v))
            across, down = u - np.float32(left), v - np.float32(top)
            right, bottom = np.uint32(left + 1), np.uint32(top + 1)
            a, b = np.float32(source[top, left]), np.float32(source[top, right])
            c, d = np.float32(source[bottom, left]), np.float32(source[bottom, right])
            upper, lower = a + across * (b - a), c + across * (d - c)
            seen, own = upper + down * (lower - upper), np.float32(reference[y, x])
            # The source's gradient along the epipolar line, for a relative change of inverse depth.
            slope_u, slope_v = b - a + down * (d - c - b + a), lower - upper
            slope = slope_u * (transfer[0, 3] - u * transfer[2, 3]) + slope_v * (transfer[1, 3] - v * transfer[2, 3])
            slope *= places[2, x] * inverse_depth[y, x]
            residual = own - seen
            sums[0, y >> 1, x >> 1] += slope * slope
            sums[1, y >> 1, x >> 1] += slope * residual
            sums[2, y >> 1, x >> 1] += residual * residual
            sums[3, y >> 1, x >> 1] += own * own + seen * seen


def photometric_step(
    reference: np.ndarray, inverse_depth: np.ndarray, sources: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The [h, w] relative change that [H, W] inverse depth asks for, and its inverse variance.

    A source is its texture, its transfer, and where it sees the reference's surface. Each counts by how well it
    correlates nearby, which leaves out noise, blur, highlights and whatever moved.
    """
    information, pull = np.zeros((2, *sources[0][2].shape), np.float32)
    for source, transfer, visible in sources:
        sums = np.zeros((4, *visible.shape), np.float32)
        _accumulate(reference, source, inverse_depth, transfer.astype(np.float32), visible, sums)
        curvature, gradient, residual, energy = sums
        noise = cv2.blur(residual, _WINDOW) + 4 * _MIN_RESIDUAL
        correlation = 1 - noise / (cv2.blur(energy, _WINDOW) + 1)
        weight = ramp(correlation, *_CORRELATION) / noise
        information += weight * curvature
        pull += weight * gradient
    return pull / (information + 1), information
