"""The eight ways to store a picture, applied alike to maps and to their camera."""

from typing import NamedTuple

import numpy as np

from promptmoge.geometry.camera import pinhole

_MIN_SKY_TILT = 0.2  # sine of 12°; nearer to straight up or down, no side of the picture is the top


class Orientation(NamedTuple):
    """What turns a stored picture upright: an optional transpose, then optional flips."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    @staticmethod
    def from_exif(tag: int) -> "Orientation":
        return Orientation(tag in (5, 6, 7, 8), tag in (3, 4, 7, 8), tag in (2, 3, 6, 7))

    @staticmethod
    def from_sky(sky: np.ndarray) -> "Orientation":
        """The quarter turn that puts `sky`, a unit vector in the camera's axes, at the top."""
        x, y = sky[:2]
        if max(abs(x), abs(y)) < _MIN_SKY_TILT:
            return Orientation()
        towards_top_by_tag = {1: -y, 6: -x, 8: x, 3: y}
        return Orientation.from_exif(max(towards_top_by_tag, key=towards_top_by_tag.__getitem__))

    def inverse(self) -> "Orientation":
        return Orientation(True, self.flip_columns, self.flip_rows) if self.transpose else self

    def size(self, size: tuple[int, ...]) -> tuple[int, int]:
        return (size[1], size[0]) if self.transpose else (size[0], size[1])

    def map(self, array: np.ndarray) -> np.ndarray:
        """Turns [H, W, ...]."""
        array = array.swapaxes(0, 1) if self.transpose else array
        array = array[::-1] if self.flip_rows else array
        array = array[:, ::-1] if self.flip_columns else array
        return np.ascontiguousarray(array)

    def intrinsics(self, intrinsics: np.ndarray, stored_size: tuple[int, ...]) -> np.ndarray:
        (fx, _, cx), (_, fy, cy) = intrinsics[:2]
        if self.transpose:
            fx, fy, cx, cy = fy, fx, cy, cx
        height, width = self.size(stored_size)
        return pinhole(fx, fy, width - cx if self.flip_columns else cx, height - cy if self.flip_rows else cy)

    def pose(self, pose: np.ndarray) -> np.ndarray:
        """The turned camera's pose."""
        signs = (-1 if self.flip_columns else 1, -1 if self.flip_rows else 1, 1, 1)
        return pose[:, [1, 0, 2, 3] if self.transpose else [0, 1, 2, 3]] * signs
