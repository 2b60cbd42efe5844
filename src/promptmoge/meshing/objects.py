"""Finds the thing that a scan circles, and cuts it from what it stands on.

The cameras' axes meet at it. What fills the pictures' margins is its surroundings: the floor or table, and any wall.
"""

from collections.abc import Collection
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import rigid, transform
from promptmoge.meshing.evidence import Evidence
from promptmoge.meshing.surface import Geometry, choose_voxel, fuse_surface
from promptmoge.meshing.topology import bounds_by_group, compact, components, face_neighbours, half_edges
from promptmoge.types.capture import Y_UP
from promptmoge.types.exceptions import InputError

_MIN_SPREAD = 0.03  # mean squared sine between the cameras' axes and their mean: an arc of about 35°
_AIMED = np.cos(np.radians(30))
_MARGIN, _MIDDLE = 0.6, 0.35  # from a picture's centre, where its edge is 1
_PLANE_TOLERANCE = 0.015  # of the typical depth
_MIN_PLANE_SHARE = 0.08  # of the margins' pixels
_SEARCH_TRIANGLES = 60_000


class _Site(NamedTuple):
    to_site: np.ndarray  # [4, 4] into axes where the support is y = 0, with the cameras' focus above the origin
    radius: float  # of the cameras' circle
    roughness: float  # of the support, in metres
    middles: np.ndarray  # [N, 3] what the pictures' middles show
    walls: list[np.ndarray]  # [4] each: a unit normal towards the object, and an offset


def _refuse(evidence: Evidence, cause: str) -> InputError:
    return InputError(
        f"{evidence.scan.capture.source}: found no object: {cause}. Leave out --object for the whole scene"
    )


def _focus(poses: np.ndarray) -> np.ndarray | None:
    """[3] the point nearest to all the optical axes of [N, 4, 4] poses, if most cameras do look at it."""
    eyes, axes = poses[:, :3, 3], poses[:, :3, 2]
    across = np.eye(3) - axes[:, :, None] * axes[:, None]  # [N, 3, 3] projectors
    if np.linalg.eigvalsh(across.mean(0))[0] < _MIN_SPREAD:
        return None
    focus = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, eyes))
    aimed = np.einsum("ni,ni->n", focus - eyes, axes) > _AIMED * np.linalg.norm(focus - eyes, axis=1)
    return focus if aimed.mean() > 0.6 else None


