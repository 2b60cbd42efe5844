"""A scan: frames that are read only when they are asked for."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from promptmoge.geometry import camera
from promptmoge.geometry.orientation import Orientation
from promptmoge.types import checks
from promptmoge.types.calibration import CalibrationTable
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import DepthFrame, Frame, Photo
from promptmoge.types.source import Source

Y_UP, Z_UP = np.array([0.0, 1, 0]), np.array([0.0, 0, 1])
_SAFE_NAME = re.compile(r"[\w-][\w.-]{0,99}")


@dataclass(frozen=True, slots=True)
class Record:
    """What is known of a frame without decoding it, and how to decode it."""

    name: str  # unique in its capture, and safe as a file name
    photo: Callable[[], Photo] | None
    depth: Callable[[], np.ndarray]
    confidence: Callable[[tuple[int, ...]], np.ndarray] | None = None  # takes the depth's shape
    intrinsics: np.ndarray | None = None
    intrinsics_size: tuple[int, int] | None = None  # the grid they refer to; None for the photo's
    timestamp: float | None = None
    pose: np.ndarray | None = None
    truth: Callable[[], np.ndarray] | None = None  # metres from a better instrument, on any grid
    sources: tuple[Source, ...] = ()  # the files that it is read from

    def readings(self) -> tuple[np.ndarray, np.ndarray]:
        depth = self.depth()
        return depth, self.confidence(depth.shape) if self.confidence else np.uint8(2) * (depth > 0)

    def intrinsics_on(self, size: tuple[int, ...], photo_size: tuple[int, ...]) -> np.ndarray:
        assert self.intrinsics is not None
        stated = self.intrinsics_size or photo_size
        if not checks.same_aspect(stated, size):
            raise InputError(f"the intrinsics are for {stated[1]}×{stated[0]}, but the frame is {size[1]}×{size[0]}")
        return camera.rescale(checks.check_intrinsics(self.intrinsics, stated), stated, size)


def _record_of(frame: Frame) -> Record:
    """Checks the frame now, so that a mistake shows at the call that made it."""
    name = str(frame.name)
    try:
        if not _SAFE_NAME.fullmatch(name):
            raise InputError("its name becomes a file's, so use up to 100 letters, digits, dots and hyphens")
        image = checks.check_image(frame.image)
        depth = checks.check_depth(frame.depth)
        checks.check_aspect(depth.shape, image.shape[:2])
        confidence = checks.check_confidence(frame.confidence, depth.shape) * (depth > 0)
        guessed = frame.intrinsics_source == camera.TYPICAL
        intrinsics = None if guessed else checks.check_intrinsics(frame.intrinsics, image.shape[:2])
        pose = None if frame.pose is None else checks.check_pose(frame.pose)
    except InputError as error:
        raise InputError(f"frame {name}: {error}") from error
    photo = partial(Photo, image)
    return Record(name, photo, depth.copy, confidence.reshape, intrinsics, timestamp=frame.timestamp, pose=pose)


@dataclass(frozen=True, eq=False, repr=False)
class Capture(Sequence[Frame]):
    """The frames that have both a photo and depth. Reading one that is damaged raises `InputError`."""

    app: str
    records: list[Record]  # every frame with depth, in order of time
    sensor: str = "ARKit LiDAR"
    up: np.ndarray | None = None  # the world's up, as far as it is known
    levelled: bool = True  # whether `up` comes from gravity; if not, it is a guess
    calibration: CalibrationTable | None = None  # the table that is known to suit this device
    sky: np.ndarray | None = None  # up in the camera's axes, for frames with no pose
    notes: list[str] = field(default_factory=list)  # what the reader chose or passed over
    assumptions: list[str] = field(default_factory=list)  # what the files do not state, as lower-case clauses
    dropped: dict[str, str] = field(default_factory=dict)  # why frames, by name, were left out or lost their pose
    no_poses: str = ""  # why no frame has a pose, if the reader knows
    depth_unit_known: bool = True  # from the format or the user, and not assumed
    poses_from_device: bool = True  # an app's own metric tracking; others may have any scale and axes
    source: str = ""

    @staticmethod
    def from_frames(frames: Iterable[Frame], up: ArrayLike | None = None) -> "Capture":
        """A scan from your own arrays, in order of time. Depth is in metres.

        `up` is the direction against gravity in the poses' world; without it, the floor is looked for.
        """
        records = [_record_of(frame) for frame in frames]
        names = {record.name.lower() for record in records}
        if not records or len(names) < len(records):
            raise InputError("a capture needs at least one frame, and each must have a name of its own")
        if up is not None:
            up = np.array(up, float)
            if up.shape != (3,) or not 0 < np.linalg.norm(up) < np.inf:
                raise InputError("up must be three finite numbers, not all zero")
            up /= np.linalg.norm(up)
        return Capture(
            "arrays", records, "unknown", up, levelled=up is not None, poses_from_device=False, source="the frames"
        )

    @cached_property
    def photo_records(self) -> list[Record]:
        return [record for record in self.records if record.photo]

    @property
    def depth_only(self) -> Sequence[DepthFrame]:
        """The frames with depth but no photo."""
        return _DepthOnly(self, [record for record in self.records if not record.photo])

    def __repr__(self) -> str:
        return f"<Capture of {len(self)} frames from {self.app}: {self.source}>"

    def __len__(self) -> int:
        return len(self.photo_records)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> "Capture": ...
    def __getitem__(self, index: int | slice) -> "Frame | Capture":
        if isinstance(index, slice):
            return replace(self, records=self.photo_records[index])
        return self.read(self.photo_records[index])

    def read(self, record: Record) -> Frame:
        assert record.photo is not None
        (image, orientation, focal_35mm), (depth, confidence) = record.photo(), record.readings()
        # Depth and camera describe the photo as stored, unless only its upright form has the depth's shape.
        if checks.same_aspect(orientation.size(depth.shape), image.shape):
            image = orientation.inverse().map(image)
        else:
            orientation = Orientation()
        size = image.shape[:2]
        try:
            checks.check_aspect(depth.shape, size)
            given = None if record.intrinsics is None else record.intrinsics_on(size, size)
        except InputError as error:
            raise InputError(f"{self.source}, frame {record.name}: {error}") from error
        sky = record.pose[:3, :3].T @ self.up if record.pose is not None and self.up is not None else self.sky
        orientation = orientation if sky is None else Orientation.from_sky(sky)
        intrinsics, source = camera.best_known(given, focal_35mm, size)
        return Frame(
            record.name, image, depth, confidence, intrinsics, source, record.timestamp, record.pose, orientation
        )

    @cached_property
    def _photo_size(self) -> tuple[int, ...]:
        for record in self.photo_records:
            try:
                return self.read(record).image.shape[:2]
            except InputError:
                continue
        raise InputError(f"{self.source}: no photo can be read")

    def read_depth_only(self, record: Record) -> DepthFrame:
        depth, confidence = record.readings()
        known = record.intrinsics is not None
        intrinsics = record.intrinsics_on(depth.shape, self._photo_size) if known else camera.typical_phone(depth.shape)
        return DepthFrame(record.name, depth, confidence, intrinsics, record.timestamp, record.pose)


@dataclass(frozen=True)
class _DepthOnly(Sequence[DepthFrame]):
    capture: Capture
    records: list[Record]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int | slice) -> "DepthFrame | _DepthOnly":  # type: ignore[override]
        chosen = self.records[index]
        return _DepthOnly(self.capture, chosen) if isinstance(chosen, list) else self.capture.read_depth_only(chosen)
