"""Vertex colours and a texture, blended from each place's sharpest and most frontal photos."""

import cv2
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from promptmoge.geometry.camera import rescale
from promptmoge.geometry.triangles import face_normals, vertex_normals
from promptmoge.meshing.evidence import Evidence
from promptmoge.meshing.texture.atlas import unwrap
from promptmoge.meshing.texture.baking import Canvas, PosedPhoto
from promptmoge.meshing.texture.exposure import level_exposure, log_colour
from promptmoge.meshing.texture.observations import blend_weights, observe
from promptmoge.meshing.texture.tone import tone_map, white_point
from promptmoge.meshing.texture.visibility import SIDE, visibility
from promptmoge.meshing.topology import neighbour_mean, split_corners, subdivide
from promptmoge.reconstruction.workers import in_parallel, progress
from promptmoge.types.frame import Frame
from promptmoge.types.surface import Texture

_SPREAD_RINGS = 24  # of vertices, over which colours are carried into what no photo saw
_CLEAR = 0.3  # a photo's visibility weight, which is lower only on an outline or behind something
_TURNED_AWAY = 0.6  # cosine
_THIN_PART, _DONORS = 0.05, 12  # the first as a share of the typical depth
_ALIASING_SCALE = 0.7  # a texture with less of the photos' resolution than this samples reduced ones
_GREY = 150
_FINE_FACES, _USABLE_EDGE = 80_000, 1 / 25  # the second as a share of the typical depth
_BLUR_PENALTY = 1  # the power of a photo's sharpness in its quality
_UNSEEN_DENSITY = 0.1  # of the median; such faces hold only smooth colour


def _borrow(
    colours: np.ndarray, vertices: np.ndarray, clear: np.ndarray, hidden: np.ndarray, reach: float
) -> np.ndarray:
    """Gives `hidden` vertices the colour of `clear` ones within `reach`, and returns those that took one.

    So a thin part's far side takes the colour of its near side, and not the background's from along its outline.
    """
    borrowed = np.zeros_like(clear)
    if not clear.any():
        return borrowed
    distances, donors = KDTree(vertices[clear]).query(vertices[hidden], _DONORS, distance_upper_bound=reach)
    in_reach = np.isfinite(distances[:, -1])
    borrowed[hidden] = in_reach
    colours[borrowed] = colours[clear][donors[in_reach]].mean(1)
    return borrowed


def _spread(colours: np.ndarray, seen: np.ndarray, mean: sparse.csr_array) -> np.ndarray:
    """Diffuses [V, 3] colours into the unseen vertices, fading to grey far from any seen one."""
    unseen = np.flatnonzero(~seen)
    weighted, rows = np.column_stack([colours, np.ones(len(seen))]) * seen[:, None], mean[unseen]
    for _ in range(_SPREAD_RINGS):
        weighted[unseen] = rows @ weighted
    return (weighted[:, :3] + 1e-6 * _GREY) / (weighted[:, 3:] + 1e-6)


