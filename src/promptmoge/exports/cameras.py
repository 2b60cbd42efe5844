"""One centred pinhole for all photos of a size.

Inria's trainer ignores the principal point, and others read only one camera. So each photo is shifted and scaled by
a few pixels, into the field of view that all of them cover.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.camera import centred, pinhole


class Pinhole(NamedTuple):
    intrinsics: np.ndarray  # [3, 3]
    size: tuple[int, ...]  # height and width

    def resampled(self, picture: np.ndarray, intrinsics: np.ndarray, interpolation: int) -> np.ndarray:
        """A picture that was taken from the same place with other `intrinsics`, as this camera sees it."""
        half_pixel = pinhole(1, 1, 0.5, 0.5)  # OpenCV has pixel centres at whole numbers
        to_source = np.linalg.inv(half_pixel) @ intrinsics @ np.linalg.inv(self.intrinsics) @ half_pixel
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(picture, to_source[:2], self.size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def shared_pinholes(cameras: Iterable[Pinhole]) -> dict[tuple[int, ...], Pinhole]:
    """By the photos' size."""
    by_size = defaultdict(list)
    for camera in cameras:
        by_size[camera.size].append(camera.intrinsics)
    shared = {}
    for size, matrices in by_size.items():
        focals, centres = np.array(matrices)[:, (0, 1), (0, 1)], np.array(matrices)[:, :2, 2]  # [N, 2] each
        half_tangents = (np.minimum(centres, size[::-1] - centres) / focals).min(0)
        width, height = np.minimum(np.rint(2 * focals.max() * half_tangents), size[::-1]).astype(int).tolist()
        shared[size] = Pinhole(centred(focals.max(), (height, width)), (height, width))
    return shared
