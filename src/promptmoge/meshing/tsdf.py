"""A truncated signed distance field (Curless and Levoy 1996) on sparse blocks of voxels.

Unlike the usual libraries' update, this one weights each pixel, widens the truncation with the noise, and carves
the free space between the camera and a surface.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.meshing.kernels import apply, row
from promptmoge.meshing.raster import border_fade
from promptmoge.meshing.surface_nets import BLOCK, surface_nets
from promptmoge.types.exceptions import InputError

MAX_BLOCKS = 500_000  # about 6 GB with the mesh
_KEY_BITS = 21  # for each of a block's three coordinates
_KEY_OFFSET = 1 << (_KEY_BITS - 1)
_MIN_BAND, _MAX_BAND = 2.5, 12.0  # voxels on either side of a surface
_BAND_PER_NOISE = 2.5  # standard deviations, so that two frames' copies of one surface merge
MAX_FOOTPRINT = 8.0  # voxels; a pixel that is wider than this is too far away to make a surface
_FREE_SPACE_WEIGHT = 0.2  # a view that misses a thin leg must not outvote one that has it
_BEHIND_FADE = 0.4  # the far share of the band behind a surface, over which its weight falls to 0
_MIN_FACING = 0.2  # cosine; limits how far along its ray a grazing pixel reaches
_NORMALS_SIDE = 320  # normals at the working size are noisier than the surface
_BORDER_FADE = 0.1  # of the longer side
_SMOOTHING = 0.2  # each neighbour's share in the blur
_TILE = 16  # pixels; blocks are culled against the farthest depth in each


@kernel
def _key(x: int, y: int, z: int) -> int:
    return (x + _KEY_OFFSET) << 2 * _KEY_BITS | (y + _KEY_OFFSET) << _KEY_BITS | (z + _KEY_OFFSET)


@kernel
def _touched_blocks(depth: np.ndarray, to_blocks: np.ndarray, pixel_width: float) -> list[int]:
    """Keys, with repeats, of the blocks near each pixel's patch of surface. `pixel_width` is in blocks, at 1 m."""
    keys = [0][:0]
    recent = np.full(1 << 14, -1)  # a direct-mapped cache, which spares the caller most repeats
    last = (0, 0, 0, -1, -1, -1)
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            z = np.float64(depth[v, u])
            if not 0 < z * pixel_width < MAX_FOOTPRINT / BLOCK:
                continue
            x, y, w = apply(to_blocks, ((u + 0.5) * z, (v + 0.5) * z, z))
            reach = 1.5 / BLOCK + z * pixel_width
            low_x, low_y, low_z = int(np.floor(x - reach)), int(np.floor(y - reach)), int(np.floor(w - reach))
            box = (low_x, low_y, low_z, int(np.floor(x + reach)), int(np.floor(y + reach)), int(np.floor(w + reach)))
            if box == last:
                continue
            last = box
            for i in range(box[0], box[3] + 1):
                for j in range(box[1], box[4] + 1):
                    for k in range(box[2], box[5] + 1):
                        key, slot = _key(i, j, k), (i * 1021 + j * 67 + k * 4099) & (len(recent) - 1)
                        if recent[slot] != key:
                            recent[slot] = key
                            keys.append(key)
    return keys


@kernel
def _may_be_seen(centre: tuple[float, float, float], reach: np.ndarray, farthest: np.ndarray) -> bool:
    """Whether a block, with this projected centre and half extent, is in the picture and not behind everything."""
    x, y, z = centre
    near, far = max(z - reach[2], 1e-3), z + reach[2]
    if far <= 0:
        return False
    left = max(min((x - reach[0]) / near, (x - reach[0]) / far) / _TILE, 0.0)
    right = min(max((x + reach[0]) / near, (x + reach[0]) / far) / _TILE, farthest.shape[1] - 1.0)
    top = max(min((y - reach[1]) / near, (y - reach[1]) / far) / _TILE, 0.0)
    bottom = min(max((y + reach[1]) / near, (y + reach[1]) / far) / _TILE, farthest.shape[0] - 1.0)
    for v in range(int(top), int(np.floor(bottom)) + 1):
        for u in range(int(left), int(np.floor(right)) + 1):
            if farthest[v, u] > near:
                return True
    return False


