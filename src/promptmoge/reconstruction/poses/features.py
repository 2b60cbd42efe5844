"""Spots that can be recognised from one photo to the next. They pin what a bare floor's depth leaves free."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap

_MOST = 500
_DISTINCT = 0.7  # a match must be this much nearer than the runner-up
_FEWEST_MATCHES = 12


class Features(NamedTuple):
    points: np.ndarray  # [N, 3] in the camera's axes
    descriptors: np.ndarray  # [N, 128] uint8


def find_features(image: np.ndarray, depth_map: DepthMap, trust: np.ndarray) -> Features:
    """All three have one size. Spots on outlines are left out, as they slide with the viewpoint."""
    away_from_outlines = cv2.erode((trust > 0).astype(np.uint8), np.ones((5, 5), np.uint8))
    sift = cv2.SIFT.create(_MOST, enable_precise_upscale=True)
    spots, descriptors = sift.detectAndCompute(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), away_from_outlines)
    pixels = np.array([(*spot.pt, 0.5) for spot in spots]).reshape(-1, 3) + 0.5
    depth = depth_map.depth[pixels[:, 1].astype(int), pixels[:, 0].astype(int)]
    points = pixels @ np.linalg.inv(depth_map.intrinsics).T * depth[:, None]
    return Features(points, descriptors.astype(np.uint8) if spots else np.empty((0, 128), np.uint8))


def match(first: Features, second: Features) -> np.ndarray:
    """[N, 2, 3]: the same spots in each camera's axes; none if there are too few to believe."""
    if min(len(first.points), len(second.points)) < _FEWEST_MATCHES:
        return np.empty((0, 2, 3))
    candidates = cv2.BFMatcher().knnMatch(
        first.descriptors.astype(np.float32), second.descriptors.astype(np.float32), 2
    )
    found = [
        (first.points[a.queryIdx], second.points[a.trainIdx])
        for a, b in candidates
        if a.distance < _DISTINCT * b.distance
    ]
    return np.array(found) if len(found) >= _FEWEST_MATCHES else np.empty((0, 2, 3))
