"""Feature tracks from photos alone: RootSIFT, mutual nearest neighbours, and an epipolar check of each pair."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_SIDE = 960  # pixels; OpenCV's SIFT works at twice this
_MAX_FEATURES = 5000
_CONTRAST_THRESHOLD = 0.01  # a quarter of OpenCV's, for dim rooms
_MATCHED_PHOTOS = 4  # after each one; views further apart seldom match
_LOWE_RATIO = 0.8
_MAX_EPIPOLAR_ERROR = 0.0015  # of the photo's longer side
_MIN_PAIR_MATCHES = 20  # fewer fit an epipolar geometry by chance


class Keypoints(NamedTuple):
    places: np.ndarray  # [P, 2] x and y, in lengths of the photo's longer side
    descriptors: np.ndarray  # [D, 128] float32 of unit length
    place_numbers: np.ndarray  # [D]; SIFT describes a place once for each of its orientations


class Observations(NamedTuple):
    """One row for each time that a point is seen."""

    photos: np.ndarray  # [M] numbers
    points: np.ndarray  # [M] numbers, from 0 with no gaps
    places: np.ndarray  # [M, 2] as in `Keypoints`

    def kept(self, keep: np.ndarray) -> "Observations":
        """These rows, less the points that are then seen only once. The points are numbered anew."""
        sightings = np.bincount(self.points, keep)
        keep = keep & (sightings[self.points] > 1)
        _, points = np.unique(self.points[keep], return_inverse=True)
        return Observations(self.photos[keep], points, self.places[keep])


def find_keypoints(image: np.ndarray) -> Keypoints:
    longer_side = max(image.shape)
    size = [max(1, round(side * min(1, _SIDE / longer_side))) for side in image.shape[1::-1]]
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
    sift = cv2.SIFT.create(contrastThreshold=_CONTRAST_THRESHOLD, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(grey, None)
    if not keypoints:
        return Keypoints(np.empty((0, 2)), np.empty((0, 128), np.float32), np.empty(0, int))
    # The largest survive a change of view, and are spread evenly; the strongest crowd on the most contrasty surface.
    kept = np.argsort([-keypoint.size for keypoint in keypoints], kind="stable")[:_MAX_FEATURES]
    histograms = histograms[kept]
    pixels, place_numbers = np.unique([keypoints[number].pt for number in kept], axis=0, return_inverse=True)
    places = (pixels + 0.5) / size * image.shape[1::-1] / longer_side
    descriptors = np.sqrt(histograms / np.maximum(histograms.sum(1, keepdims=True), 1))
    return Keypoints(places, descriptors, place_numbers.ravel())


def _matches(first: Keypoints, second: Keypoints) -> np.ndarray:
    """[K, 2] numbers of places in each."""
    none = np.empty((0, 2), int)
    if min(len(first.places), len(second.places)) < _MIN_PAIR_MATCHES:
        return none
    cosines = torch.from_numpy(first.descriptors) @ torch.from_numpy(second.descriptors).T  # [D, D']
    top, numbers = (x.numpy() for x in cosines.topk(2))
    (best, runner_up), nearest = top.T, numbers[:, 0]
    distinct = 1 - best < _LOWE_RATIO**2 * (1 - runner_up)  # the squared distance is 2 - 2 cosine
    mutual = best >= cosines.amax(0).numpy()[nearest]
    pairs = np.column_stack([first.place_numbers, second.place_numbers[nearest]])
    pairs = np.unique(pairs[distinct & mutual], axis=0)
    if len(pairs) < _MIN_PAIR_MATCHES:
        return none
    matched = (_SIDE * first.places[pairs[:, 0]], _SIDE * second.places[pairs[:, 1]])
    fundamental, inliers = cv2.findFundamentalMat(*matched, cv2.FM_RANSAC, _SIDE * _MAX_EPIPOLAR_ERROR, 0.999)
    if fundamental is None or np.count_nonzero(inliers) < _MIN_PAIR_MATCHES:
        return none
    return pairs[inliers.ravel() > 0]


def find_tracks(keypoints: Sequence[Keypoints]) -> Observations:
    """Chains the matches between each photo and the next few, in order of time."""
    counts = [len(found.places) for found in keypoints]
    starts = np.cumsum([0, *counts])
    links = [np.empty((0, 2), int)]
    for first in range(len(keypoints)):
        for second in range(first + 1, min(first + 1 + _MATCHED_PHOTOS, len(keypoints))):
            links.append(_matches(keypoints[first], keypoints[second]) + starts[[first, second]])
    ends = np.concatenate(links).T  # [2, K]
    graph = coo_array((np.ones(ends.shape[1]), ends), shape=(starts[-1], starts[-1]))
    _, points = connected_components(graph, directed=False)

    photos = np.repeat(np.arange(len(keypoints)), counts)
    every_place = Observations(photos, points, np.concatenate([found.places for found in keypoints]))
    # A chain that meets one photo twice holds a wrong match.
    _, groups, sizes = np.unique(points * len(keypoints) + photos, return_inverse=True, return_counts=True)
    return every_place.kept(sizes[groups] == 1)