@kernel
def _integrate(
    sums: np.ndarray,  # [N, 8, 8, 8] weighted distances, in bands
    weights: np.ndarray,  # [N, 8, 8, 8]
    blocks: np.ndarray,  # [N, 3]
    projection: np.ndarray,  # [3, 4] from voxels to homogeneous pixels
    frame: np.ndarray,  # [H, W, 3] depth, weight, and one over the band's length along the ray
    farthest: np.ndarray,  # [H / 16, W / 16] the deepest end of a band in each tile
) -> None:
    half = (BLOCK - 1) / 2
    reach = np.empty(3)
    for axis in range(3):
        reach[axis] = half * (abs(projection[axis, 0]) + abs(projection[axis, 1]) + abs(projection[axis, 2]))
    height, width = frame.shape[:2]
    for block in range(len(blocks)):
        x0, y0, z0 = row(blocks, block)
        x0, y0, z0 = BLOCK * x0, BLOCK * y0, BLOCK * z0
        if not _may_be_seen(apply(projection, (x0 + half, y0 + half, z0 + half)), reach, farthest):
            continue
        for i in range(BLOCK):
            for j in range(BLOCK):
                x, y, start = apply(projection, (x0 + i, y0 + j, z0))
                for k in range(BLOCK):
                    z = start + k * projection[2, 2]
                    inverse = 1 / z
                    u, v = (x + k * projection[0, 2]) * inverse, (y + k * projection[1, 2]) * inverse
                    if not (z > 0 and 0 <= u < width and 0 <= v < height):
                        continue
                    column, line = np.uint32(u), np.uint32(v)
                    signed = (frame[line, column, 0] - z) * frame[line, column, 2]
                    if signed <= -1:
                        continue
                    # What lies behind a surface is a guess, and thin things end there.
                    behind = min(1.0, (1 + signed) / _BEHIND_FADE)
                    weight = frame[line, column, 1] * (_FREE_SPACE_WEIGHT if signed > 1 else behind * behind)
                    sums[block, i, j, k] += weight * min(signed, 1.0)
                    weights[block, i, j, k] += weight


