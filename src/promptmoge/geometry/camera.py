"""Pinhole cameras. Axes are x right, y down, z forward; pixel centres lie at half-integers."""

import math

import numpy as np

TYPICAL = "typical phone"
_TYPICAL_FOCAL = 0.77  # of the longer side; ARKit reports 0.70 to 0.83 on iPhones and iPads
_FILM_DIAGONAL = math.hypot(36, 24)


def pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def centred(focal: float, size: tuple[int, ...]) -> np.ndarray:
    return pinhole(focal, focal, size[1] / 2, size[0] / 2)


def typical_phone(size: tuple[int, ...]) -> np.ndarray:
    return centred(_TYPICAL_FOCAL * max(size), size)


def from_35mm(focal_mm: float, size: tuple[int, ...]) -> np.ndarray:
    """Intrinsics from a 35 mm-equivalent focal length, which is defined on the diagonal."""
    return centred(focal_mm * math.hypot(*size) / _FILM_DIAGONAL, size)


def rescale(intrinsics: np.ndarray, size: tuple[int, ...], new_size: tuple[int, ...]) -> np.ndarray:
    """The same camera on another (height, width) grid; (1, 1) gives normalised intrinsics."""
    return intrinsics * [[new_size[1] / size[1]], [new_size[0] / size[0]], [1]]


def subsampled_intrinsics(intrinsics: np.ndarray, stride: int) -> np.ndarray:
    """The camera of `subsample(picture, stride)`."""
    offset = stride // 2 + 0.5 - stride / 2
    return (intrinsics - [[0, 0, offset], [0, 0, offset], [0, 0, 0]]) / [[stride], [stride], [1]]


def subsample(picture: np.ndarray, stride: int) -> np.ndarray:
    """Every `stride`-th pixel. Averaging would invent depth between near and far."""
    return np.ascontiguousarray(picture[stride // 2 :: stride, stride // 2 :: stride])


def best_known(given: np.ndarray | None, focal_35mm: float | None, size: tuple[int, ...]) -> tuple[np.ndarray, str]:
    """Intrinsics, and where they come from."""
    if given is not None:
        return given, "given"
    return (from_35mm(focal_35mm, size), "EXIF") if focal_35mm else (typical_phone(size), TYPICAL)
