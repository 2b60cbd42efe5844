"""The ways in which image libraries enlarge a picture along one axis, and their inverse."""

from typing import NamedTuple

import numpy as np

_TAPS = np.arange(-1, 3)  # the cells that a pixel draws on, from the one before it
_ITERATIONS, _QUICK_ITERATIONS = 14, 3  # each at least halves the error of the cells' values


class Kernel(NamedTuple):
    name: str
    sharpness: float = 0  # Keys' cubic parameter
    align_corners: bool = False
    offset: float = 0  # pixels

    def to_cells(self, x: np.ndarray | float, cells: np.ndarray | int, pixels: int) -> np.ndarray:
        """From places on the enlarged axis to places on the original. On both, centres lie on whole numbers."""
        if self.align_corners:
            return np.multiply(x, cells - 1) / (pixels - 1)
        return np.multiply(x + 0.5 + self.offset, cells) / pixels - 0.5

    def weights(self, offsets: np.ndarray) -> np.ndarray:
        """Of cells that lie this far before a pixel."""
        distance, a = np.abs(offsets), self.sharpness
        if self.name == "nearest":  # midway between two cells, rounding decides, so there is no telling
            return np.where(np.abs(distance - 0.5) < 1e-6, np.nan, distance < 0.5)
        if self.name == "bilinear":
            return np.maximum(1 - distance, 0)
        inner = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        outer = a * (distance - 1) * (distance - 2) ** 2
        return np.where(distance <= 1, inner, outer)


NEAREST = (
    Kernel("nearest"),
    Kernel("nearest", offset=-0.5),  # OpenCV's and PyTorch's plain one is off centre
)
SMOOTH = (
    Kernel("bilinear"),
    Kernel("bilinear", align_corners=True),
    Kernel("bicubic", -0.75),  # OpenCV's and PyTorch's
    Kernel("bicubic", -0.75, align_corners=True),
    Kernel("bicubic", -0.5),  # Pillow's
)


class Enlargement:
    """From `cells` to `pixels` along an array's first axis. `phase` moves the cells aside. NaN marks a hole."""

    def __init__(self, kernel: Kernel, cells: int, pixels: int, phase: float = 0) -> None:
        places = kernel.to_cells(np.arange(pixels), cells, pixels) + phase  # [pixels]
        taps = np.floor(places)[:, None] + _TAPS  # [pixels, 4]
        self._weights = kernel.weights(places[:, None] - taps).astype(np.float32)
        # A tap with no weight points at the nearest cell, so that a hole spreads no further than it must.
        taps = np.where(self._weights == 0, np.rint(places)[:, None], taps)
        self._taps = taps.clip(0, cells - 1).astype(int)
        self.centres = (np.interp(np.arange(cells), places, np.arange(pixels)) + 0.49).astype(int)  # [cells] pixels

    def apply(self, values: np.ndarray, pixels: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[cells, N] to [pixels, N]."""
        return np.einsum("pt,ptn->pn", self._weights[pixels], values[self._taps[pixels]])

    def invert(self, at_centres: np.ndarray, quick: bool = False) -> np.ndarray:
        """The [cells, N] values whose enlargement has these at the pixels `centres`, by Richardson iteration."""
        values = at_centres
        for _ in range(_QUICK_ITERATIONS if quick else _ITERATIONS):
            correction = at_centres - self.apply(values, self.centres)
            values = values + np.where(np.isnan(correction), 0, correction)
        return values
