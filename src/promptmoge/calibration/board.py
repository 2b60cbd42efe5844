"""A printed ChArUco board, whose distance follows from the photo alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from promptmoge.geometry.camera import rescale
from promptmoge.io.atomic import staged
from promptmoge.types.frame import Frame

SQUARES = (11, 8)  # across and down; at 22 mm they fit A4 and Letter
_MARKER_SHARE = 17 / 22
_FEWEST_CORNERS = 20
_WORST_REPROJECTION = 0.001  # of the photo's longer side
_PIXELS_PER_SQUARE = 264


@dataclass(frozen=True)
class Board:
    square: float = 0.022  # metres

    @cached_property
    def _pattern(self) -> cv2.aruco.CharucoBoard:
        markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_6X6_250)
        pattern = cv2.aruco.CharucoBoard(SQUARES, self.square, self.square * _MARKER_SHARE, markers)
        pattern.setLegacyPattern(True)  # the layout that common board generators print
        return pattern

    def picture(self) -> np.ndarray:
        """The squares and nothing around them."""
        return self._pattern.generateImage([side * _PIXELS_PER_SQUARE for side in SQUARES])

    def save(self, path: Path) -> None:
        """A PDF or PNG that has its true size when printed at 100 %."""
        page = np.pad(self.picture(), _PIXELS_PER_SQUARE // 2, constant_values=255)
        caption = (
            f"Print at 100 %. The {SQUARES[0]} squares across must measure {1000 * SQUARES[0] * self.square:g} mm."
        )
        cv2.putText(
            page, caption, (_PIXELS_PER_SQUARE // 2, len(page) - 45), cv2.FONT_HERSHEY_SIMPLEX, 1.4, 0, 2, cv2.LINE_AA
        )
        dots_per_inch = _PIXELS_PER_SQUARE / self.square * 0.0254
        with staged(path.parent) as scratch:
            Image.fromarray(page).save(scratch / path.name, dpi=(dots_per_inch,) * 2, quality=98)

    def corners(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """[N, 3] metres on the board, and [N, 2] pixels with centres at half-integers."""
        found, numbers, _, _ = cv2.aruco.CharucoDetector(self._pattern).detectBoard(
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        )
        if numbers is None or len(numbers) < _FEWEST_CORNERS:
            return None
        return np.asarray(self._pattern.getChessboardCorners())[numbers.ravel().astype(int)], found.reshape(-1, 2) + 0.5

    def depth(self, frame: Frame, grid: tuple[int, ...]) -> np.ndarray | None:
        """The board's depth on a grid, 0 outside its inner corners; None if it is not clearly seen."""
        if (corners := self.corners(frame.image)) is None:
            return None
        solved, rotations, shifts, errors = cv2.solvePnPGeneric(
            *corners, frame.intrinsics, np.zeros(4), flags=cv2.SOLVEPNP_IPPE
        )
        if not solved or errors.flat[0] > _WORST_REPROJECTION * max(frame.image.shape):
            return None
        rotation, shift = cv2.solvePnPRefineLM(*corners, frame.intrinsics, np.zeros(4), rotations[0], shifts[0])
        normal, camera = cv2.Rodrigues(rotation)[0][:, 2], rescale(frame.intrinsics, frame.image.shape, grid)
        rays = np.stack([*np.indices(grid)[::-1] + 0.5, np.ones(grid)], -1) @ np.linalg.inv(camera).T
        outline = cv2.convexHull((corners[1] * grid[1] / frame.image.shape[1]).astype(np.int32))
        inside = cv2.fillConvexPoly(np.zeros(grid, np.uint8), outline, 1)
        return np.where(inside, normal @ shift.ravel() / (rays @ normal), 0)