class Colouring:
    """Reads the working-size photos once for the vertices, and the full ones once more for a texture."""

    def __init__(self, evidence: Evidence, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._evidence, self._names = evidence, list(evidence.scan.poses)
        self._given_vertices, self._given_faces = vertices, faces
        # Photos are chosen at vertices, so a coarse mesh is coloured through a finer copy.
        usable_area = (evidence.scan.typical_depth * _USABLE_EDGE) ** 2
        while len(faces) < _FINE_FACES and np.quantile(face_normals(vertices, faces)[1], 0.99) > usable_area:
            vertices, faces = subdivide(vertices, faces)
        self._vertices, self._faces = vertices, faces
        mean = neighbour_mean(faces, len(vertices))
        normals = mean @ (mean @ vertex_normals(vertices, faces))  # or the choice of photos would follow the noise
        self._normals = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12)

        names = progress(self._names, "colouring", evidence.scan.options.verbose)
        self._found = found = observe(in_parallel(evidence.view, names), vertices, faces, self._normals)
        self._exposure = level_exposure(found, len(self._names))
        log_gains = self._exposure.at(found.photo.clip(0), found.place)
        quality = found.quality * self._exposure.sharpness[found.photo] ** _BLUR_PENALTY
        self._weights = blend_weights(quality, log_colour(found.sample[..., :3]) + log_gains)
        colours = np.einsum("vk,vkc->vc", self._weights, found.sample[..., :3] * np.exp(log_gains))
        borrowed = _borrow(colours, vertices, *self._clear_and_hidden(), _THIN_PART * evidence.scan.typical_depth)
        self._weights[borrowed] = 0
        self._colours = _spread(colours, borrowed | (found.photo[:, 0] >= 0), mean)
        self._white = white_point(self._colours)
        given = self._colours[: len(self._given_vertices)]
        self.colours = np.empty(given.shape, np.uint8)  # [V, 3]
        tone_map(np.column_stack([given, np.ones(len(given))]).astype(np.float32), self._white, self.colours)

    def _clear_and_hidden(self) -> tuple[np.ndarray, np.ndarray]:
        """[V] vertices that their best photo shows well; and those that it shows only on a rim, or not at all."""
        best = self._found.photo[:, 0]
        clear = self._found.quality[:, 0] > _CLEAR * self._found.resolution[:, 0]
        eyes = np.array([self._evidence.thumbnails[name].pose[:3, 3] for name in self._names])
        rays = eyes[best] - self._vertices
        turned_away = np.einsum("vi,vi->v", rays, self._normals) < _TURNED_AWAY * np.linalg.norm(rays, axis=1)
        return clear, (best < 0) | (turned_away & ~clear)

    def texture(self, side: int | None = None) -> Texture:
        scan, found = self._evidence.scan, self._found
        photo_width = scan.frame(self._names[0]).image.shape[1]
        density = photo_width * np.einsum("vk,vk->v", self._weights, found.resolution)
        usual = np.median(density[density > 0]) if density.any() else 100.0
        density = np.maximum(density, _UNSEEN_DENSITY * usual)
        face_density = density[self._faces].reshape(len(self._given_faces), -1).mean(1)
        texels, size, scale = unwrap(self._given_vertices, self._given_faces, self._normals, face_density, side)
        uv = (texels / size[::-1]).astype(np.float32)
        while len(texels) < len(self._faces):
            texels = split_corners(texels, (texels + np.roll(texels, -1, axis=1)) / 2)

        canvas = Canvas(self._vertices, self._faces, texels, size)
        vertex, slot = np.nonzero(self._weights)
        by_view = sparse.csr_array(
            (self._weights[vertex, slot], (found.photo[vertex, slot], vertex)), (len(self._names), len(density))
        )
        used = np.flatnonzero(by_view.sum(1)).tolist()
        frames = ((number, scan.frame(self._names[number])) for number in used)  # in order, as a video needs
        photos = in_parallel(lambda entry: self._photo(*entry, scale), frames)
        for number, photo in zip(used, progress(photos, "texturing", scan.options.verbose, len(used)), strict=True):
            canvas.paint(photo, by_view[[number]].toarray()[0])
        return Texture(canvas.finish(self._colours, self._white), uv)

    def _photo(self, number: int, frame: Frame, scale: float) -> PosedPhoto:
        view = self._evidence.view(self._names[number]).reduced(SIDE)
        seen, image = visibility(view, self._vertices, self._faces), frame.image
        projection = rescale(frame.intrinsics, image.shape, (1, 1)) @ np.linalg.inv(view.pose)[:3]
        if scale < _ALIASING_SCALE:
            factor = max(scale / _ALIASING_SCALE, 64 / min(image.shape[:2]))
            image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        places = (seen.pixels[:, :2] / view.depth.shape[::-1]).astype(np.float32)
        return PosedPhoto(image, projection, seen.maps, np.exp(self._exposure.at(number, places)))
