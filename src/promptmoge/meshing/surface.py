"""From views to a clean, simplified surface."""

from typing import NamedTuple

import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.geometry.triangles import face_normals
from promptmoge.meshing.evidence import Evidence
from promptmoge.meshing.simplify import simplify
from promptmoge.meshing.topology import close_holes, compact, smooth_borders, without_fringes, without_islands
from promptmoge.meshing.tsdf import MAX_FOOTPRINT, Volume
from promptmoge.reconstruction.workers import in_parallel, progress
from promptmoge.types.exceptions import InputError

_VOXELS_PER_DEPTH = 240  # about three pixels of a view at the scan's typical distance
_OBJECT_VOXELS_PER_DEPTH = 360
_VOXELS_PER_PIXEL = 1.5  # at most, for small photos
_VOXEL_PER_NOISE = 0.6  # finer voxels would only trace the noise
_MIN_VOXEL = 0.002  # metres; no phone resolves less
_CELLS_AT_LEAST, _CELLS_PER_VIEW, _CELLS_AT_MOST = 1e6, 2e4, 5e6  # allowed on the surface, which bounds time and memory
_ISLAND_VOXELS = 14  # across; a cup is larger
_WELL_SEEN = 0.7  # importance; one frontal, confident view at the typical distance gives 1
_BARELY_SEEN = 0.08  # as from one grazing, doubtful view at three times that distance
_BEST_RANGE = 1.6  # metres
_HOLE_VOXELS = 30  # across
_FIRST_REDUCTION = 3  # a third of the surface nets' faces hold all their shape


class Geometry(NamedTuple):
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    importance: np.ndarray  # [V] how well each vertex was seen


def _seen_area(views: list[DepthMap], cell: float) -> float:
    """Square metres, roughly, from the number of cells of this size that hold a point."""
    occupied: set[int] = set()
    for view in views:
        points = transform(view.pose, view.points()[view.depth > 0][::2])
        occupied.update(np.unique(np.floor(points / cell).astype(np.int64) @ (1, 2**21, 2**42)).tolist())
    return len(occupied) * cell**2 / 1.5  # a surface at a random angle crosses 1.5 cells for each cell's area


def choose_voxel(evidence: Evidence, *, whole_scan: bool = True) -> float:
    """The finest voxel, in metres, that the range and the noise justify, and for a `whole_scan` its size allows."""
    finest = _VOXELS_PER_DEPTH if whole_scan else _OBJECT_VOXELS_PER_DEPTH
    resolution = min(finest, _VOXELS_PER_PIXEL * evidence.focal)
    voxel = max(evidence.scan.typical_depth / resolution, _VOXEL_PER_NOISE * evidence.noise, _MIN_VOXEL)
    views = [view for view in evidence.thumbnails.values() if view.depth.any()]
    if whole_scan and views:
        far = np.quantile([np.quantile(view.depth[view.depth > 0], 0.97) for view in views], 0.9)
        area = _seen_area(views, 3 * far / views[0].intrinsics[0, 0])
        cells = np.clip(_CELLS_PER_VIEW * len(views), _CELLS_AT_LEAST, _CELLS_AT_MOST)
        voxel = max(voxel, np.sqrt(area / cells), 2 * far / evidence.focal / MAX_FOOTPRINT)
    return round(float(voxel), 4)


def _require_faces(faces: np.ndarray, evidence: Evidence, voxel: float) -> None:
    if not len(faces):
        raise InputError(
            f"{evidence.scan.capture.source}: the mesh is empty. Likely causes: voxels of {voxel:.3g} m are too large "
            "or too small for what was scanned, or the frames contradict each other everywhere"
        )


def reduced(geometry: Geometry, triangles: int) -> Geometry:
    vertices, faces, kept = simplify(*geometry, triangles)
    return Geometry(vertices, faces, geometry.importance[kept])


def within_budget(geometry: Geometry, triangles: int) -> Geometry:
    """Very small budgets cannot hold every piece and handle, and then the smallest faces go."""
    vertices, faces, importance = reduced(geometry, triangles)
    if len(faces) <= triangles:
        return Geometry(vertices, faces, importance)
    largest = np.sort(np.argsort(face_normals(vertices, faces)[1])[-triangles:])
    vertices, faces, kept = compact(vertices, faces[largest])
    return Geometry(vertices, faces, importance[kept])


def _without_shards(geometry: Geometry, voxel: float, typical_depth: float) -> np.ndarray:
    """The faces, less barely seen fringes and small loose pieces. The less a piece was seen, the larger it must be."""
    vertices, faces, importance = geometry
    # The background of a close-up has little importance, but is still within the sensor's best range.
    support = importance * max(_BEST_RANGE / typical_depth, 1)
    faces = without_fringes(faces, support[faces].max(1) < _BARELY_SEEN)
    doubt = np.maximum(_WELL_SEEN / support, np.clip(_WELL_SEEN / importance, 1, 2))
    return without_islands(vertices, faces, voxel * _ISLAND_VOXELS * doubt**1.5)


def fuse_surface(evidence: Evidence, voxel: float, triangles: int, bounds: np.ndarray | None = None) -> Geometry:
    """Fuses the views, within an object's `bounds` if given, and cleans the surface.

    It leaves enough faces for a final cut to `triangles`.
    """
    scan = evidence.scan
    volume = Volume(evidence.views(), voxel, typical_depth=scan.typical_depth, noise=evidence.noise, bounds=bounds)
    updates = in_parallel(volume.prepare, evidence.views())
    for update in progress(updates, "fusing", scan.options.verbose, len(evidence.thumbnails)):
        volume.apply(update)
    volume.smooth()
    vertices, faces, weights = volume.mesh()
    _require_faces(faces, evidence, voxel)

    # Most faces go first, which makes the repairs cheap.
    importance = np.sqrt(weights) + 0.01
    budget = int(np.clip(len(faces) / _FIRST_REDUCTION, min(triangles, 20_000), 1.5 * max(triangles, 100_000)))
    vertices, faces, importance = reduced(Geometry(vertices, faces, importance), budget)
    faces = _without_shards(Geometry(vertices, faces, importance), voxel, scan.typical_depth)
    _require_faces(faces, evidence, voxel)
    vertices, faces, kept = compact(vertices, faces)
    vertices, faces, nearby = close_holes(
        vertices, faces, min(_HOLE_VOXELS * voxel, scan.typical_depth / 6), volume.is_free
    )
    return Geometry(smooth_borders(vertices, faces, voxel), faces, importance[kept][nearby])
