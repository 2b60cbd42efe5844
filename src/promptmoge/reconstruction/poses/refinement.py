"""Pose refinement, coarse then fine: SIFT matches and ICP close the loops, and patch tracks give the precision."""

from collections import defaultdict
from concurrent.futures import Executor
from functools import partial

import numpy as np

from promptmoge.reconstruction.poses.bundle import Bundle, Tracks
from promptmoge.reconstruction.poses.features import Registration, rays_through
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.pairs import Pair, in_sequence, revisits
from promptmoge.reconstruction.poses.patches import track

# For each iteration, what counts as an outlier: for a track in sigmas, and for ICP as a share of depth.
_COARSE = ((300, 0.08), (100, 0.06), (30, 0.04), (10, 0.03), (5, 0.02), (3, 0.015))
_FINE = ((10, 0.015), (4, 0.01), (2, 0.01), (2, 0.01), (2, 0.01))
_MATCHES_PER_PAIR = 40
_MATCH_SIGMA = 0.003  # radians
_MATCH_DEPTH_SIGMA = 0.03
_CORNER_DEPTH_SIGMA = 0.1  # far looser than the sensor, whose errors are smooth and so do not average out
_MIN_DEPTH_WEIGHT = 0.05
_TRACK_GAPS = (1, 2, 4, 8)
_ICP_GAPS = (1, 3)
_MAX_TARGETS = 10
_MIN_TRACKS = 8  # between two frames; fewer may be chance


def _match_tracks(frames: list[Keyframe], registrations: dict[Pair, Registration]) -> list[Tracks]:
    tracks = []
    for (host, target), registration in registrations.items():
        spread = np.linspace(0, len(registration.inliers) - 1, min(len(registration.inliers), _MATCHES_PER_PAIR))
        ours, theirs = registration.inliers[spread.astype(int)].T
        features, seen = frames[host].features, frames[target].features.rays[None, theirs]
        precision = np.full(len(ours), 1 / _MATCH_DEPTH_SIGMA)
        whitening = np.broadcast_to(np.eye(2) / _MATCH_SIGMA, (1, len(ours), 2, 2))
        sensed = np.log(features.depth[ours])
        tracks.append(Tracks(host, features.rays[ours], sensed, precision, np.array([target]), seen, whitening))
    return tracks


def _patch_tracks(bundle: Bundle, host: int, targets: list[int]) -> Tracks | None:
    frame = bundle.frames[host]
    corners, photo = frame.corners, frame.pyramid()
    if len(corners.pixels) < _MIN_TRACKS:
        return None
    scaled = corners._replace(depth=np.exp(bundle.log_depth_scales[host]) * corners.depth)
    zoom = np.exp(bundle.log_focal_scale)
    found = {}
    for target in targets:
        other = bundle.frames[target]
        if frame.repeats(other):
            continue
        cameras = np.array([frame.intrinsics, other.intrinsics]) * [zoom, zoom, 1]
        rays, whitening = track(scaled, (photo, other.pyramid()), cameras, bundle.motion(host, target))
        if whitening.any((1, 2)).sum() >= _MIN_TRACKS:
            found[target] = (zoom * rays, whitening / zoom)
    if not found:
        return None
    seen, whitening = (np.array(part, np.float32) for part in zip(*found.values(), strict=True))
    used = whitening.any((0, 2, 3))
    rays = rays_through(corners.pixels[used], frame.intrinsics)
    precision = np.sqrt(np.maximum(corners.weight[used], _MIN_DEPTH_WEIGHT)) / _CORNER_DEPTH_SIGMA
    sensed = np.log(corners.depth[used, 0])
    return Tracks(host, rays, sensed, precision, np.array(list(found)), seen[:, used], whitening[:, used])


def refine(bundle: Bundle, registrations: dict[Pair, Registration], pool: Executor) -> list[Tracks]:
    """Adjusts the bundle, given the registrations that are known to be right. Returns its patch tracks."""
    frames = bundle.frames
    neighbours = in_sequence(len(frames), _ICP_GAPS)
    bundle.adjust(_match_tracks(frames, registrations), neighbours + revisits(frames, bundle.poses), _COARSE)

    loops = revisits(frames, bundle.poses)
    targets = defaultdict(list)
    for first, second in dict.fromkeys(
        [*in_sequence(len(frames), _TRACK_GAPS[:2]), *loops, *in_sequence(len(frames), _TRACK_GAPS[2:])]
    ):
        targets[first].append(second)
        targets[second].append(first)
    found = pool.map(partial(_patch_tracks, bundle), targets, (own[:_MAX_TARGETS] for own in targets.values()))
    tracks = [own for own in found if own is not None]
    bundle.adjust(tracks, neighbours + loops, _FINE)
    return tracks
