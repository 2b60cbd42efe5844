"""Normals and areas of triangle meshes. Vertices are [V, 3]; faces are [F, 3], anticlockwise from outside."""

import numpy as np


def face_normals(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit normals [F, 3] and areas [F]."""
    first, second, third = (vertices.take(corner, 0) for corner in faces.T)
    doubled = np.cross(second - first, third - first)
    lengths = np.sqrt(np.einsum("ij,ij->i", doubled, doubled))
    return doubled / (lengths[:, None] + 1e-30), lengths / 2


def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """[V, 3] unit normals, weighted by area; +Y where the faces cancel."""
    normals, areas = face_normals(vertices, faces)
    corners = faces.ravel()
    sums = np.column_stack([np.bincount(corners, (axis * areas).repeat(3), len(vertices)) for axis in normals.T])
    sums[np.linalg.norm(sums, axis=1) < 1e-20] = (0, 1, 0)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
