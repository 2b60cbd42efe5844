"""Coloured meshes as GLB and PLY."""

from pathlib import Path

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.io.atomic import staged
from promptmoge.io.reading import reading
from promptmoge.types.exceptions import InputError

with needs_extra("all"):
    import trimesh


def with_linear_colours(mesh: trimesh.Trimesh) -> trimesh.Trimesh:
    """For glTF, whose vertex colours are linear; photos' and PLY's are sRGB."""
    linear = np.rint(255 * trimesh.visual.color.srgb_to_linear(vertex_colours(mesh) / 255)).astype(np.uint8)
    return trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_colors=linear, process=False)


def write_mesh(path: Path, mesh: trimesh.Trimesh) -> None:
    mesh = with_linear_colours(mesh) if path.suffix.lower() == ".glb" else mesh
    with staged(path.parent) as scratch:
        mesh.export(scratch / path.name, path.suffix.lower()[1:])


def vertex_colours(geometry: trimesh.Trimesh | trimesh.PointCloud) -> np.ndarray:
    """[V, 3] uint8; grey if it has none."""
    colours = getattr(geometry.visual, "vertex_colors", ())
    return np.asarray(colours)[:, :3] if len(colours) else np.full((len(geometry.vertices), 3), 160, np.uint8)


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices, faces (none for a point cloud) and sRGB colours."""
    with reading(path, "mesh") as file:
        geometry = trimesh.load_scene(file, path.suffix.lower()[1:], process=False, skip_materials=True).to_geometry()
        if not isinstance(geometry, trimesh.Trimesh | trimesh.PointCloud) or not len(geometry.vertices):
            raise InputError("holds no mesh or points")
    colours = vertex_colours(geometry)
    if path.suffix.lower() == ".glb":
        colours = np.rint(255 * trimesh.visual.color.linear_to_srgb(colours / 255)).astype(np.uint8)
    return np.asarray(geometry.vertices), np.asarray(getattr(geometry, "faces", np.empty((0, 3), int))), colours
