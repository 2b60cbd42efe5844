"""Where a click's ray meets what is shown, and how far a distance between two such points can be trusted."""

import numpy as np
import torch

from promptmoge.models.small.sensor_error import shared_bound
from promptmoge.viewer.layers import Layer

_TOLERANCE = 0.002  # radians, about two pixels of the page
FINEST = 0.001  # metres, as the page shows them
_SCALE_ERROR = 0.009  # photos sharpen depth but keep the sensor's scale; sized on a printed board
_MAX_WARP, _WARP_REACH = 0.015, 0.5  # of the depth: the smooth part of an error, and how far it stays correlated
_SPLAT_RADIUS, _SURFACE_THICKNESS = 1.5, 10  # in the cloud's spacings


def _on_mesh(relative: np.ndarray, faces: np.ndarray, direction: np.ndarray) -> float | None:
    """Metres along the ray. `relative` is [V, 3], from the ray's origin."""
    across = np.linalg.svd(direction[None])[2][1:]  # [2, 3] square to the ray
    flat = relative @ across.T  # [V, 2] seen along the ray, which is then the origin
    for side in flat.T > 0:
        faces = faces[side[faces].any(1) & ~side[faces].all(1)]
    following, last = np.roll(flat[faces], -1, 1), np.roll(flat[faces], -2, 1)
    weights = following[..., 0] * last[..., 1] - following[..., 1] * last[..., 0]  # [F, 3] barycentric, not normalised
    along = (weights * (relative[faces] @ direction)).sum(1)
    # The page hides back faces, so that one can look into a room; clicks pass through them too.
    handedness = np.sign(np.linalg.det(np.vstack([across, direction])))
    front = (weights * handedness <= 0).all(1) & weights.any(1)
    hits = along[front] / weights[front].sum(1)
    return float(hits[hits > 0].min()) if (hits > 0).any() else None


def off_ray(relative: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N] metres along a ray and [N] aside from it, of [N, 3] points relative to its origin."""
    along = relative @ direction
    return along, np.sqrt(np.maximum(np.einsum("ij,ij->i", relative, relative) - along**2, 0))


def _on_cloud(relative: np.ndarray, spacing: float, direction: np.ndarray) -> float | None:
    """Of the points in the nearest surface under the cursor, the one closest to the ray."""
    along, aside = off_ray(relative, direction)
    near = np.flatnonzero((along > 0) & (aside < np.maximum(_SPLAT_RADIUS * spacing, _TOLERANCE * along)))
    if not len(near):
        return None
    front = near[along[near] < along[near].min() + _SURFACE_THICKNESS * spacing]
    return float(along[front[aside[front].argmin()]])


def pick(layer: Layer, origin: np.ndarray, direction: np.ndarray) -> np.ndarray | None:
    """The point of the nearest surface that lies exactly under the cursor."""
    direction, relative = direction / np.linalg.norm(direction), layer.points - origin
    if layer.faces is None:
        reach = _on_cloud(relative, layer.spacing, direction)
    else:
        reach = _on_mesh(relative, layer.faces, direction)
    return None if reach is None else origin + reach * direction


def distance_bound(layer: Layer, ends: np.ndarray) -> float | None:
    """The 90 % bound of the distance between [2, 3] picked points.

    An error in depth moves a point along its camera's ray, and only the part along the line counts. Two points of one
    frame also share some of their error, which stretches the distance instead of moving each end on its own. The
    closer they are, the more they share of the sensor's warp too.
    """
    if layer.bounds is None:
        return None
    nearest = [np.square(layer.points - end.astype(np.float32)).sum(1).argmin() for end in ends]
    cameras = layer.bounds.camera[nearest]
    poses = layer.bounds.poses[cameras]  # [2, 4, 4]
    rays = ends - poses[:, :3, 3]
    depths = (rays * poses[:, :3, 2]).sum(1)
    shares = layer.bounds.metres[nearest] / depths
    is_one_frame = cameras[0] == cameras[1]
    shared = np.minimum(shared_bound(torch.from_numpy(depths)).numpy(), shares) * is_one_frame
    own = np.sqrt(shares**2 - shared**2)
    span = ends[1] - ends[0]
    length = np.linalg.norm(span) + 1e-9
    levers = rays @ span / length  # metres along the line that each end moves, for a whole share of its depth
    correlation = is_one_frame * np.exp(-length / (_WARP_REACH * depths.mean()))
    covariance = correlation * np.prod(np.minimum(own, _MAX_WARP) * levers)
    stretch = length * max(shared.max(), _SCALE_ERROR)
    variance = np.square(own * levers).sum() - 2 * covariance + stretch**2
    return max(float(np.sqrt(variance)), FINEST)
