"""Oriented edges of a photo and of a depth map, on one coarse grid.

An edge is a complex number, stored as two channels. Its angle is twice the gradient's, so that it does not matter which
side is the darker or the nearer. Its size levels off, so that many faint edges outweigh a few strong ones.
"""

import cv2
import numpy as np

_SIDE = 96  # cells along the longer side, at most: a phone's outlines are right to about one
_PHOTO_PIXELS = 2  # along a cell when the photo's gradients are taken, so that thin parts keep theirs
# The steps at which an edge has half its size: in log depth, in grey levels, and in levels of chroma.
_HALF_DEPTH_STEP, _HALF_LUMA_STEP, _HALF_CHROMA_STEP = 0.03, 4.0, 1.5
_DEPTH_NOISE_MULTIPLE, _PHOTO_NOISE_MULTIPLE = 4.0, 2.0  # of the median gradient, which raises those in noise
_SLOPE_WINDOW, _TEXTURE_WINDOW = 5, 7  # cells


def grid_for(sensor_grid: tuple[int, ...]) -> tuple[int, int]:
    shrink = min(1, _SIDE / max(sensor_grid))
    return max(1, round(sensor_grid[0] * shrink)), max(1, round(sensor_grid[1] * shrink))


def _averaged(picture: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(picture, size[::-1], interpolation=cv2.INTER_AREA)


def _gradients(picture: np.ndarray) -> list[np.ndarray]:
    """Smoothed central differences, to the right and down."""
    orders = ((1, 0), (0, 1))
    return [cv2.Sobel(picture, cv2.CV_32F, *order, scale=0.25, borderType=cv2.BORDER_REPLICATE) for order in orders]


def _structure_tensor(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """[h, w, 3]: the squared gradient as a complex number, and its energy."""
    across_energy, down_energy = across * across, down * down
    return cv2.merge([across_energy - down_energy, 2 * across * down, across_energy + down_energy])


def _levelled(
    tensor: np.ndarray, half_step: float, noise_multiple: float, known: np.ndarray | None = None
) -> np.ndarray:
    energy = tensor[..., 2]
    noise = noise_multiple**2 * float(np.median(energy if known is None else energy[known]))
    return tensor[..., :2] / (energy[..., None] + max(half_step**2, noise))


def photo_edges(image: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """[h, w, 2]. Texture is mostly in the luma, so the chroma's edges are levelled apart and count as much."""
    size = (_PHOTO_PIXELS * grid[0], _PHOTO_PIXELS * grid[1])
    # Averaging 16 samples for each pixel is as good here as averaging all, and far quicker.
    sampled = cv2.resize(image, (2 * size[1], 2 * size[0]), interpolation=cv2.INTER_LINEAR)
    channels = cv2.split(cv2.cvtColor(_averaged(sampled, size), cv2.COLOR_RGB2YCrCb))
    luma, red, blue = (_averaged(_structure_tensor(*_gradients(channel)), grid) for channel in channels)
    edges = _levelled(luma, _HALF_LUMA_STEP, _PHOTO_NOISE_MULTIPLE)
    edges += _levelled((red + blue) / 2, _HALF_CHROMA_STEP, _PHOTO_NOISE_MULTIPLE)
    return edges - cv2.blur(edges, (_TEXTURE_WINDOW, _TEXTURE_WINDOW))  # stripes and shading are no outlines


def depth_edges(depth: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """[h, w, 2], from a sensor's depth. The rim of a hole is no edge."""
    cover = _averaged((depth > 0).astype(np.float32), grid)
    known = cv2.erode((cover > 0).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    if not known.any():
        return np.zeros((*grid, 2), np.float32)
    log_depth = np.log(np.maximum(_averaged(depth, grid), 1e-9) / np.maximum(cover, 1e-9))
    gradients = [known * gradient for gradient in _gradients(log_depth)]
    # The median gradient nearby is the surface's own slope.
    across, down = (known * (gradient - cv2.medianBlur(gradient, _SLOPE_WINDOW)) for gradient in gradients)
    return _levelled(_structure_tensor(across, down), _HALF_DEPTH_STEP, _DEPTH_NOISE_MULTIPLE, known)
