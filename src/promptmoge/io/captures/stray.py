"""Stray Scanner: `odometry.csv`, `rgb.mp4`, and numbered `depth/` and `confidence/`."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from promptmoge.geometry.camera import pinhole
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.findings import Findings
from promptmoge.io.captures.streams import MAPS, numbered, record_of_files
from promptmoge.io.captures.text import quaternion_pose, read_columns, read_matrix
from promptmoge.types.capture import Y_UP, Capture
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.io.captures.video import Video

_POSE, _CAMERA = ("x", "y", "z", "qx", "qy", "qz", "qw"), ("fx", "fy", "cx", "cy")
_ON_THE_BEAT = 0.2  # of the step between frames, within which a stamp counts as regular
_SAME_MOMENT = 1 / 3  # of that step


def recognise(folder: Folder) -> bool:
    return "odometry.csv" in folder.files


def _name(frame: int) -> str:
    return f"{frame:06}"


def _samples(video: "Video", frames: list[int], times: np.ndarray | None, file: File) -> dict[int, int]:
    """Each frame's sample in the video. If some are missing, their stamps must show which."""
    if len(video) == len(frames):
        return {frame: sample for sample, frame in enumerate(frames)}
    if len(video) == frames[-1] + 1:
        return {frame: frame for frame in frames}
    # Older versions stamp samples by counting frames, so a gap in the stamps is a missing frame.
    step = np.median(np.diff(video.times)) if len(video) > 1 else 1
    counted = np.rint(video.times / step).astype(int)
    regular = np.abs(video.times / step - counted).max() < _ON_THE_BEAT
    if regular and (counted[-1] == frames[-1] or (video.starts_early and counted[-1] < frames[-1])):
        return {int(frame): sample for sample, frame in enumerate(counted)}
    # Newer ones stamp them by the clock that the odometry has.
    if times is not None and abs(times[-1] - times[0] - video.times[-1]) < _SAME_MOMENT * step:
        rows = np.rint(np.interp(video.times, times - times[0], np.arange(len(times)))).astype(int)
        if np.abs(times[rows] - times[0] - video.times).max() < _SAME_MOMENT * step:
            return {frames[row]: sample for sample, row in enumerate(rows)}
    raise InputError(
        f"{file}: has {len(video)} frames for {len(frames)} rows of odometry, and its stamps do not show "
        "which are missing. Was it trimmed or re-encoded?"
    )


def read(folder: Folder) -> Capture:
    from promptmoge.io.captures.video import Video

    odometry = folder.files["odometry.csv"]
    table = read_columns(odometry, "odometry", _POSE, ("timestamp", "frame", *_CAMERA))
    numbers = table.get("frame", np.arange(len(table["x"])))
    if not np.isfinite(numbers).all() or len(np.unique(numbers.astype(int))) < len(numbers):
        raise InputError(f"{odometry}: a frame number is missing or appears twice")
    table = {name: column[numbers.argsort()] for name, column in table.items()}
    frames, times = sorted(numbers.astype(int).tolist()), table.get("timestamp")
    if (movie := folder.file("rgb.mp4", "rgb.mov")) is None:
        raise InputError(f"{folder}: a Stray Scanner recording, but rgb.mp4 is missing")
    video = Video(movie)
    samples = _samples(video, frames, times, movie)
    depths, confidences = (numbered(folder.folder(name), r"(\d+)" + MAPS) for name in ("depth", "confidence"))
    if "frame" not in table and max(depths, default=0) >= len(frames):
        raise InputError(f"{odometry}: has fewer rows than there are frames, and no frame column to match them by")
    matrix = folder.file("camera_matrix.csv")
    last_camera = read_matrix(matrix, "camera matrix", 3) if matrix else None

    absent = np.full(len(frames), np.nan)
    poses = np.stack([table[name] for name in _POSE], 1)  # [frames, 7], already in OpenCV's camera axes
    cameras = np.stack([table.get(name, absent) for name in _CAMERA], 1)  # [frames, 4]
    records = []
    for row, frame in enumerate(frames):
        if frame not in depths:
            continue
        record = record_of_files(
            _name(frame),
            None,
            depths[frame],
            confidences.get(frame),
            intrinsics=pinhole(*cameras[row]) if np.isfinite(cameras[row]).all() else last_camera,
            timestamp=None if times is None or np.isnan(times[row]) else float(times[row]),
            pose=quaternion_pose(poses[row, :3], poses[row, 3:]),
        )
        if frame in samples:
            record = replace(record, photo=partial(video.photo, samples[frame]), sources=(movie, *record.sources))
        records.append(record)

    findings = Findings()
    findings.skip((_name(frame) for frame in frames if frame not in depths), "no depth")
    findings.skip(map(_name, sorted(depths.keys() - set(frames))), "no odometry")
    if missing := sum(not record.photo for record in records):
        findings.notes.append(f"the video lacks {missing} frames; the rest were matched by their stamps")
    return findings.capture("Stray Scanner", records, up=Y_UP)
