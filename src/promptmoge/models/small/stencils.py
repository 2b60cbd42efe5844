"""Fixed local filters on [B, C, H, W] float32 maps.

Several have two forms. PyTorch runs slices, which stay in float32 under autocast and TF32. An exported graph holds
convolutions with constant kernels instead: a neural engine runs those as one operation, but copies for each slice.
"""

from itertools import product

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.resampling import double, halve, is_plain_array, map_channels

_TAPS = list(product(range(3), repeat=2))  # (row, column) in a 3×3 window
_DERIVATIVES = [  # first along x and y, then second along x and y
    [[[0, 0, 0], [-1, 0, 1], [0, 0, 0]]],
    [[[0, -1, 0], [0, 0, 0], [0, 1, 0]]],
    [[[0, 0, 0], [1, -2, 1], [0, 0, 0]]],
    [[[0, 1, 0], [0, -2, 0], [0, 1, 0]]],
]


def _padded(x: Tensor, mode: str = "replicate") -> Tensor:
    return F.pad(x, (1, 1, 1, 1), mode=mode)


def _neighbours(padded: Tensor) -> tuple[Tensor, Tensor]:
    """The cells to the left and above, and those to the right and below."""
    before = torch.cat([padded[..., 1:-1, :-2], padded[..., :-2, 1:-1]], 1)
    after = torch.cat([padded[..., 1:-1, 2:], padded[..., 2:, 1:-1]], 1)
    return before, after


def gradient(x: Tensor) -> Tensor:
    """[B, 2, H, W] central differences of [B, 1, H, W] along x and y, over two cells."""
    if torch.compiler.is_compiling():
        return F.conv2d(_padded(x), x.new_tensor(_DERIVATIVES[:2]))
    before, after = _neighbours(_padded(x))
    return after.sub_(before)


def derivatives(x: Tensor, padding: str = "replicate") -> tuple[Tensor, Tensor]:
    """The `gradient`, and second differences of the same shape."""
    padded = _padded(x, padding)
    if torch.compiler.is_compiling():
        first, second = F.conv2d(padded, x.new_tensor(_DERIVATIVES)).split(2, 1)
        return first, second
    before, after = _neighbours(padded)
    return after - before, before + after - 2 * x


def blur(x: Tensor) -> Tensor:
    """The mean of each 3×3 window's cells that lie inside the map."""
    if not is_plain_array(x):
        return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

    def window_sum(source: np.ndarray, target: np.ndarray) -> None:
        cv2.filter2D(source, -1, np.ones((3, 3), np.float32), target, borderType=cv2.BORDER_CONSTANT)

    counts = map_channels(window_sum, torch.ones_like(x[:1, :1]), x.shape[2:])
    return map_channels(window_sum, x, x.shape[2:]).div_(counts)


def local_mean(x: Tensor) -> Tensor:
    """The mean over about seven cells, by a blur at half the size."""
    return double(blur(halve(x)), x)


def dilate(x: Tensor, side: int) -> Tensor:
    """The maximum over a square window."""
    if not is_plain_array(x):
        return F.max_pool2d(x, side, 1, side // 2)
    window = np.ones((side, side), np.uint8)
    return map_channels(lambda source, target: cv2.dilate(source, window, target), x, x.shape[2:])


def dot(first: Tensor, second: Tensor) -> Tensor:
    """[B, 1, H, W] sums of products over the channels."""
    if not (is_plain_array(first) and is_plain_array(second)):
        return (first * second).sum(1, keepdim=True)
    total = first[:, :1] * second[:, :1]
    for channel in range(1, first.shape[1]):  # one map's worth of memory, which stays in the cache
        total.addcmul_(first[:, channel, None], second[:, channel, None])
    return total


def jacobi(start: Tensor, data: Tensor, weights: Tensor, sweeps: int) -> Tensor:
    """Jacobi iteration: each cell of `start` repeatedly becomes a weighted mean of its 3×3 window and of `data`.

    `start` and `data` are [B, C, H, W]. `weights` are [B, 10, H, W]: the window's row by row, then the data's.
    """
    if torch.compiler.is_compiling() and len(start) == 1:
        return jacobi_by_convolution(start, data, weights, sweeps)
    height, width = start.shape[2:]
    *window_weights, data_weight = weights.split(1, 1)
    data_term = data_weight * data
    x = start
    for _ in range(sweeps):
        padded = _padded(x)
        rows = [padded.narrow(2, row, height) for row in range(3)]
        x = data_term.clone()
        for (row, column), weight in zip(_TAPS, window_weights, strict=True):
            x.addcmul_(weight, rows[row].narrow(3, column, width))
    return x


def jacobi_by_convolution(start: Tensor, data: Tensor, weights: Tensor, sweeps: int) -> Tensor:
    """`jacobi` for one frame, in three operations a sweep.

    The state is the ten weighted terms, whose sum is the iterate. One convolution both sums them and shifts the sum
    to each tap, while the data's term passes through. Each of the C channels is a sample of its batch.
    """
    channels, height, width = start.shape[1:]
    shifts = np.zeros((10, 10, 3, 3), np.float32)
    for tap, (row, column) in enumerate(_TAPS):
        shifts[tap, :, row, column] = 1
    shifts[9, 9, 1, 1] = 1
    first_shifts = shifts[:, 8:].copy()  # for two channels: the start, which is shifted, and the data
    first_shifts[:9, 1] = 0
    later_weights = torch.maximum(weights, torch.tensor([0.0] * 9 + [1.0]).view(1, 10, 1, 1))

    pairs = torch.cat([start, data], 2).view(channels, 2, height, width)
    terms = weights * F.conv2d(_padded(pairs), torch.tensor(first_shifts))
    for _ in range(sweeps - 1):
        terms = later_weights * F.conv2d(_padded(terms), torch.tensor(shifts))
    return terms.sum(1, keepdim=True).view(1, channels, height, width)
