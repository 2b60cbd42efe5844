"""One moment of a capture: a photo and what the phone measured with it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from promptmoge.geometry.orientation import Orientation

ARKIT_GRID = (192, 256)  # rows and columns of an iPhone's depth map, held sideways


def is_arkit_grid(grid: tuple[int, ...]) -> bool:
    return tuple(sorted(grid)) == ARKIT_GRID


class Photo(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8, upright by its EXIF tag
    orientation: Orientation = Orientation()  # what was done to the stored picture to make it so
    focal_35mm: float | None = None


@dataclass(frozen=True)
class Frame:
    """Maps are laid out as the app stored them; `orientation` would turn them upright."""

    name: str
    image: np.ndarray  # [H, W, 3] uint8 RGB
    depth: np.ndarray | None  # [h, w] metres; 0 = no reading. A capture's frames always have it.
    confidence: np.ndarray | None  # [h, w] 0, 1 or 2
    intrinsics: np.ndarray  # [3, 3] in the photo's pixels, centres at half-integers
    intrinsics_source: str = "given"  # or "EXIF", or "typical phone" if nothing better is known
    timestamp: float | None = None  # seconds
    pose: np.ndarray | None = None  # [4, 4] camera to world, OpenCV axes
    orientation: Orientation = Orientation()  # noqa: RUF009
    assumptions: tuple[str, ...] = ()  # what its files do not state, as lower-case clauses


@dataclass(frozen=True)
class DepthFrame:
    """A moment at which the app saved depth but no photo."""

    name: str
    depth: np.ndarray
    confidence: np.ndarray
    intrinsics: np.ndarray  # in the depth's pixels
    timestamp: float | None
    pose: np.ndarray | None
