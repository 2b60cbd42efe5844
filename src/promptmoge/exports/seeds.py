"""The points that a splat trainer starts from: samples of the fused surface that some photo's own depth confirms."""

from typing import NamedTuple

import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.triangles import face_normals
from promptmoge.meshing.raster import project
from promptmoge.meshing.surface import Geometry
from promptmoge.types.surface import Surface

_MAX_SEEDS = 500_000
_TOLERANCE = 0.02  # of the depth
_SIGHTINGS_PER_VIEW = 8000  # beside its new seeds; gsplat's depth loss reads a photo's depth from these


class Sightings(NamedTuple):
    seeds: np.ndarray  # [N] indices
    pixels: np.ndarray  # [N, 2]


class SeedCloud(NamedTuple):
    points: np.ndarray  # [S, 3]
    colours: np.ndarray  # [S, 3] uint8
    sightings: list[Sightings]  # for each view; every seed is in at least one


class Seeds:
    def __init__(self, geometry: Geometry, spacing: float) -> None:
        area = face_normals(geometry.vertices, geometry.faces)[1].sum()
        bare = Surface(geometry.vertices, geometry.faces, np.zeros(geometry.vertices.shape, np.uint8))
        self._points = bare.spread(min(round(area / spacing**2) + 1, _MAX_SEEDS))[0]
        self._colour_sums, self._counts = np.zeros(self._points.shape, np.float32), np.zeros(len(self._points), int)
        self._sightings: list[Sightings] = []
        self._rng = np.random.default_rng(0)

    def look(self, view: DepthMap) -> None:
        """`view` has its photo, and no depth where that is doubtful."""
        assert view.image is not None
        pixels = project(self._points, view.intrinsics, view.pose)
        u, v, inverse_depth = pixels.T
        seen = np.flatnonzero((u > 0) & (u < view.depth.shape[1]) & (v > 0) & (v < view.depth.shape[0]))
        places = v[seen].astype(int) * view.depth.shape[1] + u[seen].astype(int)
        confirmed = np.abs(view.depth.ravel()[places] * inverse_depth[seen] - 1) < _TOLERANCE
        seen, places = seen[confirmed], places[confirmed]
        listed = seen[(self._counts[seen] == 0) | (self._rng.random(len(seen)) * len(seen) < _SIGHTINGS_PER_VIEW)]
        self._sightings.append(Sightings(listed, pixels[listed, :2]))
        self._colour_sums[seen] += view.image.reshape(-1, 3)[places]
        self._counts[seen] += 1

    def cloud(self) -> SeedCloud:
        kept = self._counts > 0
        renumbered = np.cumsum(kept) - 1
        colours = np.rint(self._colour_sums[kept] / self._counts[kept, None]).astype(np.uint8)
        return SeedCloud(self._points[kept], colours, [s._replace(seeds=renumbered[s.seeds]) for s in self._sightings])
