"""Depth and confidence files: PNG, NPY, EXR and TIFF, recognised by their content."""

from typing import IO

import cv2
import numpy as np

from promptmoge.io.reading import decoding, open_picture, read_all, reading
from promptmoge.types import checks
from promptmoge.types.exceptions import InputError, UnitError
from promptmoge.types.source import Source

MILLIMETRE = 0.001
_UNITS = {"metres": 1.0, "centimetres": 0.01, "millimetres": MILLIMETRE}
# Metres. Phones reach 5, so a median outside this range hints at another unit than the one assumed.
_USUAL_MEDIAN = (0.25, 15.0)


def decode_npy(file: IO[bytes]) -> np.ndarray:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    with decoding():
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
    with decoding():
        picture.load()
    if picture.format == "PNG" and picture.mode in ("RGB", "RGBA"):
        file.seek(0)
        return _decode_with_opencv(file)
    return np.asarray(picture.convert("RGB") if picture.mode in ("P", "LA") else picture)


def _decode(file: IO[bytes], what: str) -> np.ndarray:
    """One [h, w] channel, in the type that the file has."""
    decoders = {
        b"\x93NUM": decode_npy,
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
        colours = np.moveaxis(array, 2, 0)[:3]  # [channels, h, w], without alpha
        if not all(np.array_equal(colours[0], channel, equal_nan=True) for channel in colours):
            raise InputError(f"this is a colour picture, but the {what} must be one channel of measurements")
        array = array[..., 0]
    return array


def _other_units(stored_median: float, tried: float) -> str:
    """The usual units under which this median would be a usual one, as advice."""
    options = [
        f"--depth-unit {unit:g} for {name} (a median of {stored_median * unit:.3g} m)"
        for name, unit in _UNITS.items()
        if unit != tried and _USUAL_MEDIAN[0] / 2 <= stored_median * unit <= _USUAL_MEDIAN[1]
    ]
    return " or ".join(options)


def _read_metres(path: Source, unit: float | None, integer_unit: float | None) -> tuple[np.ndarray, float]:
    """The depth, and the unit that it was read in."""
    if unit is not None and not 0 < unit < np.inf:
        raise InputError("the depth's unit must be above 0")
    with reading(path, "depth") as file:
        stored = _decode(file, "depth")
        if stored.dtype.itemsize == 1:
            checks.check_depth(stored)  # which refuses it
        is_float = stored.dtype.kind == "f"
        used = unit or (1.0 if is_float else integer_unit or MILLIMETRE)
        if not is_float:
            stored = np.where(stored == np.iinfo(stored.dtype).max, 0, stored)  # saturated: beyond the format's range
        try:
            depth = checks.check_depth(stored * np.float32(used) if is_float else stored * used)
        except UnitError as error:
            raise _wrong_unit(error.median, used) from None
        guessed_millimetres = not (is_float or unit or integer_unit)
        if guessed_millimetres and (median := float(np.median(depth[depth > 0]))) > _USUAL_MEDIAN[1]:
            raise _wrong_unit(median, used)
        return depth, used


def _unit_name(unit: float) -> str:
    return next((name for name, metres in _UNITS.items() if metres == unit), f"{1 / unit:g} to the metre")


def _wrong_unit(median: float, unit: float) -> UnitError:
    advice = _other_units(median / unit, unit) or "the metres per value with --depth-unit"
    return UnitError(
        f"implausible units: as {_unit_name(unit)}, the median depth is {median:.4g} m. Give {advice}", median
    )


def read_depth(path: Source, unit: float | None = None, integer_unit: float | None = None) -> np.ndarray:
    """[h, w] metres, 0 where there is no reading. `unit` is metres per stored value. Without it floats are metres, and
    integers are in the format's `integer_unit`, or else millimetres."""
    return _read_metres(path, unit, integer_unit)[0]


def read_depth_assuming(path: Source, integer_unit: float | None = None) -> tuple[np.ndarray, str]:
    """`read_depth` for a file whose unit nobody stated. Also returns a clause that tells the user what was assumed."""
    depth, unit = _read_metres(path, None, integer_unit)
    nearest, median, farthest = np.quantile(depth[depth > 0], (0.01, 0.5, 0.99))
    unusual = not _USUAL_MEDIAN[0] <= median <= _USUAL_MEDIAN[1]
    advice = (_other_units(median / unit, unit) if unusual else "") or "--depth-unit"
    return depth, f"depth is in {_unit_name(unit)}, so from {nearest:.3g} to {farthest:.3g} m (if not, give {advice})"


def read_confidence(path: Source, grid: tuple[int, ...]) -> np.ndarray:
    with reading(path, "confidence") as file:
        return checks.check_confidence(_decode(file, "confidence"), grid)