def _oriented_points(views: Collection[DepthMap], nearest: float, farthest: float) -> tuple[np.ndarray, np.ndarray]:
    """Some [N, 3] points and normals, from between these distances to the pictures' centres."""
    points, normals = [], []
    for view in views:
        rows, columns = (np.abs(np.linspace(-1, 1, side)) for side in view.depth.shape)
        distance = np.maximum(rows[:, None], columns)
        chosen = np.flatnonzero((distance >= nearest) & (distance <= farthest) & (view.depth > 0))
        chosen = chosen[:: 1 + len(chosen) * len(views) // 20_000]
        points.append(transform(view.pose, view.points().reshape(-1, 3)[chosen]))
        normals.append(view.normals().reshape(-1, 3)[chosen] @ view.pose[:3, :3].T)
    return np.concatenate(points), np.concatenate(normals)


def _largest_plane(points: np.ndarray, normals: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """By RANSAC on oriented points, then least squares: the plane [4], and which points [N] lie on it."""
    tried = slice(None, None, 1 + len(points) // 200)
    planes = np.column_stack([normals[tried], -np.einsum("ni,ni->n", normals[tried], points[tried])])
    plane = planes[(np.abs(points @ planes[:, :3].T + planes[:, 3]) < tolerance).sum(0).argmax()]
    for _ in range(4):
        inliers = np.abs(points @ plane[:3] + plane[3]) < tolerance
        centred = points[inliers] - points[inliers].mean(0)
        normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
        normal *= np.copysign(1, normal @ plane[:3])
        plane = np.r_[normal, -normal @ points[inliers].mean(0)]
    return plane, inliers


def _walls(points: np.ndarray, normals: np.ndarray, tolerance: float) -> list[np.ndarray]:
    """The one or two large upright planes that face the origin."""
    walls: list[np.ndarray] = []
    left = np.abs(normals[:, 1]) < 0.3
    while len(walls) < 2 and left.mean() > _MIN_PLANE_SHARE:
        plane, inliers = _largest_plane(points[left], normals[left], tolerance)
        if inliers.sum() < _MIN_PLANE_SHARE * len(points) or plane[3] < tolerance:
            break
        walls.append(plane)
        left[np.flatnonzero(left)[inliers]] = False
    return walls


def _survey(evidence: Evidence) -> _Site:
    views = [evidence.thumbnails[name] for name in evidence.scan.poses]
    poses = np.array([view.pose for view in views])
    focus = _focus(poses)
    if focus is None:
        raise _refuse(evidence, "the cameras do not circle one thing")
    radius = float(np.median(np.linalg.norm(poses[:, :3, 3] - focus, axis=1)))
    tolerance = _PLANE_TOLERANCE * evidence.scan.typical_depth

    points, normals = _oriented_points(views, _MARGIN, 1)
    level = (normals[:, 1] > 0.9) & (np.linalg.norm((points - focus)[:, ::2], axis=1) < radius)
    if level.sum() < max(0.02 * len(points), 10):
        raise _refuse(evidence, "the photos do not show what it stands on")
    plane, inliers = _largest_plane(points[level], normals[level], tolerance)
    turn = Rotation.align_vectors(Y_UP, plane[:3])[0]
    to_site = rigid(turn, -turn.apply(focus - (focus @ plane[:3] + plane[3]) * plane[:3]))
    points = transform(to_site, points)
    roughness = float(points[level][inliers, 1].std())
    middles = transform(to_site, _oriented_points(views, 0, _MIDDLE)[0])
    return _Site(to_site, radius, roughness, middles, _walls(points, turn.apply(normals), tolerance))


def _main_pieces(vertices: np.ndarray, faces: np.ndarray, site: _Site, clearance: float) -> np.ndarray:
    """The faces of the piece that the pictures' middles show most, and of loose parts within its footprint."""
    if not len(faces):
        return faces
    vertices, local_faces, _ = compact(vertices, faces)
    piece = components(*half_edges(local_faces), len(vertices))
    gaps, nearest = KDTree(vertices).query(site.middles[site.middles[:, 1] > clearance])
    votes = np.bincount(piece[nearest[gaps < site.radius / 20]], minlength=piece.max() + 1)
    low, high = bounds_by_group(piece, vertices)
    main = votes > 0.3 * votes.max()
    if not main.any():
        return faces[:0]
    start, end = low[main].min(0) * (1, 0, 1), high[main].max(0)  # down to the floor: a top may hide its legs' joints
    slack = 0.15 * (end - start).max()
    within = ((low > start - slack) & (high < end + slack)).all(1) & (high[:, 1] > 3 * clearance)
    # A loose part is a leg or a slat: it all but touches the rest, or it stands on the floor.
    gaps = KDTree(vertices[main[piece]]).query(vertices, distance_upper_bound=slack / 2)[0]
    within &= (np.bincount(piece, np.isfinite(gaps)) > 0) | (low[:, 1] < 2 * clearance)
    return faces[(main | within)[piece[local_faces[:, 0]]]]


def _cut_out(evidence: Evidence, geometry: Geometry, site: _Site, voxel: float) -> Geometry:
    """In the site's axes."""
    vertices, clearance = transform(site.to_site, geometry.vertices), 1.5 * voxel + 2 * site.roughness
    reach = np.linalg.norm(vertices[:, ::2], axis=1) / site.radius
    allowed = (vertices[:, 1] > clearance) & (reach < 1)
    faces = _main_pieces(vertices, geometry.faces[allowed[geometry.faces].any(1)], site, clearance)
    if len(faces) and (
        reach[faces].max() > 0.95 or any((vertices[faces] @ w[:3] + w[3] < 0).any() for w in site.walls)
    ):
        for wall in site.walls:  # it is joined to one
            allowed &= vertices @ wall[:3] + wall[3] > clearance
        faces = _main_pieces(vertices, geometry.faces[allowed[geometry.faces].any(1)], site, clearance)
    if not len(faces):
        raise _refuse(evidence, "nothing stands where the cameras look")
    vertices, faces, kept = compact(vertices, faces)

    # The feet were cut off above the floor's noise. Their rims move under the nearest part above, and down to it.
    on_border = np.zeros(len(vertices), bool)
    on_border[faces[face_neighbours(faces) < 0]] = True
    below = vertices[:, 1] <= clearance
    vertices[below] = vertices[~below][KDTree(vertices[~below]).query(vertices[below])[1]]
    vertices[below & on_border, 1] = 0
    return Geometry(vertices, faces, geometry.importance[kept])


def fuse_object(evidence: Evidence, voxel: float | None, triangles: int) -> tuple[Geometry, float, np.ndarray]:
    """The object in the evidence's world, the voxel size, and the motion [4, 4] that stands it on the origin, with its
    sides along the axes and the side that was scanned first towards +Z."""
    site = _survey(evidence)
    from_site, coarse = np.linalg.inv(site.to_site), 2 * choose_voxel(evidence, whole_scan=False)
    around = from_site[:3, 3] + site.radius * np.array([[-1, -0.2, -1], [1, 3, 1]])
    found = _cut_out(evidence, fuse_surface(evidence, coarse, _SEARCH_TRIANGLES, around), site, coarse).vertices

    # Parts too thin for the first pass may stick out of what it found, or carry it.
    found = np.vstack([found, found * (1, 0, 1)])
    found, voxel = transform(from_site, found), voxel or choose_voxel(evidence, whole_scan=False)
    slack = 0.15 * np.ptp(found, axis=0).max() + 2 * coarse
    bounds = np.array([found.min(0) - slack, found.max(0) + slack])
    geometry = _cut_out(evidence, fuse_surface(evidence, voxel, triangles, bounds), site, voxel)

    (x, z), _, degrees = cv2.minAreaRect(geometry.vertices[:, ::2].astype(np.float32))
    first_eye = transform(site.to_site, next(iter(evidence.thumbnails.values())).pose[:3, 3]) - (x, 0, z)
    turns = [Rotation.from_euler("y", degrees + quarter, degrees=True) for quarter in (0, 90, 180, 270)]
    turn = max(turns, key=lambda turn: turn.apply(first_eye)[2])
    to_base = rigid(turn, -turn.apply([x, 0, z])) @ site.to_site
    return geometry._replace(vertices=transform(from_site, geometry.vertices)), voxel, to_base
