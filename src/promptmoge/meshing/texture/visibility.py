"""Which pixels of a photo show the mesh."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.meshing.raster import border_fade, project, rasterise

SIDE = 480  # pixels; visibility is judged at about this size
HIDDEN = 1.025  # a point this many times as far as the mesh's nearest surface is behind it
_OUTLINE_STEP = 0.05  # of the depth, within three pixels
_OUTLINE_FADE, _BORDER_FADE = 0.008, 0.04  # shares of the longer side
_RIM_PIXELS = 3
_DISAGREEMENT = 1.07  # ratio of the frame's own depth and the mesh's
_FADED, _OCCLUDED, _MISSED = 0.1, 0.01, 0.15  # weights, never 0: a doubtful photo is better than none


class Visibility(NamedTuple):
    pixels: np.ndarray  # [V, 3] each vertex's position in these maps, and its inverse depth
    maps: np.ndarray  # [h, w, 2] the least inverse depth that is not hidden, and the weight of the photo's colour


def visibility(view: DepthMap, vertices: np.ndarray, faces: np.ndarray) -> Visibility:
    """`view` is about `SIDE` pixels wide."""
    height, width = view.depth.shape
    side, window = max(height, width), np.ones((3, 3), np.uint8)
    pixels = project(vertices, view.intrinsics, view.pose)
    inverse, _ = rasterise(pixels, faces, (height, width))
    nearest, farthest = cv2.dilate(inverse, window), cv2.erode(inverse, window)

    # The mesh's outlines are never exactly the photo's, so colours near them may belong to the other side.
    on_outline = farthest < (1 - _OUTLINE_STEP) * nearest
    clearance = cv2.distanceTransform(np.uint8(~on_outline), cv2.DIST_L2, 3)
    weight = np.minimum(_FADED + clearance / (_OUTLINE_FADE * side), 1)
    weight *= border_fade((height, width), _BORDER_FADE)

    # The frame's own depth shows what the mesh lacks, such as a passer-by, and where the mesh is too fat.
    ratio = view.depth * inverse
    occluded = cv2.dilate(np.uint8((ratio > 0) & (ratio < 1 / _DISAGREEMENT)), window, iterations=3)
    weight[cv2.blur(255 * occluded, (3, 3)) > 0] *= _OCCLUDED
    weight[ratio > _DISAGREEMENT] *= _MISSED
    limit = np.where(on_outline, inverse, farthest) / np.float32(HIDDEN)
    # On an outline such a pixel is surely background, so the rim had better take its neighbours' colour.
    beyond = cv2.dilate(view.depth, window) * inverse > _DISAGREEMENT
    limit[beyond & (clearance < _RIM_PIXELS) & (inverse > nearest / _DISAGREEMENT)] = np.inf
    return Visibility(pixels, cv2.merge([limit, cv2.blur(weight, (3, 3))]))
