"""Depth PNGs and point clouds. Nothing of the input files' metadata is carried over."""

from pathlib import Path

import cv2
import numpy as np

_VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])
_POINTS_AT_ONCE = 2**18


def write_png(path: Path, picture: np.ndarray) -> None:
    """Grey or RGB. OpenCV's encoder is several times faster than Pillow's."""
    _, encoded = cv2.imencode(".png", picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    path.write_bytes(encoded.data)


def _jpeg(image: np.ndarray, quality: int, *more: int) -> bytes:
    options = (cv2.IMWRITE_JPEG_QUALITY, quality, *more)
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def write_jpeg(path: Path, image: np.ndarray) -> None:
    """Nearly lossless, with colour at full resolution."""
    path.write_bytes(_jpeg(image, 97, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444))


def texture_jpeg(image: np.ndarray) -> bytes:
    """A third of `write_jpeg`'s size, for files that are sent around."""
    return _jpeg(image, 88)


def linear_colours(colours: np.ndarray) -> np.ndarray:
    """0 to 1, from uint8 sRGB."""
    level = np.arange(256) / 255
    return np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)[colours]


def table_text(line: str, rows: np.ndarray) -> str:
    """One %-formatted line for each row; several times faster than `numpy.savetxt`."""
    return (line + "\n") * len(rows) % tuple(rows.ravel().tolist())


def normal_colours(normal: np.ndarray) -> np.ndarray:
    """uint8, with -1 at 0 and 1 at 255."""
    return cv2.convertScaleAbs(normal, alpha=127.5, beta=127.5)


def millimetres(depth: np.ndarray) -> np.ndarray:
    """uint16, with 0 for unknown and for what lies beyond 65.535 m."""
    rounded = depth * 1000
    rounded[~((np.rint(rounded, out=rounded) > 0) & (rounded <= 65535))] = 0
    return rounded.astype(np.uint16)


def write_cloud(path: Path, points: np.ndarray, colours: np.ndarray, keep: np.ndarray, comment: str) -> None:
    """A binary PLY of the kept ones of [..., 3] points, in row-major order."""
    points, colours, keep = points.reshape(-1, 3), colours.reshape(-1, 3), keep.ravel()
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment {comment}",
        f"element vertex {np.count_nonzero(keep)}",
    ]
    header += [f"property float {axis}" for axis in "xyz"] + [f"property uchar {c}" for c in ("red", "green", "blue")]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        for top in range(0, len(keep), _POINTS_AT_ONCE):
            rows = slice(top, top + _POINTS_AT_ONCE)
            vertices = np.empty(keep[rows].shape, _VERTEX)
            vertices["position"], vertices["colour"] = points[rows], colours[rows]
            file.write(vertices.view(f"V{_VERTEX.itemsize}")[keep[rows]].data)
