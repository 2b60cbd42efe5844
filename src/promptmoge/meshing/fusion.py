"""A scan as one textured mesh: evidence, surface, simplification, colour."""

import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.meshing.evidence import Evidence
from promptmoge.meshing.mesh import Mesh
from promptmoge.meshing.objects import fuse_object
from promptmoge.meshing.options import DEFAULT_TRIANGLES, MeshOptions
from promptmoge.meshing.surface import choose_voxel, fuse_surface, within_budget
from promptmoge.meshing.texture.colouring import Colouring
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.types.surface import Viewpoint


def _viewpoint(name: str, view: DepthMap, to_output: np.ndarray) -> Viewpoint:
    height, width = view.depth.shape
    return Viewpoint(
        name, to_output @ view.pose, float(2 * np.arctan(height / 2 / view.intrinsics[1, 1])), width / height
    )


def fuse(
    scan: Reconstruction,
    voxel: float | None = None,
    *,
    triangles: int | None = None,
    texture: bool = True,
    texture_size: int | None = None,
    object: bool = False,
) -> Mesh:
    """`MeshOptions` explains the options."""
    options = MeshOptions(voxel=voxel, triangles=triangles, texture=texture, texture_size=texture_size, object=object)
    evidence, triangles = Evidence(scan), options.triangles or DEFAULT_TRIANGLES
    if options.object:
        geometry, voxel, to_file = fuse_object(evidence, options.voxel, triangles)
        origin = np.zeros(3)
    else:
        voxel = options.voxel or choose_voxel(evidence)
        geometry, to_file, origin = fuse_surface(evidence, voxel, triangles), np.eye(4), evidence.origin
    vertices, faces, _ = within_budget(geometry, triangles)

    colouring = Colouring(evidence, vertices, faces)
    to_mesh = to_file.copy()
    to_mesh[:3, 3] += origin
    return Mesh(
        transform(to_mesh, vertices),
        faces,
        colouring.colours,
        colouring.texture(options.texture_size) if options.texture else None,
        tuple(_viewpoint(name, evidence.thumbnails[name], to_mesh) for name in scan.poses),
        double_sided=options.object,
        voxel=voxel,
        origin=origin,
        notes=evidence.notes,
        record=evidence.record(to_file) | {"mesh": {"triangles": len(faces), "voxel": voxel, "object": options.object}},
        capture=scan.capture,
    )
