"""Binary glTF 2.0, as viewers need a scan: an unlit material, normals, a JPEG atlas and the cameras.

trimesh reads these files. It does not write them, since it has no unlit materials or several cameras, and would encode
the atlas again at its own quality.
"""

import json
import struct
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.geometry.poses import FLIP_YZ, rigid
from promptmoge.geometry.triangles import vertex_normals
from promptmoge.io.writers import linear_colours, texture_jpeg
from promptmoge.types.surface import Surface, Viewpoint

_COMPONENT_TYPES = {"<f4": 5126, "<u4": 5125, "<u2": 5123}
_VERTEX_BUFFER, _INDEX_BUFFER = 34962, 34963
_SAMPLER = {"magFilter": 9729, "minFilter": 9987, "wrapS": 33071, "wrapT": 33071}  # trilinear, clamped
_UNLIT = "KHR_materials_unlit"
_CAMERA_PREFIX = "camera "
_HEADER = struct.Struct("<4sIII4s")  # the file's magic, version and length; the first chunk's length and type


class _Buffer:
    def __init__(self) -> None:
        self.data = bytearray()
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def add_view(self, data: bytes, **fields: Any) -> int:
        self.views.append({"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data), **fields})
        self.data += data + bytes(-len(data) % 4)
        return len(self.views) - 1

    def add_array(self, array: np.ndarray, **fields: Any) -> int:
        """[N] indices, or [N, D] attributes."""
        kind, target = ("SCALAR", _INDEX_BUFFER) if array.ndim == 1 else (f"VEC{array.shape[1]}", _VERTEX_BUFFER)
        view, component = self.add_view(array.tobytes(), target=target), _COMPONENT_TYPES[array.dtype.str]
        self.accessors.append(
            {"bufferView": view, "componentType": component, "count": len(array), "type": kind} | fields
        )
        return len(self.accessors) - 1


def _linear(colours: np.ndarray) -> np.ndarray:
    """[V, 4] uint16 from sRGB. glTF's vertex colours are linear, and 8 bits of that would band in the shadows."""
    return np.rint(65535 * np.column_stack([linear_colours(colours), np.ones(len(colours))])).astype("<u2")


def _add_cameras(document: dict[str, Any], cameras: tuple[Viewpoint, ...]) -> None:
    nodes = document["nodes"]
    document["scenes"][0]["nodes"].append(len(nodes))
    nodes.append({"name": "cameras", "children": [len(nodes) + 1 + number for number in range(len(cameras))]})
    document["cameras"] = []
    for number, camera in enumerate(cameras):
        lens = {"yfov": camera.field_of_view, "aspectRatio": camera.aspect, "znear": 0.02}
        document["cameras"].append({"type": "perspective", "perspective": lens})
        rotation = Rotation.from_matrix((camera.pose @ FLIP_YZ)[:3, :3]).as_quat().tolist()
        place = {"rotation": rotation, "translation": camera.pose[:3, 3].tolist()}
        nodes.append({"name": _CAMERA_PREFIX + camera.name, "camera": number, **place})


def glb_bytes(surface: Surface) -> bytes:
    buffer, document = _Buffer(), dict[str, Any]()
    shading: dict[str, Any] = {"metallicFactor": 0, "roughnessFactor": 1}  # for viewers without the extension
    material = {"name": "photos", "doubleSided": surface.double_sided, "extensions": {_UNLIT: {}}}
    if surface.texture is None:
        source, faces = np.arange(len(surface.vertices)), surface.faces
        attributes = {"COLOR_0": buffer.add_array(_linear(surface.colours), normalized=True)}
    else:
        source, uv, faces = surface.split_at_seams()
        attributes = {"TEXCOORD_0": buffer.add_array(uv.astype("<f4"))}
        image = {"bufferView": buffer.add_view(texture_jpeg(surface.texture.image)), "mimeType": "image/jpeg"}
        document |= {"images": [image], "samplers": [_SAMPLER], "textures": [{"source": 0, "sampler": 0}]}
        shading["baseColorTexture"] = {"index": 0}
    positions = surface.vertices[source].astype("<f4")
    attributes["POSITION"] = buffer.add_array(positions, min=positions.min(0).tolist(), max=positions.max(0).tolist())
    attributes["NORMAL"] = buffer.add_array(vertex_normals(surface.vertices, surface.faces)[source].astype("<f4"))
    indices = buffer.add_array(faces.ravel().astype("<u2" if len(source) < 2**16 else "<u4"))

    document |= {
        "asset": {"version": "2.0", "generator": "promptmoge"},
        "extensionsUsed": [_UNLIT],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": "scan", "mesh": 0}],
        "meshes": [{"primitives": [{"attributes": attributes, "indices": indices, "material": 0}]}],
        "materials": [material | {"pbrMetallicRoughness": shading}],
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": len(buffer.data)}],
    }
    if surface.cameras:
        _add_cameras(document, surface.cameras)
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    binary = struct.pack("<I4s", len(buffer.data), b"BIN\0") + buffer.data
    return _HEADER.pack(b"glTF", 2, _HEADER.size + len(text) + len(binary), len(text), b"JSON") + text + binary


def glb_cameras(data: bytes) -> tuple[Viewpoint, ...]:
    """The cameras that `glb_bytes` stored; none from another program's file."""
    document = json.loads(data[_HEADER.size :][: _HEADER.unpack_from(data)[3]])
    if document["asset"].get("generator") != "promptmoge":
        return ()
    cameras = []
    for node in (node for node in document["nodes"] if "camera" in node):
        lens = document["cameras"][node["camera"]]["perspective"]
        pose = rigid(Rotation.from_quat(node["rotation"]), node["translation"]) @ FLIP_YZ
        cameras.append(Viewpoint(node["name"].removeprefix(_CAMERA_PREFIX), pose, lens["yfov"], lens["aspectRatio"]))
    return tuple(cameras)
