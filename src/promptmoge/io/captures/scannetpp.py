"""ScanNet++'s iPhone data: `pose_intrinsic_imu.json`, with a video and `depth.bin` or their unpacked folders."""

import os
import threading
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.io import fields
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.findings import Findings
from promptmoge.io.maps import read_depth
from promptmoge.io.photos import read_photo
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Y_UP, Z_UP, Capture, Record
from promptmoge.types.checks import as_pose, check_depth
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Photo

_GRID, _CELLS = (192, 256), 192 * 256
_CAMERAS = "pose_intrinsic_imu.json"
_FRAME_RATE = 60
_RAW_DEFLATE = -15  # zlib's window bits for a stream with no header
_MAX_RECORD_BYTES = 5 * _CELLS  # float32, and room for a compressor that gained nothing
_READ_BYTES = 2**16
_RESTART_EVERY = 200  # frames between saved states of the one long stream


def recognise(folder: Folder) -> bool:
    return _CAMERAS in folder.files


def _decode_record(data: bytes) -> np.ndarray | None:
    with needs_extra("captures"):
        import lz4.block
    try:
        return np.frombuffer(lz4.block.decompress(data, 2 * _CELLS), "<u2").reshape(_GRID) / 1000
    except (lz4.block.LZ4BlockError, ValueError):
        try:
            return np.frombuffer(zlib.decompressobj(_RAW_DEFLATE).decompress(data, 4 * _CELLS), "<f4").reshape(_GRID)
        except (zlib.error, ValueError):
            return None


class _PackedDepth:
    """`depth.bin`: records of a length and an LZ4 or DEFLATE frame, or one DEFLATE stream of all frames."""

    def __init__(self, file: File) -> None:
        self._file, self._data, self._lock = file, file.seekable(), threading.Lock()
        self._records: list[tuple[int, int]] = []
        while 0 < (length := int.from_bytes(self._data.read(4), "little")) <= _MAX_RECORD_BYTES:
            self._records.append((self._data.seek(length, os.SEEK_CUR) - length, length))
        if not any(self._record(number) is not None for number in range(min(3, len(self._records)))):
            self._records = []
        # By frame: the file's offset and the inflater's state.
        self._restarts = {0: (0, zlib.decompressobj(_RAW_DEFLATE))}
        self._latest = 0

    def holds(self, number: int) -> bool:
        return not self._records or number < len(self._records)

    def _record(self, number: int) -> np.ndarray | None:
        start, length = self._records[number]
        self._data.seek(start)
        return _decode_record(self._data.read(length))

    def _from_stream(self, number: int) -> np.ndarray | None:
        first = max(frame for frame in self._restarts if frame <= number)
        offset, inflater = self._restarts[first][0], self._restarts[first][1].copy()
        self._data.seek(offset)
        for frame in range(first + 1, number + 2):
            values = b""
            while len(values) < 4 * _CELLS:
                packed = inflater.unconsumed_tail or self._data.read(_READ_BYTES)
                more = inflater.decompress(packed, 4 * _CELLS - len(values))
                if not more and (inflater.eof or not packed):
                    return None
                values += more
            if self._latest % _RESTART_EVERY:
                del self._restarts[self._latest]
            self._restarts[frame], self._latest = (self._data.tell(), inflater.copy()), frame
        return np.frombuffer(values, "<f4").reshape(_GRID)

    def frame(self, number: int) -> np.ndarray:
        try:
            with self._lock:
                depth = self._record(number) if self._records else self._from_stream(number)
            if depth is None:
                raise InputError("truncated or damaged")
            return check_depth(depth)
        except (zlib.error, InputError) as error:
            raise InputError(f"{self._file}, frame {number}: {error}") from error


def _photos(folder: Folder) -> dict[int, tuple[File, Callable[[], Photo]]]:
    """Each frame's file, and what decodes it."""
    if unpacked := streams.numbered(folder.folder("rgb"), r"frame_(\d+)" + streams.PHOTOS):
        return {number: (file, partial(read_photo, file)) for number, file in unpacked.items()}
    if (movie := folder.file("rgb.mkv", "rgb.mp4")) is None:
        return {}
    from promptmoge.io.captures.video import Video

    video = Video(movie)
    return {number: (movie, partial(video.photo, number)) for number in range(len(video))}


def _name(number: int) -> str:
    return f"frame_{number:06}"


def read(folder: Folder) -> Capture:
    photos, depths = _photos(folder), streams.numbered(folder.folder("depth"), r"frame_(\d+)" + streams.MAPS)
    packed_file = None if depths else folder.file("depth.bin")
    packed = _PackedDepth(packed_file) if packed_file else None
    records = []
    with reading_json(folder.files[_CAMERAS], "camera list") as cameras:
        entries = {int(name.removeprefix("frame_")): fields.section(cameras, name) for name in cameras}
        aligned = all("aligned_pose" in entry for entry in entries.values())
        for number, entry in sorted(entries.items()):
            if not (packed.holds(number) if packed else number in depths):
                continue
            photo_file, photo = photos.get(number, (None, None))
            time = fields.optional_number(entry, "timestamp")
            record = Record(
                name=_name(number),
                photo=photo,
                depth=partial(packed.frame, number) if packed else partial(read_depth, depths[number]),
                intrinsics=fields.numbers(entry, "intrinsic", 3, 3),
                timestamp=number / _FRAME_RATE if time is None else time,
                pose=as_pose(fields.numbers(entry, "aligned_pose" if aligned else "pose", 4, 4)),
                sources=streams.present(photo_file, packed_file or depths[number]),
            )
            records.append(record)

    findings = Findings()
    findings.notes.append(
        "using aligned_pose, in the laser scan's frame" if aligned else "using ARKit's pose: aligned_pose is absent"
    )
    used = {record.name for record in records}
    findings.skip((name for name in map(_name, sorted(photos)) if name not in used), "no depth or no camera")
    return findings.capture("ScanNet++", records, up=Z_UP if aligned else Y_UP)