@kernel
def _blurred(field: np.ndarray, axis: int, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Mixes each voxel with its two neighbours along an axis, across which lie the blocks `before` and `after`."""
    stride = BLOCK ** (2 - axis)
    wrap, flat = (BLOCK - 1) * stride, field.reshape(len(field), BLOCK**3)
    result = np.empty_like(flat)
    for block in range(len(flat)):
        for voxel in range(BLOCK**3):
            place, own = voxel >> 3 * (2 - axis) & BLOCK - 1, flat[block, voxel]
            if place > 0:
                first = flat[block, voxel - stride]
            else:
                first = flat[before[block], voxel + wrap] if before[block] >= 0 else own
            if place < BLOCK - 1:
                second = flat[block, voxel + stride]
            else:
                second = flat[after[block], voxel - wrap] if after[block] >= 0 else own
            result[block, voxel] = own + _SMOOTHING * (first + second - 2 * own)
    return result.reshape(field.shape)


def _coordinates(keys: np.ndarray) -> np.ndarray:
    return (keys[:, None] >> np.array([2 * _KEY_BITS, _KEY_BITS, 0]) & (2 * _KEY_OFFSET - 1)) - _KEY_OFFSET


def _facing(view: DepthMap) -> np.ndarray:
    """[H, W]: metres along the surface's normal for each metre of depth."""
    coarse = view.trusted().reduced(_NORMALS_SIDE)
    facing = np.abs(np.einsum("ijk,ijk->ij", coarse.points(), coarse.normals())) / np.maximum(coarse.depth, 1e-6)
    known = (coarse.depth > 0).astype(np.float32)
    facing = (cv2.blur(facing, (3, 3)) + 1e-3) / (cv2.blur(known, (3, 3)) + 2e-3)
    return cv2.resize(facing.clip(_MIN_FACING, 1), view.depth.shape[::-1])


class Update(NamedTuple):
    projection: np.ndarray
    frame: np.ndarray
    farthest: np.ndarray


class Volume:
    def __init__(
        self,
        views: Iterable[DepthMap],
        voxel: float,
        *,
        typical_depth: float = 2.0,
        noise: float = 0.0,
        bounds: np.ndarray | None = None,
    ) -> None:
        """Makes room around the surfaces of all views, so that each can also carve what another put there.

        `noise` is the depth's standard deviation in metres at `typical_depth`. `bounds` [2, 3] crops the volume.
        """
        self.voxel, self._typical_depth, self._noise = voxel, typical_depth, noise
        found: set[int] = set()
        for view in views:
            to_blocks = view.pose[:3] / (BLOCK * voxel)
            to_blocks[:, :3] = to_blocks[:, :3] @ np.linalg.inv(view.intrinsics)
            found.update(_touched_blocks(view.trusted().depth, to_blocks, 1 / (view.intrinsics[0, 0] * BLOCK * voxel)))
            if len(found) > MAX_BLOCKS and bounds is None:
                break
        self._keys = np.sort(np.fromiter(found, np.int64))
        if bounds is not None:
            low, high = np.floor(bounds / (BLOCK * voxel))
            blocks = _coordinates(self._keys)
            self._keys = self._keys[((blocks >= low) & (blocks <= high)).all(1)]
        if len(self._keys) > MAX_BLOCKS:
            raise InputError(f"the scan is too large for voxels of {voxel:.3g} m; choose a larger --voxel")
        self._blocks = _coordinates(self._keys)
        self._sums = np.zeros((len(self._keys), BLOCK, BLOCK, BLOCK), np.float32)
        self._weights = np.zeros_like(self._sums)

    def prepare(self, view: DepthMap) -> Update:
        """The half of `integrate` that leaves the volume alone, so that other threads may do it."""
        assert view.weight is not None
        facing = _facing(view)
        distance = np.maximum(view.depth * np.float32(1 / self._typical_depth), np.float32(0.5))
        noise = self._noise * distance * np.sqrt(distance)  # between a LiDAR's linear growth and stereo's square
        noise = np.maximum(noise, view.depth * np.float32(0.5 / view.intrinsics[0, 0]))  # from the pixels' own width
        band = (_BAND_PER_NOISE * noise).clip(_MIN_BAND * self.voxel, _MAX_BAND * self.voxel) / facing
        weight = view.weight * border_fade(view.depth.shape, _BORDER_FADE) * facing * (view.depth > 0) / distance**2
        frame = cv2.merge([view.depth, weight.astype(np.float32), (1 / band).astype(np.float32)])

        reached = ((view.depth + band) * (weight > 0)).astype(np.float32)
        farthest = cv2.dilate(reached, np.ones((_TILE, _TILE), np.uint8), anchor=(0, 0))[::_TILE, ::_TILE].copy()
        projection = view.intrinsics @ np.linalg.inv(view.pose)[:3] * [self.voxel, self.voxel, self.voxel, 1]
        return Update(projection, frame, farthest)

    def apply(self, update: Update) -> None:
        _integrate(self._sums, self._weights, self._blocks, *update)

    def integrate(self, view: DepthMap, weight: np.ndarray) -> None:
        self.apply(self.prepare(replace(view, weight=weight)))

    def smooth(self) -> None:
        """A normalised convolution: well-seen voxels overrule doubtful neighbours and fill unknown ones, which
        removes shards, and closes the cracks that flying pixels leave along outlines."""
        steps = np.eye(3, dtype=int)
        neighbours = [(self._find(self._blocks - step), self._find(self._blocks + step)) for step in steps]

        def blurred(field: np.ndarray) -> np.ndarray:
            for axis, (before, after) in enumerate(neighbours):
                field = _blurred(field, axis, before, after)
            return field

        self._sums = blurred(self._sums)
        self._weights = blurred(self._weights)
        # The known space grew by a voxel, in which open borders curl. Taking that back makes it a closing.
        kept = blurred((self._weights == 0).astype(np.float32)) == 0
        self._sums *= kept
        self._weights *= kept

    def _find(self, blocks: np.ndarray) -> np.ndarray:
        """[N] indices of the blocks at these [N, 3] positions, or -1."""
        keys = _key.py_func(*blocks.T)
        index = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[index] == keys, index, -1)

    def is_free(self, points: np.ndarray) -> np.ndarray:
        """[N]: whether the views saw empty space at these [N, 3] points."""
        blocks, within = np.divmod(np.rint(points / self.voxel).astype(np.int64), BLOCK)
        index = self._find(blocks)
        return (index >= 0) & (self._sums[index, *within.T] > 0.95 * self._weights[index, *within.T])

    def mesh(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Vertices [V, 3], faces [F, 3], and the weight of the observations at each vertex [V]."""
        if not len(self._keys):
            return np.empty((0, 3)), np.empty((0, 3), np.int32), np.empty(0, np.float32)
        neighbours = np.column_stack([self._find(self._blocks + offset) for offset in product((0, 1), repeat=3)])
        with np.errstate(invalid="ignore"):
            distance = self._sums / self._weights
        vertices, faces, cells = surface_nets(distance, self._blocks, neighbours)
        return vertices * self.voxel, faces, self._weights.ravel()[cells]
