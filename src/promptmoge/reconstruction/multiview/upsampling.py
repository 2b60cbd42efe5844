"""From the working size to the photo's."""

import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.multiview import grids
from promptmoge.reconstruction.multiview.jumps import JUMP, enlarge, jumps
from promptmoge.reconstruction.multiview.kernels import likeness
from promptmoge.reconstruction.multiview.view import inverse_depth

_REACH = 2  # working pixels


@kernel
def _choose_sides(depth: np.ndarray, image: np.ndarray, photo: np.ndarray, pixels: np.ndarray, out: np.ndarray) -> None:
    """Joint bilateral upsampling of the label, near or far; that of the depth itself would make flying pixels."""
    height, width = depth.shape
    for number in range(len(pixels)):
        y, x = pixels[number, 0], pixels[number, 1]
        v, u = (y + 0.5) * height / photo.shape[0] - 0.5, (x + 0.5) * width / photo.shape[1] - 0.5
        top, left = max(int(v + 1) - _REACH, 0), max(int(u + 1) - _REACH, 0)
        bottom, right = min(int(v + 1) + _REACH, height), min(int(u + 1) + _REACH, width)
        near, far = np.inf, 0.0
        for row in range(top, bottom):
            for column in range(left, right):
                near, far = min(near, depth[row, column]), max(far, depth[row, column])
        near_votes = near_total = far_votes = far_total = 0.0
        for row in range(top, bottom):
            for column in range(left, right):
                weight = likeness(photo, y, x, image, row, column) / (1 + (row - v) ** 2 + (column - u) ** 2)
                if 2 * depth[row, column] < near + far:
                    near_votes, near_total = near_votes + weight, near_total + weight * depth[row, column]
                else:
                    far_votes, far_total = far_votes + weight, far_total + weight * depth[row, column]
        out[y, x] = near_total / near_votes if near_votes > far_votes else far_total / far_votes


def upsample(view: DepthMap, model: np.ndarray, whole_model: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """The view's depth at the photo's size. Wherever that is enough, it is the model's there, rescaled.

    `model` is the model's depth at the view's size.
    """
    assert view.image is not None
    if whole_model.shape == view.depth.shape:
        return view.depth
    depth = 1 / inverse_depth(view.depth)
    whole, changed = enlarge(depth, 1 / inverse_depth(model), whole_model)
    outlines = grids.nearest(changed & grids.grow(jumps(depth, JUMP * depth), 1), whole.shape)
    _choose_sides(depth, view.image, photo, np.ascontiguousarray(np.argwhere(outlines)), whole)
    return whole * (whole_model > 0)
