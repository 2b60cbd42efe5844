"""Sub-pixel tracks: patches of one photo, warped by its depth and found in others by Lucas-Kanade alignment."""

from typing import NamedTuple

import cv2
import numba
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.reconstruction.poses.features import lift, rays_through

_CELLS = 24  # along the longer side. One corner from each, since spread fixes a pose better than number
_RADIUS, _COARSE_RADIUS = 6, 4  # of a patch, in pixels of its pyramid level
_LEVELS = 3  # reaches about 12 pixels
_ITERATIONS = 8
_MIN_CORNERNESS = 2e-5  # OpenCV's smaller eigenvalue; about a grey level a pixel
_MAX_BEND = 0.01  # second difference of inverse depth across a patch; more is an outline or a crease
_MIN_CORRELATION = 0.8
_MAX_STRETCH = 1.8
_NOISE_FLOOR = 0.15  # pixels that no texture removes: rolling shutter, lens distortion and resampling


class Corners(NamedTuple):
    pixels: np.ndarray  # [N, 2] x and y
    depth: np.ndarray  # [N, 3] at the corner, and on its plane one pixel right and one pixel down
    weight: np.ndarray  # [N] of the depth


def find_corners(grey: np.ndarray, view: DepthMap) -> Corners:
    """The best Shi-Tomasi corner of each cell whose patch lies on one plane."""
    assert view.weight is not None
    cell = max(max(grey.shape) // _CELLS, _RADIUS + 2)
    down, across = ((side - 2 * (_RADIUS + 2)) // cell for side in grey.shape)
    if min(down, across) < 1:
        return Corners(np.empty((0, 2)), np.empty((0, 3)), np.empty(0))
    inverse = np.divide(1, view.depth, out=np.zeros_like(view.depth), where=view.depth > 0)  # linear on a plane
    bend = np.abs(inverse - cv2.blur(inverse, (2 * _RADIUS + 1,) * 2))
    flat = cv2.erode((bend < _MAX_BEND * inverse).astype(np.uint8), np.ones((_RADIUS + 1,) * 2, np.uint8))
    cornerness = cv2.cornerMinEigenVal(grey, _RADIUS + 1) * flat

    top, left = (grey.shape[0] - down * cell) // 2, (grey.shape[1] - across * cell) // 2
    cells = cornerness[top : top + down * cell, left : left + across * cell].reshape(down, cell, across, cell)
    best = cells.transpose(0, 2, 1, 3).reshape(down, across, -1).argmax(2)
    rows = (top + cell * np.arange(down)[:, None] + best // cell).ravel()
    columns = (left + cell * np.arange(across) + best % cell).ravel()
    strong = cornerness[rows, columns] > _MIN_CORNERNESS
    rows, columns = rows[strong], columns[strong]

    centre = inverse[rows, columns].astype(float)
    slope_x = (inverse[rows, columns + _RADIUS] - inverse[rows, columns - _RADIUS]) / (2 * _RADIUS)
    slope_y = (inverse[rows + _RADIUS, columns] - inverse[rows - _RADIUS, columns]) / (2 * _RADIUS)
    depth = 1 / np.column_stack([centre, centre + slope_x, centre + slope_y])
    return Corners(np.column_stack([columns, rows]) + 0.5, depth, view.weight[rows, columns])


def pyramid(grey: np.ndarray) -> list[np.ndarray]:
    levels = [grey]
    while len(levels) < _LEVELS:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sample(image: np.ndarray, x: float, y: float, warp: np.ndarray, patch: np.ndarray) -> bool:
    """Fills the square patch about index (x, y) under a [2, 2] warp, less its mean. False if it leaves the image."""
    radius = len(patch) // 2
    reach_x = radius * (abs(warp[0, 0]) + abs(warp[0, 1])) + 0.01
    reach_y = radius * (abs(warp[1, 0]) + abs(warp[1, 1])) + 0.01
    if not (reach_x <= x < image.shape[1] - 1 - reach_x and reach_y <= y < image.shape[0] - 1 - reach_y):
        return False
    total = 0.0
    for row in range(len(patch)):
        for column in range(len(patch)):
            u = x + warp[0, 0] * (column - radius) + warp[0, 1] * (row - radius)
            v = y + warp[1, 0] * (column - radius) + warp[1, 1] * (row - radius)
            left, top = np.uint32(u), np.uint32(v)  # unsigned, so that Numba tests for no negative index
            right, bottom = left + np.uint32(1), top + np.uint32(1)
            upper = image[top, left] * (right - u) + image[top, right] * (u - left)
            lower = image[bottom, left] * (right - u) + image[bottom, right] * (u - left)
            patch[row, column] = upper * (bottom - v) + lower * (v - top)
            total += patch[row, column]
    for row in range(len(patch)):
        for column in range(len(patch)):
            patch[row, column] -= total / patch.size
    return True


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _align(
    host: np.ndarray, target: np.ndarray, origins: np.ndarray, warps: np.ndarray, places: np.ndarray, radius: int
) -> np.ndarray:
    """Inverse-compositional alignment under any gain and bias. Moves `places`, which are [N, 2] indices.

    Returns [N, 4]: the correlation, and the xx, xy and yy of the inverse covariance in the host's pixels.
    """
    side = 2 * radius + 1
    framed, patch = np.empty((side + 2, side + 2)), np.empty((side, side))
    unwarped, results = np.eye(2), np.zeros((len(origins), 4))
    for n in range(len(origins)):
        if not _sample(host, origins[n, 0], origins[n, 1], unwarped, framed):
            continue
        x, y = places[n, 0], places[n, 1]
        for _ in range(_ITERATIONS):
            if not _sample(target, x, y, warps[n], patch):
                results[n, 0] = 0
                break
            # Sums of products of the template t, its gradients x and y, and the patch p.
            st = sx = sy = tt = tp = pp = xx = xy = yy = xt = yt = xp = yp = 0.0
            for row in range(side):
                for column in range(side):
                    t, p = framed[row + 1, column + 1], patch[row, column]
                    gx = 0.5 * (framed[row + 1, column + 2] - framed[row + 1, column])
                    gy = 0.5 * (framed[row + 2, column + 1] - framed[row, column + 1])
                    st, sx, sy = st + t, sx + gx, sy + gy
                    tt, tp, pp = tt + t * t, tp + t * p, pp + p * p
                    xx, xy, yy = xx + gx * gx, xy + gx * gy, yy + gy * gy
                    xt, yt, xp, yp = xt + gx * t, yt + gy * t, xp + gx * p, yp + gy * p
            count = side * side
            tt, xt, yt = tt - st * st / count + 1e-3, xt - sx * st / count, yt - sy * st / count
            xx, xy, yy = xx - sx * sx / count + 1e-3, xy - sx * sy / count, yy - sy * sy / count + 1e-3
            gain = np.sqrt(tt / (pp + 1e-3))
            correlation = tp * gain / tt
            error_x, error_y = gain * xp - xt, gain * yp - yt
            step_x = (yy * error_x - xy * error_y) / (xx * yy - xy * xy)
            step_y = (xx * error_y - xy * error_x) / (xx * yy - xy * xy)
            x -= warps[n, 0, 0] * step_x + warps[n, 0, 1] * step_y
            y -= warps[n, 1, 0] * step_x + warps[n, 1, 1] * step_y
            variance = 8 * (1.001 - correlation) * tt / count  # of the residual, whose pixels are alike in fours
            results[n, 0] = correlation
            results[n, 1], results[n, 2], results[n, 3] = xx / variance, xy / variance, yy / variance
            if step_x * step_x + step_y * step_y < 0.03**2:
                break
        if results[n, 0] > 0.5:  # else the next level starts from the prediction
            places[n, 0], places[n, 1] = x, y
    return results


def track(
    corners: Corners, photos: tuple[list[np.ndarray], list[np.ndarray]], cameras: np.ndarray, motion: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finds a host's corners in a target, given both pyramids, both [2, 3, 3] intrinsics and about the motion.

    Returns [N, 2] rays in the target, and [N, 2, 2] matrices that whiten their errors; zero for those not found.
    """
    triangles = corners.pixels[:, None] + [[0, 0], [1, 0], [0, 1]]
    moved = transform(motion, lift(rays_through(triangles, cameras[0]), corners.depth)) @ cameras[1].T
    projected = moved[..., :2] / np.maximum(moved[..., 2:], 1e-9)  # [N, 3, 2]
    warps = (projected[:, 1:] - projected[:, :1]).mT
    stretch = np.linalg.norm(warps, axis=1)
    plausible = (np.linalg.det(warps) > _MAX_STRETCH**-2) & (stretch < _MAX_STRETCH).all(1)
    tried = np.flatnonzero(plausible & (moved[:, 0, 2] > 0))
    origins, places, warps = corners.pixels[tried] - 0.5, projected[tried, 0] - 0.5, warps[tried].copy()

    for level in reversed(range(_LEVELS)):
        places /= 2**level
        radius = _COARSE_RADIUS if level else _RADIUS
        results = _align(photos[0][level], photos[1][level], origins / 2**level, warps, places, radius)
        places *= 2**level

    good = results[:, 0] > _MIN_CORRELATION
    covariance = warps[good] @ np.linalg.inv(results[good][:, [[1, 2], [2, 3]]]) @ warps[good].mT
    covariance += _NOISE_FLOOR**2 * np.eye(2)
    rays, whitening = np.zeros((len(triangles), 2)), np.zeros((len(triangles), 2, 2))
    rays[tried[good]] = rays_through(places[good] + 0.5, cameras[1])
    whitening[tried[good]] = np.linalg.inv(np.linalg.cholesky(covariance)) * cameras[1].diagonal()[:2]
    return rays, whitening
