"""What a photo, a sensor map and a camera must be. Each check returns its input in the one form used inside."""

from itertools import permutations
from os import PathLike
from typing import Any

import numpy as np

from promptmoge.geometry.camera import pinhole
from promptmoge.types.exceptions import InputError, UnitError

MAX_PIXELS = 110_000_000  # above the largest phone photos, of 108 megapixels
LIDAR_APPS = "Stray Scanner, Record3D, Polycam (raw data) and 3D Scanner App record real LiDAR"
READING_METRES = (1e-3, 1e3)  # anything else is an app's code for "nothing here"
_MEDIAN_METRES = (0.03, 150.0)  # millimetres read as metres land above this range, and the reverse below it
_MIN_READINGS = 32
_ASPECT_TOLERANCE = 0.02

_MIN_FOCAL = 0.1  # of the longer side, which is a view 157° wide
_MAX_NORMALISED_FOCAL = 20  # in widths of the photo, a view of 3°; no focal length in pixels is this short
_SQUARE_PIXELS = 0.03  # how far fx and fy of a real camera differ, as a share
# How far an uncropped camera's principal point lies from the centre, as a share of the side. Single axes go further
# (Middlebury: 0.10), but not both at once.
_CENTRED = 0.075
_SAME_FACTOR = 0.1  # how far the factors of the two axes differ when intrinsics are for a resized photo

_ROUNDING = 1e-4
_MAX_SHEAR = 0.1  # how far a pose's three scales may differ, as a share, and still be rounding or a loose alignment


def as_array(value: Any, what: str = "input") -> np.ndarray:
    if isinstance(value, str | bytes | PathLike):
        raise InputError(
            f"the {what} must be an array, not a path or text. Load the file first, as with "
            "numpy.asarray(PIL.Image.open(path)), or open a whole scan with open_capture"
        )
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError:
        raise InputError(f"the {what} must be an array, but its rows differ in length") from None


def check_size(height: int, width: int, what: str) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(
            f"the {what} is {width}×{height}; it must have from 1 pixel to {MAX_PIXELS // 10**6} megapixels"
        )


def check_image(image: Any) -> np.ndarray:
    image = as_array(image, "image (H×W×3 uint8 RGB)")
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
        raise InputError(f"the image must be H×W×3 uint8 RGB, not {image.dtype} of shape {image.shape}")
    check_size(image.shape[0], image.shape[1], "photo")
    return np.require(image, requirements=["C", "W"])


