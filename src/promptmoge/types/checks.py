"""What a photo, a sensor map and a camera must be. Each check returns its input in the one form used inside."""

from typing import Any

import numpy as np

from promptmoge.types.exceptions import InputError

MAX_PIXELS = 110_000_000
LIDAR_APPS = "Stray Scanner, Record3D, Polycam (raw data) and 3D Scanner App record real LiDAR"
_ASPECT_TOLERANCE = 0.02
_MEDIAN_METRES = (0.03, 150.0)  # millimetres read as metres land above this range, and the reverse below it
READING_METRES = (1e-3, 1e3)  # anything else is an app's code for "nothing here"
_FEWEST_READINGS = 32


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def check_size(height: int, width: int, what: str) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(
            f"the {what} is {width}×{height}; it must have from 1 pixel to {MAX_PIXELS // 10**6} megapixels"
        )


def check_image(image: Any) -> np.ndarray:
    image = as_array(image)
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
        raise InputError(f"the image must be H×W×3 uint8 RGB, not {image.dtype} of shape {image.shape}")
    check_size(image.shape[0], image.shape[1], "photo")
    return np.require(image, requirements=["C", "W"])


def same_aspect(grid: tuple[int, ...], size: tuple[int, ...]) -> bool:
    return abs(grid[1] * size[0] / (grid[0] * size[1]) - 1) <= _ASPECT_TOLERANCE + 1e-9


def check_aspect(grid: tuple[int, ...], size: tuple[int, ...]) -> None:
    if not same_aspect(grid, size):
        cause = "is turned sideways" if same_aspect(grid[::-1], size) else "has another aspect ratio"
        raise InputError(
            f"the depth ({grid[1]}×{grid[0]}) {cause} compared with the photo ({size[1]}×{size[0]}); "
            "both must show the same view"
        )


def check_depth(depth: Any) -> np.ndarray:
    """[h, w] float32 metres, with 0 wherever there is no reading."""
    depth = as_array(depth)
    if depth.ndim != 2 or depth.dtype.kind not in "fiu":
        raise InputError(f"the depth must be an h×w array of numbers, not {depth.dtype} of shape {depth.shape}")
    if depth.dtype.itemsize == 1:
        raise InputError(f"the depth is an 8-bit picture, not a measurement; {LIDAR_APPS}")
    check_size(depth.shape[0], depth.shape[1], "depth")
    readings = depth[np.isfinite(depth) & (depth > 0)]
    if len(readings) and not _MEDIAN_METRES[0] <= (median := np.median(readings)) <= _MEDIAN_METRES[1]:
        hint = "; divide millimetres by 1000" if median > 1 else ""
        raise InputError(f"implausible units: the median depth would be {median:.4g} metres{hint}")
    if len(readings) and readings.max() == 1 and readings.min() < 0.01:
        raise InputError(f"implausible units: the depth runs from 0 to exactly 1, so it is relative; {LIDAR_APPS}")
    usable = (depth >= READING_METRES[0]) & (depth <= READING_METRES[1])
    if (count := np.count_nonzero(usable)) < min(_FEWEST_READINGS, depth.size / 2):
        raise InputError(f"the depth has {f'only {count}' if count else 'no'} usable readings")
    return np.where(usable, depth, 0).astype(np.float32, order="C")


def check_confidence(confidence: Any, grid: tuple[int, ...]) -> np.ndarray:
    """[h, w] uint8 levels 0, 1 and 2, from those, from 0/127/255, or from a mask. None means all 2."""
    if confidence is None:
        return np.full(grid, 2, np.uint8)
    confidence = as_array(confidence)
    if confidence.shape != grid:
        raise InputError(f"the confidence has shape {confidence.shape}, but the depth has {grid}")
    if confidence.dtype == bool:
        return np.ascontiguousarray(confidence) * np.uint8(2)
    if np.isin(confidence, (0, 1, 2)).all():
        return confidence.astype(np.uint8, order="C")
    if np.isin(confidence, (0, 127, 128, 255)).all():
        return (confidence // 127).astype(np.uint8, order="C")
    raise InputError("the confidence must hold only 0, 1 and 2, or only 0, 127 and 255")


def check_intrinsics(intrinsics: Any, size: tuple[int, ...]) -> np.ndarray:
    """3×3 float64, in the pixels of a photo of this (height, width)."""
    matrix = as_array(intrinsics).astype(float)
    if (
        matrix.shape != (3, 3)
        or not np.isfinite(matrix).all()
        or not np.allclose(matrix.flat[[1, 3, 6, 7, 8]], [0, 0, 0, 0, 1], atol=1e-5)
    ):
        raise InputError("the intrinsics must be finite numbers laid out as [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    (fx, _, cx), (_, fy, cy) = matrix[:2]
    # A crop may put the principal point anywhere, but one this near the corner was meant for a smaller grid.
    for_smaller_grid = 0 <= cx < 0.26 * size[1] and 0 <= cy < 0.26 * size[0] and fx < 0.5 * max(size)
    for_larger_grid = cx > 0.99 * size[1] and cy > 0.99 * size[0]
    if min(fx, fy) < 0.1 * max(size) or for_smaller_grid or for_larger_grid:
        raise InputError(
            f"the intrinsics (fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}) do not suit a {size[1]}×{size[0]} photo; "
            "give them in its pixels"
        )
    return matrix


def check_pose(pose: Any) -> np.ndarray:
    """A rigid 4×4 float64 matrix. A small scale, which some alignments leave in, is taken out."""
    matrix = np.array(pose, float).reshape(4, 4)
    if np.isfinite(matrix).all() and np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-4):
        left, scales, right = np.linalg.svd(matrix[:3, :3])
        matrix[:3, :3] = left @ right
        if np.abs(scales - 1).max() < 0.1 and np.linalg.det(matrix) > 0:
            return matrix
    raise InputError("the pose is not a rotation and a translation")
