"""Trajectories from other tools, in the field's text formats, and how their poses are matched to frames."""

import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from promptmoge.geometry.poses import pose_at
from promptmoge.io.captures.camera_files import read_camera, read_numbers
from promptmoge.io.captures.text import is_heading, quaternion_pose, read_columns, read_rows, to_matrix
from promptmoge.types.capture import Record
from promptmoge.types.checks import as_pose
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

_POSITION_COLUMNS = (("x", "y", "z"), ("tx", "ty", "tz"), ("px", "py", "pz"))
_ROTATION_COLUMNS = ("qx", "qy", "qz", "qw")
_STAMP_COLUMNS = ("timestamp", "time", "t", "frame", "index", "id")
_HEADER_AXES = 5  # a heading with this many names that end in an axis is the header
_LOG_LINES = 5  # Redwood's and Open3D's .log: three whole numbers, then the four rows of a matrix
_SUBSECOND_DIGITS = {13: 1e3, 16: 1e6, 19: 1e9}  # ticks in a second, of a Unix time with this many digits
Poses = list[np.ndarray | None]  # None where tracking was lost


class Trajectory(NamedTuple):
    stamps: np.ndarray | None  # each pose's time or frame number, where the file has one
    poses: Poses


def _from_table(table: np.ndarray) -> Trajectory | None:
    columns = table.shape[1]
    if columns == 4 and len(table) % 4 == 0:  # matrices, one below another
        return _from_table(table.reshape(-1, 16))
    stamps, rows = (table[:, 0], table[:, 1:]) if columns in (8, 13, 17) else (None, table)
    if rows.shape[1] == 7:
        return Trajectory(stamps, [quaternion_pose(row[:3], row[3:]) for row in rows])
    return Trajectory(stamps, [as_pose(row) for row in rows]) if rows.shape[1] in (12, 16) else None


def _from_text(path: Source) -> Trajectory | None:
    rows = read_rows(path, "trajectory", header_word="qw")
    axes = "xyzxyzw"  # the last letters of the columns' names, as in TUM's format unless a header says otherwise
    for _, cells in takewhile(is_heading, rows):
        names = {cell.lower() for cell in cells}
        position = next((columns for columns in _POSITION_COLUMNS if names.issuperset(columns)), None)
        endings = "".join(cell[-1:].lower() for cell in cells)[-7:]
        axes = endings if len(re.findall("[xyzw]", endings)) >= _HEADER_AXES else axes
        if position and names.issuperset(_ROTATION_COLUMNS):
            named = read_columns(path, "trajectory", (*position, *_ROTATION_COLUMNS), _STAMP_COLUMNS, rows)
            stamp = [name for name in _STAMP_COLUMNS if name in named][:1]
            return _from_table(np.stack([named[name] for name in (*stamp, *position, *_ROTATION_COLUMNS)], 1))
    if str(path).lower().endswith(".log"):
        rows = [row for number, row in enumerate(rows) if number % _LOG_LINES]
    table = to_matrix(path, "trajectory", rows)
    if table.shape[1] in (7, 8) and axes != "xyzxyzw":
        if axes != "xyzwxyz":
            raise InputError(f"{path}: the header must name the columns x, y, z, qx, qy, qz and qw")
        table[:, -4:] = np.roll(table[:, -4:], -1, 1)
    return _from_table(table)


def _last_number(name: str) -> int | None:
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


def _from_folder(folder: Path) -> Trajectory:
    """A file for each frame, named by its number."""
    files = {file: _last_number(file.stem) for file in sorted(folder.glob("[!.]*")) if file.is_file()}
    numbered = {number: file for file, number in files.items() if number is not None}
    return Trajectory(np.array(list(numbered), float), [read_camera(file).pose for file in numbered.values()])


def read_trajectory(path: Source) -> Trajectory:
    if isinstance(path, Path) and path.is_dir():
        trajectory: Trajectory | None = _from_folder(path)
    elif str(path).lower().endswith(".npy"):
        trajectory = _from_table(read_numbers(path, "trajectory"))
    else:
        trajectory = _from_text(path)
    if trajectory is None or all(pose is None for pose in trajectory.poses):
        raise InputError(
            f"{path}: holds no pose. A trajectory has lines of `time x y z qx qy qz qw`, or 3×4 or 4×4 matrices"
        )
    return trajectory


def _by_time(trajectory: Trajectory, times: list[float | None]) -> Poses:
    assert trajectory.stamps is not None
    pairs = zip(trajectory.stamps, trajectory.poses, strict=True)
    tracked = {stamp: pose for stamp, pose in pairs if pose is not None and np.isfinite(stamp)}
    stamps = np.sort(list(tracked))
    poses = [tracked[stamp] for stamp in stamps]
    return [None if time is None else pose_at(time, stamps, poses) for time in times]


def _seconds(record: Record, number: int | None) -> float | None:
    """The frame's time, or its name if that is a Unix time in whole ticks."""
    ticks = _SUBSECOND_DIGITS.get(len(str(number)))
    return number / ticks if record.timestamp is None and number and ticks else record.timestamp


def _count(poses: Poses) -> int:
    return sum(pose is not None for pose in poses)


def match_poses(trajectory: Trajectory, records: list[Record]) -> tuple[Poses, str]:
    """Each frame's pose, and what they were matched by: "time", "number" or "order". Of these, the first that serves
    the most frames wins, so frames 1 to N and poses 0 to N - 1 go by order. Raises if there is no such match."""
    stamps, poses = trajectory
    numbers = [_last_number(record.name) for record in records]
    times = [_seconds(record, number) for record, number in zip(records, numbers, strict=True)]
    counted = stamps is None or not (np.modf(stamps)[0] > 0).any()  # as opposed to timed
    options: dict[str, Poses] = {}
    if stamps is not None:
        options["time"] = _by_time(trajectory, times)
    if counted and len(set(numbers)) == len(numbers):
        by_number = dict(zip(range(len(poses)) if stamps is None else stamps.tolist(), poses, strict=True))
        # Lines with no stamp count frames only if there is a line for every frame's number.
        if stamps is not None or all(number in by_number for number in numbers):
            options["number"] = [by_number.get(number) for number in numbers]
    # Two clocks that do not overlap more likely belong to two recordings.
    if len(poses) == len(records) and (counted or all(time is None for time in times)):
        options["order"] = poses
        if stamps is not None and np.isfinite(stamps).all():
            options["order"] = [poses[index] for index in stamps.argsort(kind="stable")]
    way = max(options, key=lambda name: _count(options[name]), default=None)
    if way is None or not _count(options[way]):
        if not counted and any(time is not None for time in times):
            raise InputError("its times do not overlap the capture's")
        raise InputError(f"its {len(poses)} poses match the {len(records)} frames by neither time, number nor count")
    return options[way], way
