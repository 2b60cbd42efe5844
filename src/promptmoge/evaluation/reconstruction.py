"""Fuses a video's depth maps, and compares the surface with the truth's, fused along the same poses."""

import numpy as np

from promptmoge.evaluation.measures import Measured
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.meshing.tsdf import Volume, o3d

VOXEL = 0.04
Surface = tuple[np.ndarray, np.ndarray]  # vertices and faces


def fused(maps: list[DepthMap]) -> Surface:
    volume = Volume(maps, VOXEL)
    for depth_map in maps:
        volume.integrate(depth_map, depth_map.on_surface(), None)
    return volume.mesh()[:2]


def closest(points: np.ndarray, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Each point's distance from the surface, and the surface's normal there."""
    scene = o3d.t.geometry.RaycastingScene()
    scene.add_triangles(o3d.core.Tensor(np.float32(surface[0])), o3d.core.Tensor(np.uint32(surface[1])))
    found = scene.compute_closest_points(o3d.core.Tensor(np.float32(points)))
    return np.linalg.norm(found["points"].numpy() - points, axis=1), found["primitive_normals"].numpy()


def f_score(one_way: np.ndarray, other_way: np.ndarray, within: float) -> float:
    precision, recall = np.mean(one_way < within), np.mean(other_way < within)
    return float(2 * precision * recall / max(precision + recall, 1e-12))


def compare(ours: Surface, truth: Surface) -> dict[str, Measured]:
    if not len(ours[1]) or not len(truth[1]):
        return {}
    centres = ours[0][ours[1]].mean(1)
    (accuracy, normals), (completeness, _) = closest(centres, truth), closest(truth[0][truth[1]].mean(1), ours)
    values = {f"F@{cm} cm": f_score(accuracy, completeness, cm / 100) for cm in (2, 5)}
    values |= {"accuracy, cm": 100 * accuracy.mean(), "completeness, cm": 100 * completeness.mean()}
    if len(cosines := np.abs((normals * closest(centres, ours)[1]).sum(1))[accuracy < 0.02]):
        values["normals, °"] = np.degrees(np.arccos(cosines[np.isfinite(cosines)].clip(0, 1))).mean()
    return {name: Measured(float(value), len(centres)) for name, value in values.items()}
