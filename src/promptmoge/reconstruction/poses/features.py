"""SIFT features with depth, and the motion between two frames that they show. Needs no poses."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.camera import rescale
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform

_SIDE = 400  # pixels. Features only bring frames close; patch tracking gives the precision
_MAX_FEATURES = 600
_CONTRAST_THRESHOLD = 0.015  # under half of OpenCV's, for dim rooms
_LOWE_RATIO = 0.8
_HYPOTHESES = 128  # finds three inliers 97 times in 100 when 30 % of matches are right
_INLIER_RADIANS = (0.02, 0.012, 0.008)  # for RANSAC, then for each refit
_INLIER_DEPTH = 0.2  # loose, so that depth which does not suit its photo shows as such
MIN_INLIERS = 12


class Features(NamedTuple):
    rays: np.ndarray  # [N, 2] x/z and y/z
    depth: np.ndarray  # [N]
    descriptors: np.ndarray  # [N, 128] uint8

    def points(self) -> np.ndarray:
        return lift(self.rays, self.depth)


class Registration(NamedTuple):
    motion: np.ndarray  # [4, 4] from the first camera's axes to the second's, in units of the first's depth
    inliers: np.ndarray  # [M, 2] numbers of the features in each frame
    depth_ratio: float  # the second frame's depth over what the first predicts


def lift(rays: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """[..., 3] points from [..., 2] rays and [...] depth."""
    return np.concatenate([rays * depth[..., None], depth[..., None]], -1)


def rays_through(pixels: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    return (pixels - intrinsics[:2, 2]) / intrinsics.diagonal()[:2]


def find_features(grey: np.ndarray, view: DepthMap) -> Features:
    """`grey` is the view's photo; the two may differ in size. Features with no depth are left out."""
    factor = min(1.0, _SIDE / max(grey.shape))
    size = [max(1, round(factor * side)) for side in grey.shape]
    small = cv2.resize(grey, size[::-1], interpolation=cv2.INTER_AREA)
    has_depth = cv2.resize((view.depth > 0).astype(np.uint8), size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    sift = cv2.SIFT.create(_MAX_FEATURES, contrastThreshold=_CONTRAST_THRESHOLD, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(small, has_depth)
    if not keypoints:
        return Features(np.empty((0, 2)), np.empty(0), np.empty((0, 128), np.uint8))
    pixels = np.array([keypoint.pt for keypoint in keypoints]) + 0.5
    columns, rows = (pixels * view.depth.shape[::-1] / size[::-1]).astype(int).T
    depth = view.depth[rows, columns].astype(float)
    rays = rays_through(pixels, rescale(view.intrinsics, view.depth.shape, small.shape))
    return Features(rays[depth > 0], depth[depth > 0], descriptors[depth > 0].astype(np.uint8))


def match(first: Features, second: Features) -> np.ndarray:
    """[M, 2] mutual nearest neighbours that pass Lowe's ratio test."""
    if min(len(first.depth), len(second.depth)) < MIN_INLIERS:
        return np.empty((0, 2), int)
    ours, theirs = (features.descriptors.astype(np.float32) for features in (first, second))
    squared = ours @ (-2 * theirs.T)  # [N, N'] whole numbers, so the same on any BLAS
    squared += (ours**2).sum(1)[:, None]
    squared += (theirs**2).sum(1)
    numbers, nearest = np.arange(len(ours)), squared.argmin(1)
    best = squared[numbers, nearest]
    mutual = best <= squared.min(0)[nearest]
    squared[numbers, nearest] = np.inf
    distinct = best < _LOWE_RATIO**2 * squared.min(1)
    return np.column_stack([numbers, nearest])[mutual & distinct]


def fit_similarity(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Umeyama's fit of [B, M, 3] points: [B, 4, 4] rigid motions in the source's units, and the target's [B] scales."""
    source_centre, target_centre = source.mean(1), target.mean(1)
    source, target = source - source_centre[:, None], target - target_centre[:, None]
    left, _, right = np.linalg.svd(target.mT @ source)
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    scale = np.sqrt(((target**2).sum((1, 2)) + 1e-12) / ((source**2).sum((1, 2)) + 1e-12))
    motions = np.tile(np.eye(4), (len(source), 1, 1))
    motions[:, :3, :3] = left @ right
    motions[:, :3, 3] = target_centre / scale[:, None] - np.einsum("bij,bj->bi", motions[:, :3, :3], source_centre)
    return motions, scale


def reprojection_errors(motion: np.ndarray, points: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """[..., M] in about radians, for [..., 4, 4] motions of [M, 3] points that were seen along [M, 2] rays."""
    moved = motion[..., :3, :3] @ points.T + motion[..., :3, 3:]  # [..., 3, M]
    depth = np.maximum(moved[..., 2, :], 1e-9)
    return np.hypot(moved[..., 0, :] / depth - rays[:, 0], moved[..., 1, :] / depth - rays[:, 1])


def _refit(motion: np.ndarray, points: np.ndarray, rays: np.ndarray) -> np.ndarray:
    turn, shift = cv2.Rodrigues(motion[:3, :3])[0], motion[:3, 3:].copy()
    turn, shift = cv2.solvePnPRefineLM(points, rays, np.eye(3), np.zeros(4), turn, shift)
    return np.block([[cv2.Rodrigues(turn)[0], shift], [0, 0, 0, 1]])


def register(first: Features, second: Features, matches: np.ndarray) -> Registration | None:
    """RANSAC on three-point similarities, refitted to the reprojection error. None if too few matches agree."""
    if len(matches) < MIN_INLIERS:
        return None
    source, target = first.points()[matches[:, 0]], second.points()[matches[:, 1]]
    rays = second.rays[matches[:, 1]]
    triples = np.random.default_rng(0).integers(len(matches), size=(_HYPOTHESES, 3))
    motions, _ = fit_similarity(source[triples], target[triples])
    costs = np.minimum(reprojection_errors(motions, source, rays), _INLIER_RADIANS[0]).sum(1)
    motion = motions[costs.argmin()]
    for tolerance in _INLIER_RADIANS:
        inliers = reprojection_errors(motion, source, rays) < tolerance
        if len(np.unique(rays[inliers], axis=0)) < MIN_INLIERS:  # SIFT repeats a keypoint for each orientation
            return None
        motion = _refit(motion, source[inliers], rays[inliers])
    ratios = target[:, 2] / np.maximum(transform(motion, source)[:, 2], 1e-9)
    depth_ratio = float(np.median(ratios[inliers]))
    inliers &= np.abs(ratios / depth_ratio - 1) < _INLIER_DEPTH
    return Registration(motion, matches[inliers], depth_ratio) if inliers.sum() >= MIN_INLIERS else None
