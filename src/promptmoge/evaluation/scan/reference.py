"""A scan's reference: cameras and points from its photos alone. The app's poses only start the adjustment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from promptmoge.evaluation.scan.bundle import Bundle, adjust, ray_directions, triangulate
from promptmoge.evaluation.scan.tracks import Keypoints, Observations, find_tracks
from promptmoge.types.exceptions import InputError

MIN_POINTS = 30  # for a photo's pose and scale to be known
_MIN_PHOTOS = 3
# Reprojection errors, as shares of the photo's longer side: a thousandth is 2 pixels of a phone's photo.
_MAX_ERRORS = (0.02, 0.003, 0.001)  # of an observation, in each round of adjustment
_CAUCHY_SHARE = 1 / 3  # of that limit
_MAX_MEAN_ERROR = 0.0006  # of a point that is scored
# Such a point's depth is good to about 0.2 %, a few times better than a phone's LiDAR.
_MIN_SIGHTINGS, _MIN_PARALLAX_DEGREES = 3, 8.0


class ReferenceView(NamedTuple):
    """In a world of its own, whose scale means nothing."""

    pose: np.ndarray  # [4, 4] camera to world
    places: np.ndarray  # [K, 2] x and y, in lengths of the photo's longer side
    depths: np.ndarray  # [K]


def _parallaxes(bundle: Bundle) -> np.ndarray:
    """[P] degrees between each point's two most different rays, by two sweeps for the farthest."""
    seen = bundle.seen
    directions = ray_directions(seen, bundle.intrinsics, bundle.poses)
    _, firsts = np.unique(seen.points, return_index=True)
    starts = np.searchsorted(np.sort(seen.points), np.arange(len(firsts)))
    farthest = firsts
    for _ in range(2):
        cosines = (directions * directions[farthest][seen.points]).sum(1)
        farthest = np.lexsort((cosines, seen.points))[starts]
    return np.degrees(np.arccos(cosines[farthest].clip(-1, 1)))


def _require_points(seen: Observations, photos: int, cause: str) -> None:
    enough = np.count_nonzero(np.bincount(seen.photos) >= MIN_POINTS)
    if enough < _MIN_PHOTOS:
        raise InputError(f"{cause}: only {enough} of {photos} photos have {MIN_POINTS} points to score by")


def _adjusted(tracks: Observations, intrinsics: np.ndarray, poses: np.ndarray) -> Bundle:
    """Each round triangulates all the tracks afresh, so that better poses win back what worse ones lost."""
    for max_error in _MAX_ERRORS:
        seen = tracks.kept(triangulate(tracks, intrinsics, poses).errors() < max_error)
        _require_points(seen, len(poses), "the poses do not fit the photos, or the camera hardly moves")
        bundle = adjust(triangulate(seen, intrinsics, poses), _CAUCHY_SHARE * max_error)
        poses = bundle.poses
    return bundle


def build_reference(keypoints: Sequence[Keypoints], intrinsics: np.ndarray, poses: np.ndarray) -> list[ReferenceView]:
    """From photos in order of time, their [N, 3, 3] intrinsics in the keypoints' units, and rough [N, 4, 4] poses."""
    tracks = find_tracks(keypoints)
    sightings = np.bincount(tracks.points)
    tracks = tracks.kept(sightings[tracks.points] >= _MIN_SIGHTINGS)
    _require_points(tracks, len(poses), "too little texture, or too little overlap between photos")

    poses = poses.copy()
    poses[:, :3, 3] -= np.median(poses[:, :3, 3], axis=0)  # far from the origin, rounding would spoil the rays
    bundle = _adjusted(tracks, intrinsics, poses)
    seen = bundle.seen
    sightings = np.bincount(seen.points)
    mean_errors = np.bincount(seen.points, bundle.errors()) / sightings
    is_firm = (sightings >= _MIN_SIGHTINGS) & (mean_errors < _MAX_MEAN_ERROR)
    _require_points(seen.kept(is_firm[seen.points]), len(poses), "the photos are too blurred, or their lens unknown")
    is_firm &= _parallaxes(bundle) >= _MIN_PARALLAX_DEGREES
    _require_points(
        seen.kept(is_firm[seen.points]), len(poses), "too little baseline (walk sideways; do not just turn)"
    )

    depths, views = bundle.in_cameras()[:, 2], []
    for number, pose in enumerate(bundle.poses):
        rows = (seen.photos == number) & is_firm[seen.points]
        views.append(ReferenceView(pose, seen.places[rows], depths[rows]))
    return views
