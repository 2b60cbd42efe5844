"""What the Numba kernels of this package share."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

# Without the GIL, so that a thread pool runs frames side by side. Not all of fastmath: infinities stay meaningful.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp", "nsz"})
_inlined = numba.njit(inline="always", error_model="numpy")


@intrinsic
def popcount(typing_context: Any, bits: Any) -> Any:
    """The number of set bits, as one machine instruction."""
    return bits(bits), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


@_inlined
def project(transfer: np.ndarray, x: int, y: int, inverse_depth: float) -> tuple[float, float, float]:
    """A reference pixel's column and row in a source, and its depth there over its depth in the reference."""
    scale = transfer[2, 0] * x + transfer[2, 1] * y + transfer[2, 2] + transfer[2, 3] * inverse_depth
    u = transfer[0, 0] * x + transfer[0, 1] * y + transfer[0, 2] + transfer[0, 3] * inverse_depth
    v = transfer[1, 0] * x + transfer[1, 1] * y + transfer[1, 2] + transfer[1, 3] * inverse_depth
    return (u / scale, v / scale, scale) if scale > 0 else (-1.0, -1.0, scale)


@_inlined
def inside(picture: np.ndarray, u: float, v: float) -> bool:
    return 0 <= u < picture.shape[1] - 1 and 0 <= v < picture.shape[0] - 1


@_inlined
def bilinear(picture: np.ndarray, u: float, v: float) -> float:
    column, row = int(u), int(v)
    right, down = u - column, v - row
    upper = (1 - right) * picture[row, column] + right * picture[row, column + 1]
    lower = (1 - right) * picture[row + 1, column] + right * picture[row + 1, column + 1]
    return upper + down * (lower - upper)


_COLOUR_SCALE = 30  # of the difference summed over red, green and blue
_LIKENESS = np.exp(-np.minimum(np.arange(3 * 256) / _COLOUR_SCALE, 6)).astype(np.float32)


@_inlined
def likeness(first: np.ndarray, y: int, x: int, second: np.ndarray, row: int, column: int) -> float:
    """A bilateral filter's range weight, between pixels of two [·, ·, 3] uint8 pictures."""
    distance = 0
    for channel in range(3):
        distance += abs(np.int64(first[y, x, channel]) - np.int64(second[row, column, channel]))
    return _LIKENESS[distance]
