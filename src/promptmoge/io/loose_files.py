"""A frame from separate photo, depth and confidence files."""

from pathlib import Path

import numpy as np

from promptmoge.geometry.camera import best_known
from promptmoge.geometry.orientation import Orientation
from promptmoge.io.maps import read_confidence, read_depth, read_depth_assuming
from promptmoge.io.photos import read_photo
from promptmoge.types import checks
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Frame


def _upright_intrinsics(intrinsics: np.ndarray, orientation: Orientation, size: tuple[int, ...]) -> np.ndarray:
    """After a quarter turn, the principal point shows whether they were given for the stored or the upright photo."""
    stored = orientation.size(size)
    off_upright = np.abs(intrinsics[:2, 2] - np.divide(size[::-1], 2)).sum()
    off_stored = np.abs(intrinsics[:2, 2] - np.divide(stored[::-1], 2)).sum()
    return intrinsics if off_upright < off_stored else orientation.intrinsics(intrinsics, stored)


def read_frame(
    image: Path,
    depth: Path | None,
    confidence: Path | None = None,
    intrinsics: np.ndarray | None = None,
    *,
    depth_unit: float | None = None,
    turn_depth: bool = True,
) -> Frame:
    """The frame, upright. The photo's EXIF rotation also turns the depth, unless its shape shows that it is upright."""
    photo, metres, levels = read_photo(image), None, None
    size = photo.image.shape[:2]
    assumptions: tuple[str, ...] = ()
    if depth is not None:
        if depth_unit is None:
            metres, assumed_unit = read_depth_assuming(depth)
            assumptions = (assumed_unit,)
        else:
            metres = read_depth(depth, depth_unit)
        levels = read_confidence(confidence, metres.shape) if confidence else None
        stored_shape_fits = checks.same_aspect(photo.orientation.size(metres.shape), size)
        if stored_shape_fits and (turn_depth or not checks.same_aspect(metres.shape, size)):
            metres = photo.orientation.map(metres)
            levels = None if levels is None else photo.orientation.map(levels)
        try:
            checks.check_aspect(metres.shape, size)
        except InputError as error:
            raise InputError(f"{depth}: {error}") from error
    elif confidence is not None:
        raise InputError(f"{confidence}: a confidence map needs its depth")
    given = None if intrinsics is None else _upright_intrinsics(intrinsics, photo.orientation, size)
    camera, source = best_known(given, photo.focal_35mm, size)
    return Frame(image.stem, photo.image, metres, levels, camera, source, assumptions=assumptions)
