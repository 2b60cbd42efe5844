"""A printed ChArUco board, whose distance follows from the photo alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from promptmoge.geometry.camera import rescale
from promptmoge.types.frame import Frame

SQUARES = (11, 8)  # across and down; at 22 mm they fit A4 and Letter
_MARKER_SHARE = 17 / 22  # of a square's side
_MIN_CORNERS = 20  # of 70; fewer lie in too small a patch to fix the board's tilt
_MAX_REPROJECTION = 0.001  # of the photo's longer side; more means blur or a bent print
_DOTS_PER_SQUARE = 264  # about 300 to the inch
_METRES_PER_INCH = 0.0254
_CAPTION_RISE, _CAPTION_SCALE = 45, 1.4  # centres the caption in the lower margin
_NO_DISTORTION = np.zeros(4)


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
        return self._pattern.generateImage([side * _DOTS_PER_SQUARE for side in SQUARES])

    def save(self, path: Path) -> None:
        """A PDF or PNG that has its true size when printed at 100 %."""
        margin = _DOTS_PER_SQUARE // 2
        page = np.pad(self.picture(), margin, constant_values=255)
        width_mm = 1000 * SQUARES[0] * self.square
        caption = f"Print at 100 %. The {SQUARES[0]} squares across must measure {width_mm:g} mm."
        corner = (margin, len(page) - _CAPTION_RISE)
        cv2.putText(page, caption, corner, cv2.FONT_HERSHEY_SIMPLEX, _CAPTION_SCALE, 0, 2, cv2.LINE_AA)
        dots_per_inch = _DOTS_PER_SQUARE / self.square * _METRES_PER_INCH
        # With no dates or title, one board is always the same file.
        undated = {"creationDate": None, "modDate": None, "title": None}
        Image.fromarray(page).save(path, dpi=(dots_per_inch, dots_per_inch), quality=98, **undated)

    def corners(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """[N, 3] metres on the board, and [N, 2] pixels with centres at half-integers."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        pixels, numbers, _, _ = cv2.aruco.CharucoDetector(self._pattern).detectBoard(grey)
        if numbers is None or len(numbers) < _MIN_CORNERS:
            return None
        on_board = np.asarray(self._pattern.getChessboardCorners())[numbers.ravel().astype(int)]
        return on_board, pixels.reshape(-1, 2) + 0.5

    def depth(self, frame: Frame, grid: tuple[int, ...]) -> np.ndarray | None:
        """The board's depth on a grid, 0 outside its inner corners; None if it is not clearly seen."""
        if (corners := self.corners(frame.image)) is None:
            return None
        on_board, pixels = corners

        # Planar perspective-n-point, then Levenberg-Marquardt on the better of its two solutions.
        problem = (on_board, pixels, frame.intrinsics, _NO_DISTORTION)
        solved, rotations, translations, errors = cv2.solvePnPGeneric(*problem, flags=cv2.SOLVEPNP_IPPE)
        if not solved or errors.flat[0] > _MAX_REPROJECTION * max(frame.image.shape):
            return None
        rotation, translation = cv2.solvePnPRefineLM(*problem, rotations[0], translations[0])

        normal = cv2.Rodrigues(rotation)[0][:, 2]
        rows, columns = np.indices(grid) + 0.5
        intrinsics = rescale(frame.intrinsics, frame.image.shape, grid)
        rays = np.dstack([columns, rows, np.ones(grid)]) @ np.linalg.inv(intrinsics).T  # [h, w, 3] at depth 1
        plane_depth = normal @ translation.ravel() / (rays @ normal)
        outline = cv2.convexHull((pixels * grid[1] / frame.image.shape[1]).astype(np.int32))
        inside = cv2.fillConvexPoly(np.zeros(grid, np.uint8), outline, 1)
        return np.where(inside, plane_depth, 0)
