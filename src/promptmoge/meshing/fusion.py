"""A scan as one coloured mesh."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from scipy import sparse

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import separation
from promptmoge.io.meshes import trimesh, vertex_colours
from promptmoge.meshing.mesh import Mesh
from promptmoge.meshing.tsdf import Volume
from promptmoge.reconstruction.predictions import progress
from promptmoge.reconstruction.report import ScanReport
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.types.calibration import calibrate
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError

_VOXELS_PER_DEPTH = 180  # about a sensor cell's width at the scan's typical distance
_SMALLEST_PIECE = 400  # vertices; a cup at the default voxel size has more
_DEPTH_ONLY_TRUST = 0.2


def _extra_views(capture: Capture, scan: Reconstruction) -> list[Record]:
    """Depth-only frames from places where no keyframe is, each moved as the keyframe before it was."""
    used = [
        (n, r.pose, scan.poses[r.name])
        for n, r in enumerate(capture.records)
        if r.name in scan.poses and r.pose is not None
    ]
    chosen: list[Record] = []
    for number, record in enumerate(capture.records):
        if record.photo or record.pose is None:
            continue
        before = max(bisect_right(used, number, key=lambda entry: entry[0]) - 1, 0)
        pose = used[before][2] @ np.linalg.inv(used[before][1]) @ record.pose
        nearby = [entry[2] for entry in used[before : before + 2]] + [r.pose for r in chosen[-1:] if r.pose is not None]
        if all(separation(pose, other) >= 1 for other in nearby):
            chosen.append(replace(record, pose=pose))
    return chosen


def _sensor_maps(capture: Capture, records: list[Record], report: ScanReport) -> Iterator[DepthMap]:
    """Only confident readings well clear of outlines, which the sensor alone makes fat."""
    for record in records:
        try:
            frame = capture.read_depth_only(record)
        except InputError as error:
            report.dropped[record.name] = str(error)
            continue
        assert frame.pose is not None
        depth = calibrate(frame.depth, capture.calibration) if capture.calibration else frame.depth
        depth_map = DepthMap(depth, frame.intrinsics, frame.pose)
        sound = cv2.erode(
            (depth_map.on_surface() & (frame.confidence == 2)).astype(np.uint8), np.ones((5, 5), np.uint8)
        )
        yield replace(depth_map, depth=depth * sound)


def _links(faces: np.ndarray, vertices: int) -> sparse.csr_array:
    """Which vertices share an edge."""
    one_way = sparse.csr_array(
        (np.ones(faces.size, bool), (faces.ravel(), faces[:, [1, 2, 0]].ravel())), (vertices,) * 2
    )
    return (one_way + one_way.T).astype(np.float32)


def tidy(vertices: np.ndarray, faces: np.ndarray, colours: np.ndarray) -> trimesh.Trimesh:
    """Drops small islands, and smooths away the voxels' steps with Taubin's filter, which does not shrink."""
    links = _links(faces, len(vertices))
    counts = np.maximum(links.sum(1), 1)[:, None]
    for step in (0.5, -0.53) * 3:
        vertices = vertices + step * (links @ vertices / counts - vertices)
    _, piece = sparse.csgraph.connected_components(links, directed=False)
    keep = (np.bincount(piece) >= _SMALLEST_PIECE)[piece]
    faces = (np.cumsum(keep) - 1)[faces[keep[faces[:, 0]]]]
    return trimesh.Trimesh(vertices[keep], faces, vertex_colors=colours[keep], process=False)


def fuse(scan: Reconstruction, voxel: float | None = None) -> Mesh:
    """Depth maps are read one at a time, so memory follows the room and not the recording."""
    extra = _extra_views(scan.capture, scan)
    voxel = voxel or round(scan.typical_depth / _VOXELS_PER_DEPTH, 4)

    def views() -> Iterator[DepthMap]:
        yield from scan.views()
        for depth_map in _sensor_maps(scan.capture, extra, scan.report):
            yield replace(depth_map, weight=_DEPTH_ONLY_TRUST * (depth_map.depth > 0))

    volume = Volume((view.trusted() for view in views()), voxel)
    for view in progress(views(), "fusing", scan.options.verbose, len(scan.poses) + len(extra)):
        assert view.weight is not None
        volume.integrate(view, view.weight, view.image)
    surface = volume.mesh()
    del volume
    if not len(surface[1]) or not len((mesh := tidy(*surface)).faces):
        raise InputError(
            f"{scan.capture.source}: the mesh is empty. Likely causes: voxels of {voxel:.3g} m are too large for what "
            "was scanned, or the poses do not fit the depth, which promptmoge infer would report"
        )
    if extra:
        scan.report.notes.append(f"Filled gaps from {len(extra)} depth-only frames.")
    return Mesh(np.asarray(mesh.vertices), np.asarray(mesh.faces), vertex_colours(mesh), voxel)
