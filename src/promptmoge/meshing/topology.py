"""How a mesh's faces hang together, and repairs that follow from it."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

_BORDER_ROUNDS = 6


def compact(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Without the vertices that no face uses: the vertices, the faces, and the old index of each vertex."""
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    return vertices[used], (np.cumsum(used, dtype=np.int32) - 1)[faces], np.flatnonzero(used)


def half_edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the end [3 F] of each face's edges, in order."""
    return faces.ravel(), faces[:, [1, 2, 0]].ravel()


def _edge_keys(faces: np.ndarray) -> np.ndarray:
    starts, ends = half_edges(faces)
    return np.minimum(starts, ends).astype(np.int64) << 32 | np.maximum(starts, ends)


def face_neighbours(faces: np.ndarray) -> np.ndarray:
    """[F, 3] the face across each edge, or -1 at a border."""
    keys = _edge_keys(faces)
    order = np.argsort(keys)
    paired = np.flatnonzero(np.diff(keys[order]) == 0)
    neighbours = np.full(len(keys), -1, np.int32)
    neighbours[order[paired]] = order[paired + 1] // 3
    neighbours[order[paired + 1]] = order[paired] // 3
    return neighbours.reshape(-1, 3)


def components(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """[count] the connected component of each node of a graph with these edges."""
    graph = sparse.coo_array((np.ones(len(starts), bool), (starts, ends)), (count, count))
    return connected_components(graph, directed=False)[1]


def neighbour_mean(faces: np.ndarray, count: int) -> sparse.csr_array:
    """[V, V]: multiplying by it averages each vertex's neighbours."""
    one_way = sparse.csr_array((np.ones(faces.size, bool), half_edges(faces)), (count, count))
    links = (one_way + one_way.T).astype(np.float32)
    return sparse.diags_array(1 / np.maximum(links.sum(1), 1)) @ links


def bounds_by_group(groups: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest [G, D] of the [N, D] points in each group."""
    low = np.full((points.shape[1], groups.max() + 1), np.inf)
    high = -low
    for axis, values in enumerate(points.T.astype(np.float64, order="C")):
        np.minimum.at(low[axis], groups, values)
        np.maximum.at(high[axis], groups, values)
    return low.T, high.T


def split_corners(corners: np.ndarray, middles: np.ndarray) -> np.ndarray:
    """[4 F, 3, ...]: each face's four quarters in a row, from [F, 3, ...] values at its corners and edges' middles."""
    quarters = np.concatenate([corners, middles], 1)[:, [0, 3, 5, 1, 4, 3, 2, 5, 4, 3, 4, 5]]
    return quarters.reshape(-1, *corners.shape[1:])


def subdivide(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits each face into four. The old vertices come first."""
    keys, edge = np.unique(_edge_keys(faces), return_inverse=True)
    middles = (vertices[keys >> 32] + vertices[keys & 0xFFFFFFFF]) / 2
    return np.vstack([vertices, middles]), split_corners(
        faces, (len(vertices) + edge).astype(faces.dtype).reshape(-1, 3)
    )


def without_islands(vertices: np.ndarray, faces: np.ndarray, min_extent: np.ndarray) -> np.ndarray:
    """The faces of the connected pieces whose bounding box has a diagonal of at least the harmonic mean of their
    vertices' `min_extent` [V]."""
    piece = components(*half_edges(faces), len(vertices))
    low, high = bounds_by_group(piece, vertices)
    large = np.linalg.norm(high - low, axis=1) >= np.bincount(piece) / np.bincount(piece, 1 / min_extent)
    return faces[large[piece[faces[:, 0]]]]


def without_fringes(faces: np.ndarray, weak: np.ndarray) -> np.ndarray:
    """The faces, less each patch of `weak` [F] ones that reaches an open border. So this opens no new hole."""
    neighbours = face_neighbours(faces)
    face, edge = np.nonzero(weak[:, None] & weak[neighbours] & (neighbours >= 0))
    patch = components(face, neighbours[face, edge], len(faces))
    at_border = weak & (neighbours < 0).any(1)
    return faces[~np.isin(patch, patch[at_border])]


def smooth_borders(vertices: np.ndarray, faces: np.ndarray, max_step: float) -> np.ndarray:
    """The vertices, with the frills of open borders evened out by Laplacian smoothing along them."""
    on_border = face_neighbours(faces).ravel() < 0
    starts, ends = (corner[on_border] for corner in half_edges(faces))
    border, index = np.unique(np.r_[starts, ends], return_inverse=True)
    links = sparse.csr_array((np.ones(len(index)), (index, np.roll(index, len(starts)))), (len(border),) * 2)
    points, vertices = vertices[border], vertices.copy()
    for _ in range(_BORDER_ROUNDS):
        points = (points + links @ points / links.sum(1)[:, None]) / 2
    steps = points - vertices[border]
    vertices[border] += steps * max_step / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), max_step)
    return vertices


def close_holes(
    vertices: np.ndarray, faces: np.ndarray, max_extent: float, is_free: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spans each small hole with a fan of faces, unless it is a real opening, whose middle `is_free` space.

    Returns the vertices, the faces, and for each vertex an old one at or near it.
    """
    on_border = face_neighbours(faces).ravel() < 0
    if not on_border.any():
        return vertices, faces, np.arange(len(vertices))
    starts, ends = (corner[on_border] for corner in half_edges(faces))
    _, first_edge, hole = np.unique(components(starts, ends, len(vertices))[starts], True, True)
    low, high = bounds_by_group(hole, vertices[starts])
    middles = np.column_stack([np.bincount(hole, values) for values in vertices[starts].T]) / np.bincount(hole)[:, None]
    closed = (np.linalg.norm(high - low, axis=1) <= max_extent) & ~is_free(middles)
    fans = np.column_stack([ends, starts, len(vertices) + np.cumsum(closed)[hole] - 1])[closed[hole]]
    nearby = np.r_[np.arange(len(vertices)), starts[first_edge[closed]]]
    return np.vstack([vertices, middles[closed]]), np.vstack([faces, fans.astype(faces.dtype)]), nearby