def same_aspect(grid: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Within 2 %, or within the one cell that rounding a coarse grid's side can cost."""
    rows, columns = grid[:2]
    mismatch = abs(columns * size[0] / (rows * size[1]) - 1)
    return mismatch <= max(_ASPECT_TOLERANCE, 1 / min(rows, columns)) + 1e-9


def check_aspect(grid: tuple[int, ...], size: tuple[int, ...]) -> None:
    if not same_aspect(grid, size):
        cause = "is turned sideways" if same_aspect(grid[::-1], size) else "has another aspect ratio"
        raise InputError(
            f"the depth ({grid[1]}×{grid[0]}) {cause} compared with the photo ({size[1]}×{size[0]}); "
            "both must show the same view"
        )


def check_depth(depth: Any) -> np.ndarray:
    """[h, w] float32 metres, with 0 wherever there is no reading."""
    depth = as_array(depth, "depth (h×w metres)")
    if depth.ndim != 2 or depth.dtype.kind not in "fiu":
        raise InputError(f"the depth must be an h×w array of numbers, not {depth.dtype} of shape {depth.shape}")
    if depth.dtype.itemsize == 1:
        raise InputError(f"the depth is an 8-bit picture, not a measurement; {LIDAR_APPS}")
    check_size(depth.shape[0], depth.shape[1], "depth")
    readings = depth[np.isfinite(depth) & (depth > 0)]
    if len(readings):
        _check_unit(readings)
    usable = (depth >= READING_METRES[0]) & (depth <= READING_METRES[1])
    count = np.count_nonzero(usable)
    if count < min(_MIN_READINGS, depth.size / 2):
        raise InputError(f"the depth has {f'only {count}' if count else 'no'} usable readings")
    return np.where(usable, depth, 0).astype(np.float32, order="C")


def _check_unit(readings: np.ndarray) -> None:
    median = float(np.median(readings))
    if median > _MEDIAN_METRES[1]:
        hint = f"; divide millimetres by 1000 (giving {median / 1000:.3g} m), centimetres by 100 ({median / 100:.3g} m)"
        raise UnitError(f"implausible units: the median depth would be {median:.4g} metres{hint}", median)
    if median < _MEDIAN_METRES[0]:
        raise UnitError(f"implausible units: the median depth would be {median:.4g} metres", median)
    if readings.max() == 1 and readings.min() < 0.01:
        raise InputError(f"implausible units: the depth runs from 0 to exactly 1, so it is relative; {LIDAR_APPS}")


def check_confidence(confidence: Any, grid: tuple[int, ...]) -> np.ndarray:
    """[h, w] uint8 levels 0, 1 and 2, from those, from 0/127/255, or from a mask. None means all 2."""
    if confidence is None:
        return np.full(grid, 2, np.uint8)
    confidence = as_array(confidence, "confidence (h×w levels 0, 1 and 2)")
    if confidence.shape != grid:
        raise InputError(f"the confidence has shape {confidence.shape}, but the depth has {grid}")
    if confidence.dtype == bool:
        return np.ascontiguousarray(confidence) * np.uint8(2)
    if np.isin(confidence, (0, 1, 2)).all():
        return confidence.astype(np.uint8, order="C")
    if np.isin(confidence, (0, 127, 128, 255)).all():
        return (confidence // 127).astype(np.uint8, order="C")
    raise InputError("the confidence must hold only 0, 1 and 2, or only 0, 127 and 255")


def is_usual_camera(fx: float, fy: float, cx: float, cy: float, size: tuple[int, ...]) -> bool:
    """Square pixels, and the principal point near the centre."""
    centred = abs(cx / size[1] - 0.5) <= _CENTRED and abs(cy / size[0] - 0.5) <= _CENTRED
    return centred and abs(fx - fy) <= _SQUARE_PIXELS * fx


def _mistake_in(fx: float, fy: float, cx: float, cy: float, size: tuple[int, ...]) -> str | None:
    """A crop may put the principal point anywhere and a resize may stretch the pixels, so an unusual camera is
    refused only where a known slip explains it."""
    height, width = size[:2]
    if 0 < max(fx, fy) < _MAX_NORMALISED_FOCAL and 0 < cx < 1 and 0 < cy < 1:
        return f"they are normalised, as `infer` returns them, so multiply fx and cx by {width}, fy and cy by {height}"
    for order in permutations((fx, fy, cx, cy)) if abs(fx - fy) > _SQUARE_PIXELS * fx else ():
        if is_usual_camera(order[0], order[1], order[2], order[3], size):
            return "they are in another order, and as fx,fy,cx,cy would be " + ",".join(f"{v:g}" for v in order)
    # A centred camera has these at 1; one for a photo k times the size has both at k.
    factor_x, factor_y = 2 * cx / width, 2 * cy / height
    both_off_centre = min(abs(factor_x - 1), abs(factor_y - 1)) > 2 * _CENTRED
    resized = both_off_centre and abs(factor_x - factor_y) < _SAME_FACTOR * factor_x
    far_smaller = 0 <= factor_x < 0.52 and 0 <= factor_y < 0.52 and fx < 0.5 * max(height, width)
    far_larger = min(factor_x, factor_y) > 1.98
    turned = both_off_centre and is_usual_camera(fx, fx, cy, cx, size)
    if resized or far_smaller or far_larger or turned:
        return f"their principal point is the centre of a photo of about {2 * cx:.0f}×{2 * cy:.0f}"
    return "their focal length is too short" if min(fx, fy) < _MIN_FOCAL * max(height, width) else None


def check_intrinsics(intrinsics: Any, size: tuple[int, ...]) -> np.ndarray:
    """3×3 float64, from that or from (fx, fy, cx, cy), in the pixels of a photo of this (height, width)."""
    values = as_array(intrinsics, "intrinsics (fx, fy, cx, cy)")
    matrix = values.astype(float) if values.dtype.kind in "fiu" else np.empty(0)
    if matrix.shape == (4,):
        matrix = pinhole(*matrix)
    finite = matrix.shape == (3, 3) and np.isfinite(matrix).all()
    if not finite or not np.allclose(matrix.flat[[1, 3, 6, 7, 8]], [0, 0, 0, 0, 1], atol=1e-5):
        raise InputError(
            "the intrinsics must be finite numbers: (fx, fy, cx, cy), or [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
        )
    (fx, _, cx), (_, fy, cy) = matrix[:2]
    if mistake := _mistake_in(fx, fy, cx, cy, size):
        raise InputError(
            f"the intrinsics (fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}) do not suit a {size[1]}×{size[0]} photo: "
            f"{mistake}; give them in its pixels"
        )
    return matrix


def _is_affine(matrix: np.ndarray) -> bool:
    return bool(np.abs(matrix[3] - (0, 0, 0, 1)).max() <= _ROUNDING)


def as_pose(values: np.ndarray) -> np.ndarray | None:
    """A rigid 4×4 float64 matrix from 12 or 16 numbers, or None if they are no pose, as where tracking was lost.

    The rotation becomes the nearest proper one (polar decomposition): a similarity's scale goes, and left-handed camera
    axes have y reversed. The position stays in its own unit. Reconstruction checks both against the depth.
    """
    if values.size not in (12, 16) or not np.isfinite(values).all():
        return None
    matrix = np.eye(4)
    matrix[: values.size // 4] = values.reshape(-1, 4)
    if not _is_affine(matrix):
        matrix = matrix.T.copy()  # it may have been stored column by column
    left, scales, right = np.linalg.svd(matrix[:3, :3])
    if not _is_affine(matrix) or scales[2] <= (1 - _MAX_SHEAR) * scales[0]:
        return None
    matrix[:3, :3] = left @ right
    matrix[:3, 1] *= np.sign(np.linalg.det(matrix[:3, :3]))
    return matrix


def check_pose(pose: Any) -> np.ndarray:
    values = as_array(pose, "pose (4×4, camera to world)")
    matrix = as_pose(values) if values.dtype.kind in "fiu" else None
    if matrix is None:
        raise InputError("the pose is not a rotation and a translation")
    return matrix
