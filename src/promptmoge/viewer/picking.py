"""Where a click's ray meets what is shown."""

import numpy as np

from promptmoge.viewer.content import Layer

_TOLERANCE = 0.002  # radians, about two pixels of the page


def _on_mesh(relative: np.ndarray, faces: np.ndarray, direction: np.ndarray) -> float | None:
    across = np.linalg.svd(direction[None])[2][1:]
    flat = relative @ across.T  # seen along the ray, which is then the origin
    for side in flat.T > 0:
        faces = faces[side[faces].any(1) & ~side[faces].all(1)]
    following, last = np.roll(flat[faces], -1, 1), np.roll(flat[faces], -2, 1)
    weights = following[..., 0] * last[..., 1] - following[..., 1] * last[..., 0]
    along = (weights * (relative[faces] @ direction)).sum(1)
    # The page hides back faces, so that one can look into a room; clicks pass through them too.
    front = (weights * np.sign(np.linalg.det(np.vstack([across, direction]))) <= 0).all(1) & weights.any(1)
    hits = along[front] / weights[front].sum(1)
    return float(hits[hits > 0].min()) if (hits > 0).any() else None


def _on_cloud(relative: np.ndarray, spacing: float, direction: np.ndarray) -> float | None:
    along = relative @ direction
    aside = np.sqrt(np.maximum(np.einsum("ij,ij->i", relative, relative) - along**2, 0))
    near = np.flatnonzero((along > 0) & (aside < np.maximum(1.5 * spacing, _TOLERANCE * along)))
    if not len(near):
        return None
    front = near[along[near] < along[near].min() + 10 * spacing]
    return float(along[front[aside[front].argmin()]])


def pick(layer: Layer, origin: np.ndarray, direction: np.ndarray) -> np.ndarray | None:
    """The point of the nearest surface that lies exactly under the cursor."""
    direction, relative = direction / np.linalg.norm(direction), layer.points - origin
    reach = (
        _on_mesh(relative, layer.faces, direction)
        if len(layer.faces)
        else _on_cloud(relative, layer.spacing, direction)
    )
    return None if reach is None else origin + reach * direction


def distance_bound(layer: Layer, ends: np.ndarray) -> float | None:
    """The ± of the distance between two picked points, taking their errors as independent.

    An error in depth moves a point along its ray from the origin, and only the part along the line counts.
    """
    if layer.uncertainty is None:
        return None
    bounds = [layer.uncertainty[np.square(layer.points - end).sum(1).argmin()] for end in ends]
    span = ends[1] - ends[0]
    return float(np.linalg.norm(bounds * (ends @ span) / ends[:, 2]) / (np.linalg.norm(span) + 1e-9))
