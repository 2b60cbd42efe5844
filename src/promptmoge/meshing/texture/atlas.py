"""UV unwrapping by box projection: connected faces that look along one axis form a chart, and charts are packed on
shelves. It takes a fraction of a conformal unwrapper's time, and each chart gets the resolution of its own photos."""

import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.geometry.triangles import face_normals
from promptmoge.meshing.raster import rasterise
from promptmoge.meshing.topology import bounds_by_group, components, face_neighbours

PADDING = 2  # texels around a chart, against bleeding from filtering and JPEG
_MIN_COSINE = 0.3  # between a face's normal and its chart's axis, which limits the stretch
_NEIGHBOUR_PULL = 0.4  # in cosines, for each neighbour with the same axis
_TILE_TEXELS = 400  # charts are cut at about this size, so that they fill their rectangles
_OVERLAP_SIDE = 1024  # of the picture in which overlaps are looked for
_USUAL_SIDE, _LARGEST_SIDE = 4096, 8192  # every phone shows the first; the second is for whole flats
_MIN_SCALE = 0.4  # of the photos' resolution, under which the larger atlas is used


@kernel
def _smooth_labels(cosines: np.ndarray, neighbours: np.ndarray, labels: np.ndarray) -> None:
    """Iterated conditional modes on a Potts model: each face takes its neighbours' axis if that suits it at all."""
    for _ in range(6):
        for face in range(len(labels)):
            best = -1.0
            for label in range(6):
                score = cosines[face, label]
                if score >= _MIN_COSINE:
                    for other in neighbours[face]:
                        score += _NEIGHBOUR_PULL * (other >= 0 and labels[other] == label)
                    if score > best:
                        best, labels[face] = score, label


def _charts(keys: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """[F] connected groups of faces with one key."""
    face, edge = np.nonzero((neighbours >= 0) & (keys[neighbours] == keys[:, None]))
    return components(face, neighbours[face, edge], len(keys))


def _shelves(sizes: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """The corners [C, 2] of rectangles of these [C, 2] sizes, tallest first on shelves, and the height they take."""
    order = np.argsort(-sizes[:, 1], kind="stable")
    ends = np.r_[0, np.cumsum(sizes[order, 0])]
    corners, first, top = np.empty_like(sizes), 0, 0
    while first < len(order):
        last = max(np.searchsorted(ends, ends[first] + width, "right") - 1, first + 1)
        corners[order[first:last], 0], corners[order[first:last], 1] = ends[first:last] - ends[first], top
        first, top = last, top + sizes[order[first], 1]
    return corners, top


def _pack(
    flat: np.ndarray, chart: np.ndarray, density: np.ndarray, side: int, padding: int
) -> tuple[np.ndarray, int, float]:
    """Lays [F, 3, 2] metres out in a square, as large as fits but at most at each chart's `density` [C].

    Returns [F, 3, 2] texels, the rows used, and the share of the density that was reached; 0 if they do not fit.
    """
    low, high = bounds_by_group(chart.repeat(3), flat.reshape(-1, 2))
    extents = (high - low) * density[:, None]
    upright = extents[:, 1] > extents[:, 0]  # these are laid on their side
    extents[upright] = extents[upright, ::-1]
    scale = min(1.0, side / np.sqrt(extents.prod(1).sum() + 1e-9), (side - 2 * padding - 1) / (extents.max() + 1e-9))
    while (layout := _shelves(np.ceil(scale * extents).astype(int) + 2 * padding, side))[1] > side:
        scale *= 0.98
        if scale < 1e-3:
            return flat, side, 0.0
    texels = (flat - low[chart, None]) * (scale * density)[chart, None, None]
    texels[upright[chart]] = texels[upright[chart], :, ::-1]
    return texels + (layout[0] + padding)[chart, None], layout[1], scale


def _overlapping(flat: np.ndarray, heights: np.ndarray, chart: np.ndarray) -> np.ndarray:
    """[F]: faces that lie over another part of their chart, as a ladder does over the floor that it stands on."""
    large = np.flatnonzero(np.bincount(chart)[chart] >= 20)
    overlapping = np.zeros(len(chart), bool)
    if len(large):
        renumbered = np.unique(chart[large], return_inverse=True)[1]
        texels, _, scale = _pack(flat[large], renumbered, np.full(renumbered.max() + 1, 1000.0), _OVERLAP_SIDE, 0)
        corners, size = np.arange(3 * len(large)).reshape(-1, 3), (_OVERLAP_SIDE,) * 2
        rise = 1 + heights[large] - heights.min()
        (_, top), (_, bottom) = (
            rasterise(np.dstack([texels, nearness]).reshape(-1, 3), corners, size) for nearness in (rise, 1 / rise)
        )
        overlapping[large[top[top != bottom]]] = scale > 0
    return overlapping


def unwrap(
    vertices: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,  # [V, 3] smoothed
    face_density: np.ndarray,  # [F] texels per metre that the photos hold
    side: int | None = None,
) -> tuple[np.ndarray, tuple[int, int], float]:
    """Each corner's place in texels [F, 3, 2], the atlas's (height, width), and the share of the density reached."""
    neighbours, smooth = face_neighbours(faces), normals[faces].sum(1)
    exact, areas = face_normals(vertices, faces)
    labels = np.hstack([smooth, -smooth]).argmax(1)
    _smooth_labels(np.hstack([exact, -exact]), neighbours, labels)

    axes = (labels[:, None] + np.arange(1, 4)) % 3  # across, down and along the projection
    turned = vertices[faces[:, :, None], axes[:, None]]  # [F, 3, 3]
    flat = turned[..., :2]
    tiles = np.floor(flat.mean(1) * np.quantile(face_density, 0.9) / _TILE_TEXELS).astype(np.int64)
    keys = (tiles @ (2**24, 1) * 6 + labels) * 2
    overlapping = _overlapping(flat, turned[..., 2], _charts(keys, neighbours))
    for _ in range(2):  # and the faces between them, which were too small to be drawn
        overlapping |= (overlapping[neighbours] & (neighbours >= 0)).any(1)
    chart = _charts(keys + overlapping, neighbours)
    chart_density = np.sqrt(np.bincount(chart, areas * face_density**2) / (np.bincount(chart, areas) + 1e-20))

    wanted = np.sqrt(2 * np.sum(areas * face_density**2))  # about half of an atlas is covered
    usual = int(np.clip(2 ** np.ceil(np.log2(wanted + 1)), 256, _USUAL_SIDE))
    side = side or (usual if wanted * _MIN_SCALE < _USUAL_SIDE else _LARGEST_SIDE)
    while not (packed := _pack(flat, chart, chart_density, side, PADDING))[2]:
        side *= 2  # the charts' padding alone is larger
    texels, rows, scale = packed
    return texels, (min(-(-rows // 16) * 16, side), side), scale
