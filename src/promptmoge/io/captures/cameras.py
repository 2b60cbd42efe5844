"""`cameras.json`, our list of each frame's camera, and trajectories from other tools."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from promptmoge.geometry.poses import pose_at
from promptmoge.io.captures.text import quaternion_pose, read_matrix
from promptmoge.io.reading import Source, reading_json
from promptmoge.types.capture import Capture, Record
from promptmoge.types.checks import check_pose
from promptmoge.types.exceptions import InputError, refuse_newer

FORMAT_VERSION = 1
CAMERAS_FILE = "cameras.json"


def camera_entry(
    name: str, time: float | None, size: tuple[int, ...], camera: np.ndarray, pose: np.ndarray | None
) -> dict[str, Any]:
    matrices = {"intrinsics": camera.tolist(), "pose": None if pose is None else pose.tolist()}
    return {"name": name, "timestamp": time, "width": size[1], "height": size[0], **matrices}


def write_cameras(path: Path, entries: Iterable[dict[str, Any]], up: np.ndarray | None) -> None:
    conventions = "intrinsics in pixels, centres at half-integers; poses camera-to-world, OpenCV axes, metres"
    head = {"format_version": FORMAT_VERSION, "conventions": conventions, "up": None if up is None else up.tolist()}
    path.write_text(json.dumps(head | {"frames": list(entries)}, indent=1) + "\n")


def _reposed(capture: Capture, records: list[Record], up: np.ndarray | None) -> Capture:
    """Unless the new poses state their world's up, gravity is carried over from the old ones."""
    if up is None and capture.up is not None and capture.levelled:
        pairs = [(old.pose, new.pose) for old, new in zip(capture.records, records, strict=True)]
        ups = [new[:3, :3] @ old[:3, :3].T @ capture.up for old, new in pairs if old is not None and new is not None]
        up = np.mean(ups, 0) if ups else None
    return replace(
        capture, records=records, up=None if up is None else up / np.linalg.norm(up), levelled=up is not None
    )


def _with_entry(record: Record, entry: dict[str, Any]) -> Record:
    record = replace(record, pose=None if entry.get("pose") is None else check_pose(entry["pose"]))
    if record.timestamp is None and entry.get("timestamp") is not None:
        record = replace(record, timestamp=float(entry["timestamp"]))
    if "intrinsics" not in entry:
        return record
    size = (int(entry["height"]), int(entry["width"])) if "width" in entry else None
    return replace(record, intrinsics=np.array(entry["intrinsics"], float).reshape(3, 3), intrinsics_size=size)


def with_cameras(capture: Capture, path: Source) -> Capture:
    """The capture with the file's cameras, by name. Frames that it lacks lose their pose: two worlds never mix."""
    with reading_json(path, "camera list") as content:
        refuse_newer(content.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        entries = {entry["name"].lower(): entry for entry in content["frames"]}
        if not any(record.name.lower() in entries for record in capture.records):
            raise InputError(f"names none of the capture's frames, such as {capture.records[0].name}")
        up = None if content.get("up") is None else np.array(content["up"], float).reshape(3)
        records = [_with_entry(record, entries.get(record.name.lower(), {})) for record in capture.records]
    return _reposed(capture, records, up)


def with_trajectory(capture: Capture, path: Source) -> Capture:
    """The capture with poses interpolated from lines of `time x y z qx qy qz qw`, the TUM format."""
    rows = read_matrix(path, "trajectory", 8)
    tracked = {row[0]: pose for row in rows if (pose := quaternion_pose(row[1:4], row[4:])) is not None}
    times = np.sort(list(tracked))
    poses = [tracked[time] for time in times]
    records = [
        replace(r, pose=None if r.timestamp is None else pose_at(r.timestamp, times, poses)) for r in capture.records
    ]
    if all(record.pose is None for record in records):
        raise InputError(f"{path}: its times do not overlap the capture's")
    return _reposed(capture, records, None)
