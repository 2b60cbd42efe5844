"""A frame as stereo needs it, and the geometry between two such frames."""

from dataclasses import dataclass

import cv2
import numpy as np

from promptmoge.geometry.camera import rescale
from promptmoge.geometry.compiled import kernel
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.multiview import grids
from promptmoge.reconstruction.multiview.kernels import project_row

_BLUR = 0.8  # pixels; takes out the noise and aliasing that interpolation cannot follow
_TEXTURE_WINDOW = (9, 9)
_FAINT = 2.0  # grey levels; fainter texture is not magnified further
TEXTURE_UNIT = 32  # levels of int8 for one standard deviation
_MIN_BOUND = 0.015  # of depth; no phone's LiDAR is better than this over a whole frame
_USUAL_BOUND = 0.02  # for a model with no error head
_UNSUPPORTED_BOUND = 0.3  # where no confident reading is near, the depth is little more than a guess
_SAME_SURFACE = 0.02  # of depth; pixels further apart are not interpolated


@dataclass(frozen=True)
class CoarseView:
    """A frame's geometry on the coarse grid, [h, w], where depth is searched and smoothed."""

    intrinsics: np.ndarray  # [3, 3] divided by the photo's width and height
    pose: np.ndarray  # [4, 4] camera to world
    prior: np.ndarray  # [h, w] inverse depth, as far as it is known
    bound: np.ndarray  # [h, w] its uncertainty, as a share of it

    def _on_grid(self, size: tuple[int, ...]) -> np.ndarray:
        """[3, 3] intrinsics that give array indices, in which pixel centres are whole numbers."""
        return rescale(self.intrinsics, (1, 1), size) - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]

    def transfer(self, size: tuple[int, ...], source: "CoarseView", source_size: tuple[int, ...]) -> np.ndarray:
        """[3, 4]: takes a pixel's (column, row, 1, inverse depth) to homogeneous indices in the source."""
        motion = np.linalg.inv(source.pose) @ self.pose
        matrix = source._on_grid(source_size) @ motion[:3]
        matrix[:, :3] = matrix[:, :3] @ np.linalg.inv(self._on_grid(size))
        return matrix

    def parallax(self, source: "CoarseView") -> np.ndarray:
        """[h, w] coarse pixels that each point moves, between the two views, for a unit of inverse depth."""
        size, (x, y, z) = (
            self.prior.shape,
            self._on_grid(self.prior.shape) @ (np.linalg.inv(self.pose) @ source.pose)[:3, 3],
        )
        rows, columns = (np.arange(side, dtype=np.float32) for side in size)
        return np.sqrt(np.square(x - z * columns) + np.square(y - z * rows)[:, None], dtype=np.float32)

    def compare(self, own: np.ndarray, source: "CoarseView", other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Carries [h, w] inverse depth into a source, which has its own, `other`.

        Returns the source's inverse depth there over the point's: above 1 where something hides the point, and 0
        outside the source. Also the flat index of the source's pixel.
        """
        ratio, index = np.zeros_like(own), np.zeros(own.shape, np.int32)
        _compare(own, other, self.transfer(own.shape, source, other.shape).astype(np.float32), ratio, index)
        return ratio, index


@dataclass(frozen=True)
class StereoView(CoarseView):
    """The model's depth as the prior, and the photo for matching, which runs at the working size, [H, W]."""

    image: np.ndarray  # [H, W, 3] uint8
    grey: np.ndarray  # [H, W] uint8, slightly blurred
    texture: np.ndarray  # [H, W] int8, less the local mean and over the local contrast, so blind to exposure
    coarse_image: np.ndarray  # [h, w, 3] uint8

    @staticmethod
    def of(view: DepthMap) -> "StereoView":
        assert view.image is not None
        grey = cv2.GaussianBlur(cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), _BLUR)
        detail = grey - cv2.blur(grey, _TEXTURE_WINDOW)
        contrast = cv2.sqrt(cv2.blur(detail * detail, _TEXTURE_WINDOW) + _FAINT**2)
        texture = np.rint(np.clip(TEXTURE_UNIT * detail / contrast, -127, 127)).astype(np.int8)
        coarse = view.resized(grids.coarse_size(view.depth.shape))
        assert coarse.image is not None
        intrinsics = rescale(view.intrinsics, view.depth.shape, (1, 1))
        prior = inverse_depth(coarse.depth)
        return StereoView(
            intrinsics, view.pose, prior, _bound(coarse), view.image, cv2.convertScaleAbs(grey), texture, coarse.image
        )


def inverse_depth(depth: np.ndarray) -> np.ndarray:
    """Pixels with no depth, which L masks as sky, count as the farthest."""
    return 1 / np.where(depth > 0, depth, depth.max())


def supported(weight: np.ndarray) -> np.ndarray:
    """Where the sensor supports the depth: its weight, with the cracks that flying pixels leave closed up."""
    return ~grids.grow(~grids.grow(weight > 0, 3), 3)


def _bound(coarse: DepthMap) -> np.ndarray:
    assert coarse.weight is not None
    if coarse.uncertainty is None:
        bound = _USUAL_BOUND / np.maximum(coarse.weight, 0.25) ** 2
    else:
        bound = coarse.uncertainty * inverse_depth(coarse.depth)
    floor = np.where(supported(coarse.weight), np.float32(_MIN_BOUND), np.float32(_UNSUPPORTED_BOUND))
    return np.clip(np.nan_to_num(bound, nan=1), floor, 1)


@kernel
def _compare(own: np.ndarray, other: np.ndarray, transfer: np.ndarray, ratio: np.ndarray, index: np.ndarray) -> None:
    places = np.empty((3, own.shape[1]), np.float32)
    right_edge, bottom_edge = np.float32(other.shape[1] - 1), np.float32(other.shape[0] - 1)
    for y in range(own.shape[0]):
        project_row(transfer, y, own[y], places)
        for x in range(own.shape[1]):
            u, v = places[0, x], places[1, x]
            if not (u >= 0 and v >= 0 and u < right_edge and v < bottom_edge):
                continue
            left, top = np.uint32(np.int32(u)), np.uint32(np.int32(v))
            across, down = u - np.float32(left), v - np.float32(top)
            right, bottom = np.uint32(left + 1), np.uint32(top + 1)
            upper = other[top, left] + across * (other[top, right] - other[top, left])
            lower = other[bottom, left] + across * (other[bottom, right] - other[bottom, left])
            found = upper + down * (lower - upper)
            row, column = np.uint32(top + (down > 0.5)), np.uint32(left + (across > 0.5))
            if abs(found - other[row, column]) > _SAME_SURFACE * found:
                found = other[row, column]
            ratio[y, x] = found / (places[2, x] * own[y, x])
            index[y, x] = np.int64(row) * other.shape[1] + np.int64(column)
