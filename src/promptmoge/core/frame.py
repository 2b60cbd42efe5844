"""One photo and what the phone measured with it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Frame:
    name: str
    image: np.ndarray  # [H, W, 3] uint8 RGB
    depth: np.ndarray | None  # [h, w] metres; 0 = no reading
    confidence: np.ndarray | None  # [h, w] 0, 1 or 2
    intrinsics: np.ndarray | None  # [3, 3] in the photo's pixels, centres at half-integers
    intrinsics_source: str = "given"
