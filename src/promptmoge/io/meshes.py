"""Meshes as GLB, USDZ, OBJ and PLY."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.geometry.triangles import vertex_normals
from promptmoge.io.gltf import glb_bytes, glb_cameras
from promptmoge.io.reading import decoding, reading
from promptmoge.io.writers import table_text, texture_jpeg
from promptmoge.types.exceptions import InputError
from promptmoge.types.surface import Surface, Texture

with needs_extra("room"):
    import trimesh

_GREY = 160


def files_of(path: Path) -> list[str]:
    """The names of the files that `write_surface` may write. An OBJ names its own, and cannot quote a space."""
    stem = re.sub(r"[\s#]", "_", path.stem)
    return [path.name, f"{stem}.mtl", f"{stem}.texture.jpg"] if path.suffix.lower() == ".obj" else [path.name]


def to_trimesh(surface: Surface) -> trimesh.Trimesh:
    """With the vertices' colours."""
    return trimesh.Trimesh(surface.vertices, surface.faces, vertex_colors=surface.colours, process=False)


def _write_obj(path: Path, surface: Surface) -> None:
    """Unlike trimesh's, this keeps the faces joined across the texture's seams."""
    normals, corners = (
        table_text("vn %.3f %.3f %.3f", vertex_normals(surface.vertices, surface.faces)),
        surface.faces + 1,
    )
    if surface.texture is None:
        coloured = np.hstack([surface.vertices, surface.colours / 255])
        parts = [table_text("v %.5f %.5f %.5f %.4f %.4f %.4f", coloured), normals]
        parts.append(table_text("f" + " %d//%d" * 3, corners.repeat(2, axis=1)))
    else:
        _, material, atlas = files_of(path)
        path.with_name(atlas).write_bytes(texture_jpeg(surface.texture.image))
        path.with_name(material).write_text(f"newmtl photos\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {atlas}\n", "utf-8")
        _, uv, uv_corners = surface.split_at_seams()
        parts = [f"mtllib {material}\n", table_text("v %.5f %.5f %.5f", surface.vertices), normals]
        parts += [table_text("vt %.6f %.6f", (0, 1) + uv * (1, -1)), "usemtl photos\n"]
        parts.append(table_text("f" + " %d/%d/%d" * 3, np.dstack([corners, uv_corners + 1, corners])))
    path.write_text("".join(["# metres; +Y up\n", *parts]), "utf-8")


def write_surface(path: Path, surface: Surface) -> None:
    """In the format of the path's suffix. PLY holds no texture, and only GLB the cameras."""
    match path.suffix.lower():
        case ".glb":
            path.write_bytes(glb_bytes(surface))
        case ".obj":
            _write_obj(path, surface)
        case ".usdz":
            from promptmoge.io.usdz import write_usdz

            write_usdz(path, surface)
        case _:
            to_trimesh(surface).export(path, "ply")


def _texture_of(geometry: Any) -> Texture | None:
    material = getattr(geometry.visual, "material", None)
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    uv = getattr(geometry.visual, "uv", None)
    if image is None or uv is None or len(uv) != len(geometry.vertices):
        return None
    return Texture(np.asarray(image.convert("RGB")), ((0, 1) + uv * (1, -1)).astype(np.float32)[geometry.faces])


def _vertex_colours(geometry: Any, linear: bool) -> np.ndarray:
    """[V, 3] uint8 sRGB; grey if there are none. Beside a material, trimesh keeps them as a plain attribute."""
    colours = getattr(geometry.visual, "vertex_attributes", {}).get("color")
    colours = np.asarray(getattr(geometry.visual, "vertex_colors", ()) if colours is None else colours)
    if len(colours) != len(geometry.vertices):
        return np.full((len(geometry.vertices), 3), _GREY, np.uint8)
    levels = colours[:, :3] / (np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1)
    return np.rint(255 * (trimesh.visual.color.linear_to_srgb(levels) if linear else levels)).astype(np.uint8)


def read_surface(path: Path) -> Surface:
    """A mesh or point cloud from .glb, .ply or .obj. With a texture, the vertices' colours are taken from it."""
    kind = path.suffix.lower()[1:]
    with reading(path, "mesh") as file, decoding():
        data, beside = file.read(), trimesh.resolvers.FilePathResolver(str(path))
        parts = trimesh.load_scene(io.BytesIO(data), kind, resolver=beside, process=False)
        geometry = _single_geometry(parts)
        if not isinstance(geometry, trimesh.Trimesh | trimesh.PointCloud) or not len(geometry.vertices):
            raise InputError("holds no mesh or points")
        faces = np.asarray(getattr(geometry, "faces", np.empty((0, 3), int)))
        texture, colours = _texture_of(geometry), _vertex_colours(geometry, linear=kind == "glb")
        if texture is not None:
            colours[faces.ravel()] = texture.sample(texture.uv.reshape(-1, 2))
        return Surface(
            np.asarray(geometry.vertices), faces, colours, texture, glb_cameras(data) if kind == "glb" else ()
        )


def _single_geometry(scene: trimesh.Scene) -> Any:
    if len(scene.graph.nodes_geometry) != 1:
        return scene.to_geometry()
    pose, name = scene.graph[scene.graph.nodes_geometry[0]]  # merging would copy it, and lose its colour attribute
    return scene.geometry[name].apply_transform(pose)
