"""Paints an atlas, one photo at a time."""

from typing import NamedTuple

import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.meshing.kernels import row
from promptmoge.meshing.raster import barycentric_planes, pixel_range
from promptmoge.meshing.texture.tone import tone_map

_FALLBACK_WEIGHT = 1e-6  # of the vertices' colours, which show only where no photo does
_BLEED = 12  # texels by which the charts' colours are spread outwards, for mipmaps


@kernel
def _span(planes: tuple[float, ...], y: float, left: int, right: int) -> tuple[int, int]:
    """The texels of one row whose centres are inside a triangle with these barycentric planes."""
    bx, by, b0, cx, cy, c0 = planes
    first, last = left + 0.0, right + 0.0
    for slope, offset in ((bx, by * y + b0), (cx, cy * y + c0), (-bx - cx, 1 - (by + cy) * y - b0 - c0)):
        if slope > 1e-12:
            first = max(first, -offset / slope - 1e-6)
        elif slope < -1e-12:
            last = min(last, -offset / slope + 1e-6)
    return int(np.ceil(min(first, right) - 0.5)), int(np.floor(max(last, left) + 0.5))


@kernel
def _mix(values: np.ndarray, a: int, b: int, c: int, column: int, s: float, t: float) -> float:
    return values[a, column] + s * (values[b, column] - values[a, column]) + t * (values[c, column] - values[a, column])


@kernel
def _paint(
    sums: np.ndarray,  # [H, W, 4] weighted colours, and the weights
    texels: np.ndarray,  # [F, 3, 2]
    faces: np.ndarray,  # [F, 3]
    corners: np.ndarray,  # [V, 7] homogeneous place in the photo (0 to 1), blend weight, and three gains
    photo: np.ndarray,  # [h, w, 3] uint8; empty to paint the gains themselves
    maps: np.ndarray,  # the photo's visibility
) -> None:
    height, width = photo.shape[:2]
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if corners[a, 3] + corners[b, 3] + corners[c, 3] <= 0:
            continue
        xs, ys = row(texels[face].T, 0), row(texels[face].T, 1)
        planes = barycentric_planes((xs[0], ys[0]), (xs[1], ys[1]), (xs[2], ys[2]))
        if not abs(planes[0]) + abs(planes[3]) < 1e9:
            continue
        left, right = pixel_range(xs[0], xs[1], xs[2], sums.shape[1])
        for line in range(*pixel_range(ys[0], ys[1], ys[2], sums.shape[0])):
            for column in range(*_span(planes, line + 0.5, left, right)):
                s = planes[0] * (column + 0.5) + planes[1] * (line + 0.5) + planes[2]
                t = planes[3] * (column + 0.5) + planes[4] * (line + 0.5) + planes[5]
                weight = _mix(corners, a, b, c, 3, s, t)
                if height == 0:
                    for channel in range(3):
                        sums[line, column, channel] += weight * _mix(corners, a, b, c, 4 + channel, s, t)
                    sums[line, column, 3] += weight
                    continue
                inverse_depth = 1 / _mix(corners, a, b, c, 2, s, t)
                u, v = _mix(corners, a, b, c, 0, s, t) * inverse_depth, _mix(corners, a, b, c, 1, s, t) * inverse_depth
                if not (0 <= u < 1 and 0 <= v < 1):
                    continue
                map_u, map_v = np.uint32(u * maps.shape[1]), np.uint32(v * maps.shape[0])
                if inverse_depth <= maps[map_v, map_u, 0]:
                    continue
                weight *= maps[map_v, map_u, 1]
                x, y = min(max(u * width - 0.5, 0), width - 1.001), min(max(v * height - 0.5, 0), height - 1.001)
                x0, y0 = np.uint32(x), np.uint32(y)
                x1, y1, across, down = np.uint32(x + 1), np.uint32(y + 1), x - x0, y - y0
                for channel in range(3):
                    upper = (1 - across) * photo[y0, x0, channel] + across * photo[y0, x1, channel]
                    lower = (1 - across) * photo[y1, x0, channel] + across * photo[y1, x1, channel]
                    gain = _mix(corners, a, b, c, 4 + channel, s, t)
                    sums[line, column, channel] += weight * gain * (upper + down * (lower - upper))
                sums[line, column, 3] += weight


@kernel
def _bleed(image: np.ndarray, distance: np.ndarray) -> None:
    """Gives each empty texel near a chart the nearest colour, in two chamfer sweeps. `distance` is 0 on the charts."""
    height, width = distance.shape
    for step in (1, -1):
        for line in range(1 if step > 0 else height - 2, height if step > 0 else -1, step):
            for column in range(1 if step > 0 else width - 2, width if step > 0 else -1, step):
                for v, u in ((line - step, column), (line, column - step)):
                    if distance[v, u] + 1 < distance[line, column]:
                        distance[line, column] = distance[v, u] + 1
                        for channel in range(3):
                            image[line, column, channel] = image[v, u, channel]


class PosedPhoto(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8
    projection: np.ndarray  # [3, 4] with normalised intrinsics
    maps: np.ndarray  # its visibility
    gains: np.ndarray  # [V, 3] that level its exposure at each vertex


class Canvas:
    def __init__(self, vertices: np.ndarray, faces: np.ndarray, texels: np.ndarray, size: tuple[int, int]) -> None:
        self._vertices, self._faces, self._texels = vertices, faces, np.ascontiguousarray(texels)
        self._sums = np.zeros((*size, 4), np.float32)

    def paint(self, photo: PosedPhoto, weights: np.ndarray) -> None:
        """The vertices' blend `weights` [V] and gains are interpolated over the faces."""
        places = self._vertices @ photo.projection[:, :3].T + photo.projection[:, 3]
        corners = np.column_stack([places, weights, photo.gains])
        _paint(self._sums, self._texels, self._faces, corners, np.ascontiguousarray(photo.image), photo.maps)

    def finish(self, colours: np.ndarray, white: float) -> np.ndarray:
        """[H, W, 3] uint8. What no photo showed takes the vertices' [V, 3] levelled `colours`."""
        corners = np.column_stack([self._vertices, np.full(len(colours), _FALLBACK_WEIGHT), colours])
        no_photo, no_maps = np.empty((0, 0, 3), np.uint8), np.empty((0, 0, 3), np.float32)
        _paint(self._sums, self._texels, self._faces, corners, no_photo, no_maps)
        # A chart may be too small to hold any texel's centre.
        columns, lines = self._texels[:, 0].astype(int).T
        empty = self._sums[lines, columns, 3] == 0
        self._sums[lines[empty], columns[empty]] = np.column_stack(
            [colours[self._faces[empty, 0]], np.ones(empty.sum())]
        )

        image = np.full((*self._sums.shape[:2], 3), 128, np.uint8)
        tone_map(self._sums.reshape(-1, 4), white, image.reshape(-1, 3))
        _bleed(image, (self._sums[..., 3] <= 0) * np.uint8(_BLEED))
        return image
