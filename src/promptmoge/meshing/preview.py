"""A picture of a mesh from above and to one side, coloured and bare. Faces that look away are not drawn, so a room
shows its inside like a doll's house."""

import cv2
import numpy as np

from promptmoge.geometry.camera import centred
from promptmoge.geometry.triangles import face_normals
from promptmoge.meshing.raster import barycentric_at, project, rasterise
from promptmoge.types.surface import Surface

_SIZE = (720, 960)  # of each half
_ELEVATION, _AZIMUTH = np.radians(35), np.radians(25)  # the second from behind the first camera
_DISTANCE = 2.2  # diagonals of the mesh
_STRAYS = 0.002  # share of the vertices that may fall outside each edge of the picture
_BACKGROUND, _CLAY = 245, np.array([225, 218, 205])


def _camera(surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Intrinsics and a pose that frame the mesh."""
    points = surface.vertices[:: 1 + len(surface.vertices) // 20_000]
    low, high = np.quantile(points, (_STRAYS, 1 - _STRAYS), axis=0)
    x, _, z = surface.cameras[0].pose[:3, 2] if surface.cameras else (0, 0, -1)
    heading = np.arctan2(x, z) + _AZIMUTH
    ahead = np.array([np.sin(heading) * np.cos(_ELEVATION), -np.sin(_ELEVATION), np.cos(heading) * np.cos(_ELEVATION)])
    right = np.array([-np.cos(heading), 0, np.sin(heading)])
    pose = np.eye(4)
    pose[:3] = np.column_stack(
        [right, np.cross(ahead, right), ahead, (low + high) / 2 - ahead * _DISTANCE * np.linalg.norm(high - low)]
    )
    first, last = np.quantile(project(points, np.eye(3), pose)[:, :2], (_STRAYS, 1 - _STRAYS), axis=0)
    intrinsics = centred(0.92 * (_SIZE[::-1] / (last - first + 1e-6)).min(), _SIZE)
    intrinsics[:2, 2] -= intrinsics[0, 0] * (first + last) / 2
    return intrinsics, pose


def preview(surface: Surface) -> np.ndarray:
    """[H, W, 3] uint8."""
    intrinsics, pose = _camera(surface)
    pixels = project(surface.vertices, intrinsics, pose)
    ids = rasterise(pixels, surface.faces, _SIZE, two_sided=surface.double_sided)[1]
    hit = ids >= 0
    coloured, bare = np.full((2, *_SIZE, 3), _BACKGROUND, np.uint8)
    coloured[hit] = surface.colours_at(ids[hit], barycentric_at(pixels, surface.faces, ids))
    light = pose[:3, :3] @ (-0.4, -0.5, -0.77)  # from over the viewer's left shoulder
    shade = 0.25 + 0.75 * (face_normals(surface.vertices, surface.faces)[0] @ light).clip(0, 1)
    bare[hit] = (shade[:, None] * _CLAY).astype(np.uint8)[ids[hit]]
    return cv2.GaussianBlur(np.hstack([coloured, bare]), (3, 3), 0.5)  # against aliasing
