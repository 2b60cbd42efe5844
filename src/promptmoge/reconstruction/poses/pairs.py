"""Which frames to compare: a fixed number for each, so that the work grows in step with the scan."""

from typing import TypeVar

import numpy as np
from scipy.spatial import KDTree

from promptmoge.reconstruction.poses.keyframe import Keyframe

T = TypeVar("T")
Pair = tuple[int, int]  # the earlier frame, then the later

_REVISITS = 2  # partners of each frame from other moments of the scan
_SAME_VISIT = 5  # frames
_CANDIDATES = 48
_WORDS = 1024
_MAX_LANDMARKS = 80


def in_sequence(count: int, gaps: tuple[int, ...]) -> list[Pair]:
    return [(first, first + gap) for gap in gaps for first in range(count - gap)]


def evenly(items: list[T], most: int) -> list[T]:
    """A sample from all along the list."""
    return [items[number] for number in np.linspace(0, len(items) - 1, min(len(items), most)).astype(int)]


def landmarks(count: int) -> np.ndarray:
    """The frames that others may return to. With their number bounded, so is the fill-in of a sparse solve."""
    return np.arange(0, count, -(-count // _MAX_LANDMARKS))


def _other_visits(frame: int, ranked: np.ndarray, most: int) -> list[Pair]:
    """The best of the ranked frames, each from a visit of its own."""
    taken = [frame]
    for other in ranked.tolist():
        if len(taken) <= most and all(abs(other - known) >= _SAME_VISIT for known in taken):
            taken.append(other)
    return [(min(frame, other), max(frame, other)) for other in taken[1:]]


def revisits(frames: list[Keyframe], poses: np.ndarray) -> list[Pair]:
    """Landmarks from other moments that, by these poses, look at the same place from a like direction."""
    ranges, looks = np.array([frame.range for frame in frames]), poses[:, :3, 2]
    centres = poses[:, :3, 3] + ranges[:, None] * looks
    keys = np.hstack([centres / np.median(ranges), looks])
    marks = landmarks(len(frames))
    distances, nearest = KDTree(keys[marks]).query(keys, _CANDIDATES, distance_upper_bound=1.0)
    found = (_other_visits(n, marks[nearest[n, np.isfinite(distances[n])]], _REVISITS) for n in range(len(frames)))
    return sorted({pair for pairs in found for pair in pairs})


def lookalikes(frames: list[Keyframe]) -> list[Pair]:
    """For each frame, the landmark from another moment whose photo is most alike, by a tf-idf bag of visual words."""
    share = -(-_WORDS // len(frames))
    generator = np.random.default_rng(0)
    words = np.concatenate([generator.permutation(frame.features.descriptors)[:share] for frame in frames])
    if not len(words):
        return []
    words = generator.permutation(words)[:_WORDS].astype(np.float32)
    half_lengths = (words**2).sum(1) / 2
    counts = np.zeros((len(frames), len(words)), np.float32)
    for number, frame in enumerate(frames):
        nearest = (frame.features.descriptors.astype(np.float32) @ words.T - half_lengths).argmax(1)
        counts[number] = np.bincount(nearest, minlength=len(words))
    bags = np.sqrt(counts) * np.log((len(frames) + 1) / np.maximum((counts > 0).sum(0), 1)).astype(np.float32)
    bags /= np.maximum(np.linalg.norm(bags, axis=1, keepdims=True), 1e-9)
    marks = landmarks(len(frames))
    ranked = marks[np.argsort(-bags @ bags[marks].T, kind="stable")]
    found = (_other_visits(n, ranked[n], 1) for n in range(len(frames)))
    return sorted({pair for pairs in found for pair in pairs})
