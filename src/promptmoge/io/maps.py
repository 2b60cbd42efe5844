"""Depth and confidence files: PNG, NPY, EXR and TIFF, recognised by their content."""

from typing import IO

import cv2
import numpy as np

from promptmoge.io.reading import Source, open_picture, read_all, reading
from promptmoge.types import checks
from promptmoge.types.exceptions import InputError

_FARTHEST_MEDIAN = 15.0  # metres; phones reach 5, so beyond this the integers are unlikely to be millimetres


def _decode_npy(file: IO[bytes]) -> np.ndarray:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in "bfiu" or not 0 < np.prod(shape, dtype=float) <= checks.MAX_PIXELS:
        raise InputError(f"an array of {dtype} with shape {shape} is not a map of numbers within the size limit")
    file.seek(0)
    return np.load(file, allow_pickle=False)


def _decode_exr(file: IO[bytes]) -> np.ndarray:
    import OpenEXR

    low, high = OpenEXR.File(file, header_only=True).header()["dataWindow"]
    checks.check_size(int(high[1]) - int(low[1]) + 1, int(high[0]) - int(low[0]) + 1, "map")
    file.seek(0)
    channels = {name: channel.pixels for name, channel in OpenEXR.File(file, separate_channels=True).channels().items()}
    channels.pop("A", None)
    if "Z" in channels:
        return channels["Z"]
    # Writers that insist on colour repeat the map, or leave the other channels empty.
    return np.dstack([pixels for pixels in channels.values() if pixels.any()] or list(channels.values()))


def _decode_with_opencv(file: IO[bytes]) -> np.ndarray:
    """For what Pillow lacks: float64 TIFF and 16-bit colour PNG."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    array = cv2.imdecode(np.frombuffer(read_all(file, 8 * checks.MAX_PIXELS), np.uint8), cv2.IMREAD_UNCHANGED)
    if array is None:
        raise ValueError("not a whole picture")
    return array


def _decode_picture(file: IO[bytes], what: str) -> np.ndarray:
    picture = open_picture(file, what)
    if picture.format in ("HEIF", "MPO", "JPEG") and what == "depth":
        raise InputError(
            "this is a photo, not a depth map. The depth inside a Portrait photo is relative, not metres; "
            + checks.LIDAR_APPS
        )
    picture.load()
    if picture.format == "PNG" and picture.mode in ("RGB", "RGBA"):
        file.seek(0)
        return _decode_with_opencv(file)
    return np.asarray(picture.convert("RGB") if picture.mode in ("P", "LA") else picture)


def _decode(file: IO[bytes], what: str) -> np.ndarray:
    """One [h, w] channel, in the type that the file has."""
    decoders = {
        b"\x93NUM": _decode_npy,
        b"v/1\x01": _decode_exr,
        b"II*\0": _decode_with_opencv,
        b"MM\0*": _decode_with_opencv,
    }
    decode = decoders.get(file.read(4))
    file.seek(0)
    array = decode(file) if decode else _decode_picture(file, what)
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    if array.ndim == 3 and array.shape[2] <= 4:
        if not all(np.array_equal(array[..., 0], array[..., c], equal_nan=True) for c in range(min(array.shape[2], 3))):
            raise InputError(f"this is a colour picture, but the {what} must be one channel of measurements")
        array = array[..., 0]
    return array


def read_depth(path: Source, unit: float | None = None) -> np.ndarray:
    """[h, w] metres, 0 where there is no reading. `unit` is metres per stored value; by default integers are
    millimetres and floats are metres."""
    if unit is not None and not unit > 0:
        raise InputError("the depth's unit must be above 0")
    with reading(path, "depth") as file:
        stored = _decode(file, "depth")
        if stored.dtype.itemsize == 1:
            return checks.check_depth(stored)  # which refuses it
        if stored.dtype.kind == "f":
            return checks.check_depth(stored * np.float32(unit) if unit else stored)
        saturated = stored == np.iinfo(stored.dtype).max
        depth = checks.check_depth(np.where(saturated, 0, stored * (unit or 0.001)))
        if unit is None and (median := np.median(depth[depth > 0])) > _FARTHEST_MEDIAN:
            raise InputError(
                f"implausible units: as millimetres, the median depth is {median:.1f} m. "
                "Give the metres per value with --depth-unit"
            )
        return depth


def read_confidence(path: Source, grid: tuple[int, ...]) -> np.ndarray:
    with reading(path, "confidence") as file:
        return checks.check_confidence(_decode(file, "confidence"), grid)
