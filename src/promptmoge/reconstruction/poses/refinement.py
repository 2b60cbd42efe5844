"""Pose refinement, coarse then fine: SIFT matches and ICP close the loops, and patch tracks give the precision."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from promptmoge.reconstruction.poses.bundle import Bundle, Priors, Tracks
from promptmoge.reconstruction.poses.comparison import OUTLINE_CONFLICT, compare
from promptmoge.reconstruction.poses.features import rays_through
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.matching import Measurement
from promptmoge.reconstruction.poses.pairs import Pair, evenly, in_sequence, landmarks, revisits
from promptmoge.reconstruction.poses.patches import track
from promptmoge.reconstruction.workers import in_parallel

# For each iteration, what counts as an outlier: for a track in sigmas, and for ICP as a share of depth.
_COARSE = ((300, 0.08), (100, 0.06), (30, 0.04), (10, 0.03), (5, 0.02), (3, 0.015))
_FINE = ((10, 0.015), (4, 0.01), (2, 0.01))
_TRACK_OUTLIER = 2
_FINAL = ((_TRACK_OUTLIER, 0.01),) * 3
_MATCHES_PER_PAIR = 40  # enough to bring patches within reach
_MATCH_SIGMA = 0.003  # radians
_MATCH_DEPTH_SIGMA = 0.03  # of depth
_CORNER_DEPTH_SIGMA = 0.05  # far looser than the sensor, whose errors are smooth and so do not average out
_FIRST_TRACK_WEIGHT, _CORRELATION = 1 / 3, 5  # chosen on scans from Apple devices and a HoloLens
_MIN_DEPTH_WEIGHT = 0.05  # a corner beyond the sensor's range still fixes a turn
_NEAR_GAPS, _WIDE_GAPS = (1, 2), (4, 8)
_ICP_GAPS = (1, 3)
_MAX_TARGETS = 10
_MIN_TRACKS = 8  # between two frames; fewer may be chance
_MAX_TRACK_ERROR = 20  # sigmas
_SURFACE_FLOOR, _MAX_SURFACE_ERROR = 0.0002, 0.05  # of depth
_WRONG_MOTION_SCALE = 0.05  # more than a device's tracking and its sensor differ
_TRACK_FLOOR = 50  # sigmas, so that a handful of tracks makes no gain
_MISREAD_DEPTH, _MISREAD_SHARE = 0.05, 0.12  # off by this share of depth, at this share of the tracks


def _match_tracks(frames: list[Keyframe], measured: dict[Pair, Measurement]) -> list[Tracks]:
    tracks = []
    for (host, target), found in measured.items():
        ours, theirs = np.transpose(evenly(list(found.inliers), _MATCHES_PER_PAIR))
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


def _track_targets(count: int, loops: list[Pair]) -> dict[int, list[int]]:
    """Where to look for each frame's patches: close by, where the scan returns, then further along."""
    targets, marks = defaultdict(list), set(landmarks(count).tolist())
    along = set(in_sequence(count, _NEAR_GAPS + _WIDE_GAPS))
    for pair in dict.fromkeys([*in_sequence(count, _NEAR_GAPS), *loops, *in_sequence(count, _WIDE_GAPS)]):
        for host, target in (pair, pair[::-1]):
            if pair in along or target in marks:
                targets[host].append(target)
    return {host: others[:_MAX_TARGETS] for host, others in targets.items()}


def _track_weight(bundle: Bundle, tracks: list[Tracks]) -> float:
    """Less, the more the tracks' errors exceed their noise.

    The excess is rolling shutter and distortion. It does not average out, and at full weight it bends the scan.
    """
    errors = [bundle.triangulate(own, _TRACK_OUTLIER)[0] for own in evenly(tracks, 20)]
    sigmas = np.median(np.concatenate(errors)) if errors else 1
    return float(1 / np.clip(_CORRELATION * sigmas**2, 1, 30))


class Refinement(NamedTuple):
    frames: list[Keyframe]  # with their focal lengths and depth rescaled
    poses: np.ndarray
    motion_scale: float  # from the capture's positions to these
    worthwhile: bool  # fitting noise gains a little even on exact poses, and would only make them worse
    summary: str
    misread: list[int]  # frames whose depth their own tracks contradict


