"""A coloured triangle mesh or point cloud, as files hold it."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.triangles import face_normals

_REMAP_WIDTH = 4096  # OpenCV takes at most 32,767 samples along a side


class Texture(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8 sRGB
    uv: np.ndarray  # [F, 3, 2] each face's corners in the image, 0 to 1 from the top left

    def sample(self, uv: np.ndarray) -> np.ndarray:
        """[N, 3] uint8 at [N, 2] places, interpolated."""
        places = np.zeros((len(uv) // _REMAP_WIDTH + 1, _REMAP_WIDTH, 2), np.float32)
        places.reshape(-1, 2)[: len(uv)] = uv * self.image.shape[1::-1] - 0.5
        colours = cv2.remap(self.image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return colours.reshape(-1, 3)[: len(uv)]


class Viewpoint(NamedTuple):
    name: str
    pose: np.ndarray  # [4, 4] camera to world, in OpenCV's axes
    field_of_view: float  # vertical, in radians
    aspect: float  # width over height


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    vertices: np.ndarray  # [V, 3] metres, +Y up
    faces: np.ndarray  # [F, 3] anticlockwise from outside; none for a point cloud
    colours: np.ndarray  # [V, 3] uint8 sRGB
    texture: Texture | None = None
    cameras: tuple[Viewpoint, ...] = ()
    double_sided: bool = False  # for an object, whose underside was not seen; one looks into a room through its walls

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.vertices):,} vertices and {len(self.faces):,} triangles>"

    def moved(self, offset: np.ndarray) -> "Surface":
        shift = np.eye(4)
        shift[:3, 3] = offset
        cameras = tuple(camera._replace(pose=shift @ camera.pose) for camera in self.cameras)
        return Surface(self.vertices + offset, self.faces, self.colours, self.texture, cameras, self.double_sided)

    def colours_at(self, faces: np.ndarray, barycentric: np.ndarray) -> np.ndarray:
        """[N, 3] uint8 at [N, 3] barycentric coordinates in these [N] faces."""
        if self.texture is not None:
            return self.texture.sample(np.einsum("nc,ncd->nd", barycentric, self.texture.uv.take(faces, 0)))
        mixed = np.einsum("nc,ncd->nd", barycentric, self.colours[self.faces[faces]])
        return np.rint(mixed.clip(0, 255)).astype(np.uint8)

    def spread(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points [N, 3] spread evenly over the surface, their faces [N], and their barycentric coordinates [N, 3]."""
        ends = np.cumsum(face_normals(self.vertices, self.faces)[1])
        steps = np.arange(count) + 0.5
        faces = np.searchsorted(ends, steps * (ends[-1] / count))
        # Roberts's low-discrepancy sequence, folded into the triangle, leaves none of the gaps of random points.
        s, t = steps * 0.7548776662466927 % 1, steps * 0.5698402909980532 % 1
        barycentric = np.abs(np.column_stack([1 - s - t, s - (s + t > 1), t - (s + t > 1)])).astype(np.float32)
        first, second, third = (self.vertices[corner[faces]] for corner in self.faces.T)
        points = first + barycentric[:, 1:2] * (second - first) + barycentric[:, 2:] * (third - first)
        return points, faces, barycentric

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points [N, 3] spread evenly over the surface, and their colours [N, 3]."""
        points, faces, barycentric = self.spread(count)
        return points, self.colours_at(faces, barycentric)

    def split_at_seams(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For formats with one texture coordinate a vertex: each new vertex's old one [T], its uv [T, 2], and faces."""
        assert self.texture is not None
        uv = self.texture.uv.reshape(-1, 2)
        quantised = np.rint(uv * (2**17 - 1)).astype(np.int64)
        keys = self.faces.ravel().astype(np.int64) << 34 | quantised[:, 0] << 17 | quantised[:, 1]
        _, first, faces = np.unique(keys, return_index=True, return_inverse=True)
        return self.faces.ravel()[first], uv[first], faces.reshape(-1, 3)
