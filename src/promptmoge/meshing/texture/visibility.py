"""Which pixels of a photo show the mesh."""

from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.meshing.raster import border_fade, project, rasterise

SIDE = 480  # pixels; visibility is judged at about this size
_HIDDEN = 1.025  # a point this many times as far as the mesh's nearest surface is behind it
_OUTLINE_STEP = 0.05  # of the depth, within three pixels
_OUTLINE_FADE, _BORDER_FADE, _RIM_FADE = 0.008, 0.04, 0.03  # shares of the longer side
_DISAGREEMENT = 1.07  # ratio of the frame's own depth and the mesh's
_FADED, _OCCLUDED, _MISSED = 0.1, 0.01, 0.15  # weights, never 0: a doubtful photo is better than none
_RIM_PIXELS, _RIM_STEP = 2, 1.2  # a rim has something this many times as far beside it
_RIM_COSINE = 0.55  # the least on the outline itself
_MIN_COSINE = -0.1  # smoothed normals may point slightly away from a photo that does see the vertex
_WINDOW = np.ones((3, 3), np.uint8)


class Visibility(NamedTuple):
    pixels: np.ndarray  # [V, 3] each vertex's position in these maps, and its inverse depth
    maps: np.ndarray  # [h, w, 3] the least inverse depth that is seen; the colour's weight; the least viewing cosine


def visibility(view: DepthMap, vertices: np.ndarray, faces: np.ndarray) -> Visibility:
    """`view` is about `SIDE` pixels wide."""
    side, pixels = max(view.depth.shape), project(vertices, view.intrinsics, view.pose)
    inverse = rasterise(pixels, faces, view.depth.shape)[0]
    np.divide(1, view.depth, inverse, where=(inverse == 0) & (view.depth > 0))  # the mesh's border is no outline
    nearest, farthest = cv2.dilate(inverse, _WINDOW), cv2.erode(inverse, _WINDOW)

    # The mesh's outlines are never exactly the photo's, so colours near them may belong to the other side.
    on_outline = farthest < (1 - _OUTLINE_STEP) * nearest
    clearance = cv2.distanceTransform((~on_outline).astype(np.uint8), cv2.DIST_L2, 3)
    weight = np.minimum(_FADED + clearance / (_OUTLINE_FADE * side), 1) * border_fade(inverse.shape, _BORDER_FADE)
    limit = np.where(on_outline, inverse, farthest) / np.float32(_HIDDEN)

    # The frame's own depth shows what the mesh lacks, such as a passer-by, and where the mesh is too fat.
    ratio = view.depth * inverse
    occluded = ((ratio > 0) & (ratio < 1 / _DISAGREEMENT)).astype(np.uint8)
    weight[cv2.dilate(occluded, _WINDOW, iterations=4) > 0] *= _OCCLUDED
    missed = ratio > _DISAGREEMENT
    weight[missed] *= _MISSED

    # A rim had better take its neighbours' colour than the background's. That threatens where the photo's depth is
    # the background's, and where the surface turns away, since one wrong pixel is then smeared over all of its side.
    on_rim = inverse > _RIM_STEP * cv2.erode(inverse, _WINDOW, iterations=round(_RIM_FADE * side))
    limit[on_rim & missed & (clearance < _RIM_PIXELS)] = np.inf
    min_cosine = np.where(on_rim, _RIM_COSINE * (1 - clearance / (_RIM_FADE * side)), _MIN_COSINE).clip(_MIN_COSINE)
    return Visibility(pixels, cv2.merge([limit, cv2.blur(weight, (3, 3)), min_cosine]))
