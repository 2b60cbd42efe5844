"""View selection: for each frame, the others that see the same surfaces sharply and from a useful baseline."""

import zlib
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform

MAX_SOURCES = 6
_SAMPLES_ACROSS = 16
_CANDIDATES = 24  # by where they stand and look; as many again come from around the frame in time
_BEST_ANGLE, _WIDE_ANGLE = np.radians(6), np.radians(22)  # of triangulation: precision rises, then matching fails
_MIN_ANGLE = np.radians(0.4)  # below this, a pose's error is as large as the parallax
_REDUNDANCY = 1.5  # how much a chosen view lowers the worth of the next on the same side of the same points
_MIN_GAIN = 0.01


class Summary(NamedTuple):
    """All that selection keeps of a frame."""

    pose: np.ndarray
    intrinsics: np.ndarray  # [3, 3] normalised
    points: np.ndarray  # [N, 3] in the world
    sharpness: float
    size: tuple[int, ...]
    photo: int  # a checksum; a stalled video repeats a photo under poses that move on


def summarise(view: DepthMap) -> Summary:
    assert view.image is not None
    samples = DepthMap(view.depth, view.intrinsics, view.pose).reduced(_SAMPLES_ACROSS)
    points = transform(view.pose, samples.points()[samples.depth > 0].astype(float))
    # Fine detail over coarser detail, which depends on blur more than on what the photo shows.
    grey = cv2.pyrDown(cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY))
    fine, coarse = (
        cv2.norm(cv2.Laplacian(level, cv2.CV_16S), cv2.NORM_L1) / level.size for level in (grey, cv2.pyrDown(grey))
    )
    intrinsics = view.intrinsics / [[view.depth.shape[1]], [view.depth.shape[0]], [1]]
    return Summary(view.pose, intrinsics, points, fine / max(coarse, 1e-6), view.depth.shape, zlib.crc32(grey.data))


def _worth(reference: Summary, source: Summary) -> tuple[np.ndarray, np.ndarray]:
    """[N] from 0 to 1 for each of the reference's points, and the [N, 3] unit direction of its parallax."""
    seen = transform(np.linalg.inv(source.pose), reference.points) @ source.intrinsics.T
    depth = seen[:, 2:]
    inside = ((seen[:, :2] > 0) & (seen[:, :2] < depth)).all(1)
    rays = np.stack([reference.points - view.pose[:3, 3] for view in (reference, source)])
    distances = np.maximum(np.linalg.norm(rays, axis=2), 1e-6)
    parallax = np.subtract(*(rays / distances[..., None]))
    angle = np.maximum(np.linalg.norm(parallax, axis=1), 1e-9)
    baseline = np.minimum(angle / _BEST_ANGLE, 1) * np.exp(-((angle / _WIDE_ANGLE) ** 2)) * (angle > _MIN_ANGLE)
    same_scale = distances.min(0) / distances.max(0)
    sharpness = min(1.0, source.sharpness / max(reference.sharpness, 1e-6))
    return inside * baseline * same_scale * sharpness**2 * (source.photo != reference.photo), parallax / angle[:, None]


def _choose(reference: Summary, candidates: list[Summary]) -> list[int]:
    """Greedy, with diminishing returns. Views from opposite sides complement each other: each sees what an outline
    hides from the other."""
    worths, directions = map(np.array, zip(*(_worth(reference, source) for source in candidates), strict=True))
    covered, chosen = np.zeros_like(worths), list[int]()
    for _ in range(MAX_SOURCES):
        gains = (worths / (1 + _REDUNDANCY * covered)).mean(1)
        gains[chosen] = 0
        best = int(gains.argmax())
        if gains[best] < _MIN_GAIN:
            break
        chosen.append(best)
        covered += worths[best] * (0.6 + 0.4 * (directions * directions[best]).sum(2))
    return chosen


def select_sources(summaries: list[Summary]) -> list[list[int]]:
    """For each frame, the numbers of its source views, best first; none if nothing gives it a baseline."""
    places = np.array([[*view.pose[:3, 3], *np.median(view.points, 0)] for view in summaries])
    count = len(summaries)
    nearby = KDTree(places).query(places, range(1, min(_CANDIDATES, count) + 1))[1]
    # Doubling steps reach a baseline even in a video, whose nearest frames all stand in one place.
    steps = np.unique(np.geomspace(1, 128, _CANDIDATES // 2).round().astype(int))
    sources = []
    for number, reference in enumerate(summaries):
        candidates = np.unique([*nearby[number], *(number + steps), *(number - steps)])
        candidates = candidates[(candidates >= 0) & (candidates < count)]
        sources.append(candidates[_choose(reference, [summaries[n] for n in candidates])].tolist())
    return sources
