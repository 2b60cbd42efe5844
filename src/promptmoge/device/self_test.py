"""An export's self-test: one frame, PyTorch's depth for it, and limits that a wrongly wired runtime cannot meet.

Most pixels lie on smooth surfaces, where even the bare sensor is right, so quantiles of the whole map pass with no
network at all. Each likely fault is therefore made on purpose, and the pixels that it changes most are its probe.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from promptmoge.device.reference import Reference
from promptmoge.models.attachment.prompt import nearest_fill
from promptmoge.types.exceptions import InputError

_FOLDER = "selftest"
_TAIL_FACTOR = 10  # the 90th percentile may be this many times the limit of the median; Swift has the same
_PROBE_SHARE, _MIN_PROBE_PIXELS = 0.0005, 32
_JITTER = 0.001  # of each reading, about float16's step; the photo's bytes move by 1
_JITTER_WEIGHT = 4  # a pixel that this jitter moves is a poor probe, since a sound device would move it too
_PROBE_LIMIT = 0.5  # of the change that the fault makes
# Float16 alone moves a probe by about this much, so a fault that changes less cannot be told, and does no harm.
_MIN_PROBE_CHANGE = 0.004


class Probe(NamedTuple):
    fault: str
    pixels: np.ndarray  # [N] int32 places in the flattened map
    tolerance: float  # of their median relative difference


def relative_difference(depth: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Flattened, from 0 to 1. Where only one of the two has a finite depth above 0, it is 1."""
    depth, expected = depth.ravel(), expected.ravel()
    with np.errstate(invalid="ignore"):
        difference = np.abs(depth - expected) / np.maximum(depth, expected)
    return np.where(depth == expected, 0, np.where(np.isfinite(difference), difference, 1)).clip(0, 1)


def _faulty_depths(
    predict: Callable[[Reference], np.ndarray], frame: Reference, shape: tuple[int, ...]
) -> Iterator[tuple[str, np.ndarray]]:
    photos = {
        "a black photo": np.zeros_like(frame.image),
        "an upside-down photo": frame.image[::-1],
        "swapped colours": frame.image[..., ::-1],
        "a grey photo": frame.image[..., [1, 1, 1]],
    }
    for fault, photo in photos.items():
        yield fault, predict(frame._replace(image=np.ascontiguousarray(photo)))
    filled, _ = nearest_fill(frame.lidar_depth, frame.lidar_conf)
    yield "the sensor alone", cv2.resize(filled, shape[::-1], interpolation=cv2.INTER_LINEAR)


def _jittered(frame: Reference) -> Reference:
    rng = np.random.default_rng(0)
    image = (frame.image + rng.integers(-1, 2, frame.image.shape, np.int16)).clip(0, 255).astype(np.uint8)
    factors = rng.uniform(1 - _JITTER, 1 + _JITTER, frame.lidar_depth.shape).astype(np.float32)
    return frame._replace(image=image, lidar_depth=frame.lidar_depth * factors)


@dataclass(frozen=True)
class SelfTest:
    frame: Reference
    expected: np.ndarray  # [H, W] float32 metres; 0 = no surface
    probes: list[Probe]

    @staticmethod
    def of(predict: Callable[[Reference], np.ndarray], frame: Reference) -> "SelfTest":
        """`predict` gives PyTorch's [H, W] depth."""
        expected = predict(frame)
        count = max(_MIN_PROBE_PIXELS, round(_PROBE_SHARE * expected.size))
        instability = _JITTER_WEIGHT * relative_difference(predict(_jittered(frame)), expected)
        probes = []
        for fault, depth in _faulty_depths(predict, frame, expected.shape):
            # Not where a surface comes or goes: a rounding can do that too.
            change = relative_difference(depth, expected) * ((depth > 0) & (expected > 0)).ravel()
            pixels = np.sort(np.argpartition(change - instability, -count)[-count:]).astype(np.int32)
            typical = float(np.median(change[pixels]))
            if typical >= _MIN_PROBE_CHANGE:
                probes.append(Probe(fault, pixels, _PROBE_LIMIT * typical))
        return SelfTest(frame, expected, probes)

    def require(self, depth: np.ndarray, tolerance: float, what: str) -> float:
        """Raises `InputError` unless `depth` passes. Returns its median relative difference."""
        differences = relative_difference(depth, self.expected)
        on_surfaces = differences[((depth != 0) | (self.expected != 0)).ravel()]
        median, tail = np.quantile(on_surfaces, (0.5, 0.9)).tolist() if on_surfaces.size else (1.0, 1.0)
        if median > tolerance or tail > _TAIL_FACTOR * tolerance:
            raise InputError(
                f"{what} differs from PyTorch by {median:.3%} (median; the limit is {tolerance:.2%}) and by {tail:.3%} "
                "on a tenth of its pixels, so nothing was written"
            )
        for probe in self.probes:
            if (found := np.median(differences[probe.pixels])) > probe.tolerance:
                raise InputError(
                    f"{what} differs from PyTorch by {found:.2%} where {probe.fault} would show (the limit is "
                    f"{probe.tolerance:.2%}), so nothing was written"
                )
        return median

    def write(self, folder: Path, tolerance: float) -> dict[str, Any]:
        """Writes raw, row-major, little-endian arrays, and returns the manifest's entry for them."""
        (folder / _FOLDER).mkdir()

        def stored(name: str, array: np.ndarray) -> str:
            path = f"{_FOLDER}/{name}.bin"
            array.astype(array.dtype.newbyteorder("<")).tofile(folder / path)
            return path

        arrays = {**self.frame._asdict(), "expected": self.expected}
        probes = [
            {"fault": probe.fault, "pixels": stored(f"probe{number}", probe.pixels), "tolerance": probe.tolerance}
            for number, probe in enumerate(self.probes)
        ]
        return {name: stored(name, array) for name, array in arrays.items()} | {
            "tolerance": tolerance,
            "probes": probes,
        }
