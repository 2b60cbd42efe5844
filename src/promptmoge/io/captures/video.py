"""Any frame of a video, by its number among the stored samples, decoded in this process."""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.io.captures.archive import File
from promptmoge.types.checks import check_size
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Photo

with needs_extra("captures"):
    import av


class _Timing(NamedTuple):
    pts: int  # when the sample is shown
    dts: int  # when it is decoded, which is earlier in a video with B-frames
    is_keyframe: bool


def _timing(packet: Any) -> _Timing:
    return _Timing(packet.pts, packet.pts if packet.dts is None else packet.dts, packet.is_keyframe)


class Video:
    def __init__(self, file: File) -> None:
        self._file, self._data, self._lock = file, file.seekable(), threading.Lock()
        try:
            with self._open({}) as container:
                self.starts_early = (next(container.demux(video=0)).pts or 0) < 0
            # An edit list hides samples stamped before zero, which Stray Scanner's first one is.
            self._container = self._open({"ignore_editlist": "1"})
            self._stream = self._container.streams.video[0]
            packets = [packet for packet in map(_timing, self._container.demux(self._stream)) if packet.pts is not None]
        except (av.FFmpegError, OSError, IndexError, StopIteration) as error:
            raise InputError(f"{file}: the video is truncated, damaged, or not MP4 or Matroska") from error
        if not packets:
            raise InputError(f"{file}: the video has no frames")
        decoder = self._stream.codec_context
        check_size(decoder.height, decoder.width, f"video {file}")
        decoder.thread_type = "AUTO"
        packets.sort()
        self._stamps = [packet.pts for packet in packets]
        self._keyframes = [packet for packet in packets if packet.is_keyframe] or packets[:1]
        self.times = (np.array(self._stamps) - self._stamps[0]) * float(self._stream.time_base)  # seconds
        self._decoded: Iterator[Any] = iter(())
        self._position: int | None = None

    def _open(self, options: dict[str, str]) -> Any:
        self._data.seek(0)
        # Other demuxers, such as playlists, would open further files or addresses that the file names.
        return av.open(self._data, "r", options=options | {"format_whitelist": "mov,matroska"})

    def __len__(self) -> int:
        return len(self._stamps)

    def _decode_to(self, stamp: int) -> Any:
        for frame in self._decoded:
            self._position = frame.pts
            if frame.pts >= stamp:
                return frame if frame.pts == stamp else None
        return None

    def _find(self, stamp: int) -> Any:
        key = max(bisect_right(self._keyframes, stamp, key=lambda keyframe: keyframe.pts) - 1, 0)
        if self._position is not None and self._keyframes[key].pts <= self._position < stamp:
            return self._decode_to(stamp)
        # Matroska seeks by the time of showing and MP4 by that of decoding, where the former can land on the next
        # keyframe. A frame may also refer back past its keyframe. So these are tried from the latest on.
        keyframes = self._keyframes[max(key - 1, 0) : key + 1]
        for start in sorted({time for keyframe in keyframes for time in (keyframe.pts, keyframe.dts)}, reverse=True):
            self._container.seek(start, stream=self._stream)
            self._decoded = self._container.decode(self._stream)
            if (frame := self._decode_to(stamp)) is not None:
                return frame
        return None

    def photo(self, number: int) -> Photo:
        with self._lock:
            try:
                frame = self._find(self._stamps[number])
            except av.FFmpegError:
                frame = None
            if frame is None or frame.is_corrupt:
                self._position = None
                raise InputError(f"{self._file}: frame {number} is damaged")
            return Photo(frame.to_ndarray(format="rgb24"))
