"""Checksums of content, which stay the same when a scan is moved, copied or zipped, and which reveal no path."""

import hashlib
import zlib
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from promptmoge.io.captures.archive import File
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

_CHUNK_BYTES = 2**20
_DIGEST_BYTES = 12
_SHARED_FILE_BYTES = 2**23  # a larger file, such as a video, serves many frames, so it is read only once
_shared_checksums: WeakKeyDictionary[File, str] = WeakKeyDictionary()


def checksum(source: Source) -> str:
    """A file's length and CRC-32. A zip's index already holds both, so its members are not read."""
    if isinstance(source, File) and source.member:
        return f"{source.member[1].file_size}-{source.member[1].CRC:08x}"
    if isinstance(source, File) and source in _shared_checksums:
        return _shared_checksums[source]
    length = crc = 0
    with source.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            length, crc = length + len(chunk), zlib.crc32(chunk, crc)
    result = f"{length}-{crc:08x}"
    if isinstance(source, File) and length > _SHARED_FILE_BYTES:
        _shared_checksums[source] = result
    return result


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.blake2b(digest_size=_DIGEST_BYTES)
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()


def files_fingerprint(*files: Source | None) -> str:
    """Of these files' content, in this order. One that cannot be read is left for its reader to report."""
    checksums: list[str | None] = []
    for file in files:
        try:
            checksums.append(None if file is None else checksum(file))
        except OSError:
            checksums.append(None)
    return _digest(checksums)


def _content(record: Record) -> str:
    if record.sources:
        return files_fingerprint(*record.sources)
    try:  # made from arrays
        return _digest([*record.readings(), record.photo().image if record.photo else None])
    except InputError:
        return ""


def frame_fingerprint(record: Record) -> str:
    """Changes with the frame's photo, depth, confidence, camera, time or pose. For resuming."""
    return _digest([_content(record), record.intrinsics, record.intrinsics_size, record.timestamp, record.pose])


def scan_fingerprint(capture: Capture, *, with_cameras: bool = False) -> str:
    """Tells one recording from another, by every photo, depth and confidence. With other poses it is still the same
    recording, unless `with_cameras`."""
    return _digest(map(frame_fingerprint if with_cameras else _content, capture.records))