def _tracks_improve(before: list[np.ndarray], after: list[np.ndarray]) -> bool:
    """A little over the whole scan, or a lot for one host."""
    old, new = (
        np.array([np.minimum(own, _MAX_TRACK_ERROR).sum() + _TRACK_FLOOR for own in errors])
        for errors in (before, after)
    )
    return bool(old.sum() > 1.1 * new.sum() or (old > 1.5 * new).any())


def _surfaces_improve(before: Bundle, after: Bundle, pairs: list[Pair]) -> bool:
    errors = []
    for bundle in (before, after):
        distances = np.concatenate([[0], *(bundle.contacts(*pair).distances for pair in pairs)])
        errors.append(np.minimum(np.abs(distances), _MAX_SURFACE_ERROR).mean() + _SURFACE_FLOOR)
    return bool(errors[0] > 1.2 * errors[1])


def _misread(bundle: Bundle, tracks: list[Tracks], offsets: list[np.ndarray]) -> list[int]:
    """Frames whose sensor is far from many triangulated tracks, while the frames around it are not.

    Glass, mirrors and long range mislead a sensor for many frames in a row, and those are worth keeping.
    """
    shares = {}
    for own, offset in zip(tracks, offsets, strict=True):
        confident = own.depth_precision**2 > 0.5 / _CORNER_DEPTH_SIGMA**2
        if confident.sum() >= 4 * _MIN_TRACKS:
            shares[own.host] = np.mean(np.abs(offset[confident]) > _MISREAD_DEPTH)
    misread = []
    for host, share in shares.items():
        around = [shares[host + gap] for gap in (-1, 1) if host + gap in shares]
        if len(around) == 2 and share > _MISREAD_SHARE + 3 * max(around):
            others = (host - 1, host + 1)
            fits = (compare(bundle.frames[host], bundle.frames[n], bundle.motion(host, n)) for n in others)
            if all(fit.conflict > 2 * OUTLINE_CONFLICT for fit in fits):  # or else the tracks are at fault
                misread.append(host)
    return misread


def refine(frames: list[Keyframe], poses: np.ndarray, priors: Priors, measured: dict[Pair, Measurement]) -> Refinement:
    """`measured` has only pairs whose matches are known to be right."""
    start, bundle = Bundle(frames, poses, priors), Bundle(frames, poses, priors)
    neighbours = in_sequence(len(frames), _ICP_GAPS)
    bundle.adjust(_match_tracks(frames, measured), neighbours + revisits(frames, bundle.poses), _COARSE)

    loops = revisits(frames, bundle.poses)
    targets = _track_targets(len(frames), loops)
    found = in_parallel(lambda host: _patch_tracks(bundle, host, targets[host]), targets)
    tracks = [own for own in found if own is not None]
    bundle.track_weight = _FIRST_TRACK_WEIGHT
    bundle.adjust(tracks, neighbours + loops, _FINE)
    bundle.track_weight = _track_weight(bundle, tracks)
    bundle.adjust(tracks, neighbours + loops, _FINAL)

    start.track_weight = bundle.track_weight = 1
    before, after = ([own.triangulate(one, _TRACK_OUTLIER) for one in tracks] for own in (start, bundle))
    worthwhile = _tracks_improve([errors for errors, _ in before], [errors for errors, _ in after])
    worthwhile |= any(_surfaces_improve(start, bundle, pairs) for pairs in (neighbours, loops))
    worthwhile |= abs(bundle.log_motion_scale) > _WRONG_MOTION_SCALE
    furthest = 1000 * np.linalg.norm((bundle.poses - poses)[:, :3, 3], axis=1).max()
    summary = f"Refined the poses by up to {furthest:,.0f} mm, with tracks from {len(tracks)} of {len(frames)} photos."

    focal_scale = float(np.exp(bundle.log_focal_scale)) if priors.free_focal else 1.0
    scales = np.exp(bundle.log_depth_scales).tolist()
    rescaled = [frame.rescaled(focal_scale, scale) for frame, scale in zip(frames, scales, strict=True)]
    motion_scale = float(np.exp(bundle.log_motion_scale))
    misread = _misread(bundle, tracks, [offsets for _, offsets in after])
    return Refinement(rescaled, bundle.poses, motion_scale, worthwhile, summary, misread)
