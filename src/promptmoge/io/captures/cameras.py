"""`cameras.json`, our list of each frame's camera, and putting poses from any file into a capture."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from promptmoge import migrations
from promptmoge.geometry.camera import TYPICAL
from promptmoge.io import fields
from promptmoge.io.captures.camera_files import camera_in
from promptmoge.io.captures.findings import name_unposed
from promptmoge.io.captures.streams import PHOTOS
from promptmoge.io.captures.trajectories import match_poses, read_trajectory
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

CAMERAS_FILE = "cameras.json"
_CONVENTIONS = "intrinsics in pixels, centres at half-integers; poses camera-to-world, OpenCV axes, metres"


def camera_entry(
    name: str, time: float | None, size: tuple[int, ...], camera: np.ndarray, pose: np.ndarray | None
) -> dict[str, Any]:
    matrices = {"intrinsics": camera.tolist(), "pose": None if pose is None else pose.tolist()}
    return {"name": name, "timestamp": time, "width": size[1], "height": size[0], **matrices}


def write_cameras(path: Path, entries: Iterable[dict[str, Any]], up: np.ndarray | None) -> None:
    content = {"conventions": _CONVENTIONS, "up": None if up is None else up.tolist(), "frames": list(entries)}
    path.write_text(json.dumps(migrations.CAMERAS.stamp(content), indent=1) + "\n")


def _reposed(capture: Capture, records: list[Record], up: np.ndarray | None, path: Source) -> Capture:
    """Unless the new poses state their world's up, gravity is carried over from the old ones."""
    if up is None and capture.up is not None and capture.levelled:
        pairs = [(old.pose, new.pose) for old, new in zip(capture.records, records, strict=True)]
        ups = [new[:3, :3] @ old[:3, :3].T @ capture.up for old, new in pairs if old is not None and new is not None]
        up = np.mean(ups, 0) if ups else None
    up = None if up is None else up / np.linalg.norm(up)
    lack = f"no valid pose in {PurePath(str(path)).name}"
    capture = replace(capture, records=records, up=up, levelled=up is not None, poses_from_device=False, no_poses=lack)
    return name_unposed(capture, lack)


def _with_entry(record: Record, entry: fields.Entries) -> Record:
    try:
        camera, time = camera_in(entry), fields.optional_number(entry, "timestamp")
    except InputError as error:
        raise InputError(f"frame {record.name}: {error}") from None
    record = replace(record, pose=camera.pose, timestamp=time if record.timestamp is None else record.timestamp)
    if camera.intrinsics is None or entry.get("intrinsics_source") == TYPICAL:  # an earlier run's guess stays one
        return record
    return replace(record, intrinsics=camera.intrinsics, intrinsics_size=camera.size)


def _loosely(name: str) -> str:
    """Without folders, a photo's suffix or leading zeros."""
    stem = re.sub(PHOTOS + "$", "", re.split(r"[/\\]", name.lower())[-1])
    return re.sub(r"(?<![\d.])0+(?=\d)", "", stem)


def _entries_for(records: list[Record], entries: list[fields.Entries]) -> list[fields.Entries | None]:
    """By exact name but for letter case, or if that finds none, by loose name."""
    for spelling in (str.lower, _loosely):
        by_name: dict[str, fields.Entries] = {}
        for entry in entries:
            if by_name.setdefault(spelling(fields.text(entry, "name")), entry) != entry:
                raise InputError(f"has two cameras for frame {entry['name']}")
        found = [by_name.get(spelling(record.name)) for record in records]
        if any(found):
            return found
    raise InputError(f"names none of the capture's frames, such as {records[0].name}")


def with_cameras(capture: Capture, path: Source) -> Capture:
    """The capture with the file's cameras, by name. Frames that it lacks lose their pose: two worlds never mix."""
    with reading_json(path, "camera list") as stored:
        content = migrations.CAMERAS.upgrade(stored)
        up = None if content.get("up") is None else fields.numbers(content, "up", 3)
        if up is not None and not 0 < np.linalg.norm(up) < np.inf:
            raise InputError("up must be three finite numbers, not all zero")
        entries = _entries_for(capture.records, fields.sections(content, "frames"))
        shared: fields.Entries = {key: content[key] for key in ("intrinsics", "width", "height") if key in content}
        records = [
            _with_entry(record, {**shared, **(entry or {})})
            for record, entry in zip(capture.records, entries, strict=True)
        ]
    return _reposed(capture, records, up, path)


def with_trajectory(capture: Capture, path: Source) -> Capture:
    trajectory = read_trajectory(path)
    try:
        poses, way = match_poses(trajectory, capture.records)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if way == "order":
        assumption = f"the poses in {PurePath(str(path)).name} are in the order of the frames"
        capture = replace(capture, assumptions=[*capture.assumptions, assumption])
    records = [replace(record, pose=pose) for record, pose in zip(capture.records, poses, strict=True)]
    return _reposed(capture, records, None, path)


def with_poses(capture: Capture, path: Source) -> Capture:
    """From a camera list or a trajectory."""
    return with_cameras(capture, path) if str(path).lower().endswith(".json") else with_trajectory(capture, path)
