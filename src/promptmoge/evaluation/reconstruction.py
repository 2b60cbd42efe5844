"""Fuses a video's depth maps, and compares the surface with the truth's, fused along the same poses."""

import numpy as np

from promptmoge.evaluation.measures import Measured, harmonic_mean
from promptmoge.extras import needs_extra
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.meshing.tsdf import Volume

with needs_extra("research"):
    import open3d as o3d

VOXEL = 0.04  # metres, as in the report
_F_SCORE_CENTIMETRES = (2, 5)
_NORMALS_WITHIN = 0.02  # metres; further apart, two surfaces are not the same one
Surface = tuple[np.ndarray, np.ndarray]  # [V, 3] vertices and [F, 3] faces


def fused(maps: list[DepthMap]) -> Surface:
    """Plain TSDF fusion, the same for every method."""
    volume = Volume(maps, VOXEL)
    for depth_map in maps:
        volume.integrate(depth_map, depth_map.on_surface())
    return volume.mesh()[:2]


def closest(points: np.ndarray, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """The [N] distances of [N, 3] points from the surface, and its [N, 3] normals there."""
    vertices, faces = surface
    scene = o3d.t.geometry.RaycastingScene()
    scene.add_triangles(o3d.core.Tensor(np.float32(vertices)), o3d.core.Tensor(np.uint32(faces)))
    found = scene.compute_closest_points(o3d.core.Tensor(np.float32(points)))
    return np.linalg.norm(found["points"].numpy() - points, axis=1), found["primitive_normals"].numpy()


def f_score(accuracy: np.ndarray, completeness: np.ndarray, within: float) -> float:
    """From the distances to the truth, and from it."""
    return harmonic_mean(float(np.mean(accuracy < within)), float(np.mean(completeness < within)))


def compare(surface: Surface, truth: Surface) -> dict[str, Measured]:
    """Each is sampled at its faces' centres."""
    centres, true_centres = (vertices[faces].mean(1) for vertices, faces in (surface, truth))
    if not len(centres) or not len(true_centres):
        return {}
    accuracy, true_normals = closest(centres, truth)
    completeness, _ = closest(true_centres, surface)
    _, normals = closest(centres, surface)

    values = {f"F@{cm} cm": f_score(accuracy, completeness, cm / 100) for cm in _F_SCORE_CENTIMETRES}
    values |= {"accuracy, cm": 100 * accuracy.mean(), "completeness, cm": 100 * completeness.mean()}
    cosines = np.abs((normals * true_normals).sum(1))
    cosines = cosines[(accuracy < _NORMALS_WITHIN) & np.isfinite(cosines)]
    if len(cosines):
        values["normals, °"] = np.degrees(np.arccos(cosines.clip(0, 1))).mean()
    return {name: Measured(float(value), len(centres)) for name, value in values.items()}
