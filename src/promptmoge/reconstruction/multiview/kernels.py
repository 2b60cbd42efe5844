"""What the Numba kernels of this package share."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from promptmoge.geometry.compiled import kernel

_inlined = numba.njit(inline="always", error_model="numpy")


def _typed_popcount(typing_context: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


popcount: Any = intrinsic(_typed_popcount)  # the number of set bits, as one machine instruction


@kernel
def project_row(transfer: np.ndarray, y: int, inverse_depth: np.ndarray, places: np.ndarray) -> None:
    """Fills [3, W] `places` with each pixel's column and row in a source, and its inverse depth there over its own.

    Kept apart from the look-ups that follow it, so that it vectorises. Points behind the source land far outside.
    """
    row = np.float32(y)
    ux, u1, ud = transfer[0, 0], transfer[0, 1] * row + transfer[0, 2], transfer[0, 3]
    vx, v1, vd = transfer[1, 0], transfer[1, 1] * row + transfer[1, 2], transfer[1, 3]
    wx, w1, wd = transfer[2, 0], transfer[2, 1] * row + transfer[2, 2], transfer[2, 3]
    for x in range(len(inverse_depth)):
        inverse, column = inverse_depth[x], np.float32(np.int32(x))
        zoom = np.float32(1) / max(wx * column + w1 + wd * inverse, np.float32(1e-9))
        places[0, x] = (ux * column + u1 + ud * inverse) * zoom
        places[1, x] = (vx * column + v1 + vd * inverse) * zoom
        places[2, x] = zoom


_COLOUR_SCALE = 30  # of the difference summed over red, green and blue
_LIKENESS = np.exp(-np.minimum(np.arange(3 * 256) / _COLOUR_SCALE, 6)).astype(np.float32)


@_inlined
def likeness(first: np.ndarray, y: int, x: int, second: np.ndarray, row: int, column: int) -> float:
    """A bilateral filter's range weight, between pixels of two [·, ·, 3] uint8 pictures."""
    distance = np.int64(0)
    for channel in range(3):
        distance += abs(np.int64(first[y, x, channel]) - np.int64(second[row, column, channel]))
    return _LIKENESS[distance]
