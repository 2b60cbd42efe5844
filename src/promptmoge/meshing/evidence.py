"""The depth that meshes and exports are made from: a reconstruction's views, less what other views contradict."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import separation
from promptmoge.meshing.contradictions import SIDE, find_contradictions
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.reconstruction.workers import in_parallel
from promptmoge.types.calibration import calibrate
from promptmoge.types.capture import Record
from promptmoge.types.exceptions import InputError

_DEPTH_ONLY_WEIGHT = 0.01  # such frames have rough poses, so they decide only where no photo saw anything
_FAR_FROM_ORIGIN = 1000.0  # metres; past this, the float32 of mesh files and trainers steps by over 0.1 mm
_KEPT_PIXELS = 20_000_000  # 300 MB; each view is used five times, so the first few stay in memory
_WORTH_SAYING = 0.002  # share of pixels left out


def _local_origin(poses: Iterable[np.ndarray]) -> np.ndarray:
    """[3]: zero, or for a scan in map coordinates such as UTM, a round position at its first camera."""
    position = next(iter(poses))[:3, 3]
    return np.round(position, -1) if np.abs(position).max() > _FAR_FROM_ORIGIN else np.zeros(3)


def _depth_only_records(scan: Reconstruction) -> list[Record]:
    """Depth-only frames from places where no keyframe is, each moved as the keyframe before it was."""
    records = scan.capture.records
    keyframes = [(n, r.pose, scan.poses[r.name]) for n, r in enumerate(records) if r.name in scan.poses]
    keyframes = [keyframe for keyframe in keyframes if keyframe[1] is not None]
    chosen: list[Record] = []
    for number, record in enumerate(records):
        if record.photo or record.pose is None or not keyframes:
            continue
        before = max(bisect_right(keyframes, number, key=lambda keyframe: keyframe[0]) - 1, 0)
        around = keyframes[before : before + 2]
        moved = [refined @ np.linalg.inv(given) @ record.pose for _, given, refined in around]  # type: ignore[arg-type]
        if separation(moved[0], moved[-1]) >= 1:  # the tracking jumped somewhere between the two
            continue
        nearby = [refined for *_, refined in around] + [r.pose for r in chosen[-1:] if r.pose is not None]
        if all(separation(moved[0], other) >= 1 for other in nearby):
            chosen.append(replace(record, pose=moved[0]))
    return chosen


class Evidence:
    """Its views are read on demand, and their poses are relative to `origin`."""

    def __init__(self, scan: Reconstruction, *, depth_only: bool = True) -> None:
        self.scan, self.origin = scan, _local_origin(scan.poses.values())
        self.notes: list[str] = []
        self._kept: dict[str, DepthMap] = {}
        self.thumbnails = {name: self._keyframe_view(name).reduced(SIDE) for name in scan.poses}
        self._depth_only: dict[str, Record] = {}
        for record in _depth_only_records(scan) if depth_only else ():
            try:
                self.thumbnails[record.name] = self._sensor_view(record).reduced(SIDE)
                self._depth_only[record.name] = record
            except InputError as error:
                scan.report.dropped[record.name] = str(error)

        masks, relative_noise = find_contradictions(list(self.thumbnails.values()))
        self.noise = relative_noise * scan.typical_depth  # metres, at the typical depth
        self._contradicted = dict(zip(self.thumbnails, masks, strict=True))
        self.thumbnails = {name: self.cleared(name, view).trusted() for name, view in self.thumbnails.items()}
        self._describe()

    def _describe(self) -> None:
        share = np.mean([mask.mean() for mask in self._contradicted.values()])
        if share >= _WORTH_SAYING:
            self.notes.append(f"Left out {share:.1%} of pixels, which other frames contradict.")
        if self.origin.any():
            self.notes.append("The scan is in map coordinates, so all files but LAS have a nearer origin; see to_scan.")
        if self._depth_only:
            self.notes.append(f"Filled gaps from {len(self._depth_only)} depth-only frames.")

    def _keyframe_view(self, name: str) -> DepthMap:
        view = self._kept.get(name)
        if view is None:
            view = replace(self.scan.view(name), pose=self.local_pose(self.scan.poses[name]))
            if (len(self._kept) + 1) * view.depth.size <= _KEPT_PIXELS:
                self._kept[name] = view
        return view

    def _sensor_view(self, record: Record) -> DepthMap:
        """Only confident readings well clear of outlines, which the sensor alone makes fat."""
        capture = self.scan.capture
        frame = capture.read_depth_only(record)
        assert frame.pose is not None
        depth = calibrate(frame.depth, capture.calibration) if capture.calibration else frame.depth
        view = DepthMap(depth, frame.intrinsics, self.local_pose(frame.pose))
        sound = cv2.erode((view.on_surface() & (frame.confidence == 2)).astype(np.uint8), np.ones((5, 5), np.uint8))
        return replace(view, weight=np.float32(_DEPTH_ONLY_WEIGHT) * sound)

    def local_pose(self, pose: np.ndarray) -> np.ndarray:
        pose = pose.copy()
        pose[:3, 3] -= self.origin
        return pose

    def cleared(self, name: str, view: DepthMap) -> DepthMap:
        """The frame's view, at any size, with weight 0 where other frames contradict it."""
        assert view.weight is not None
        if not self._contradicted[name].any():
            return view
        kept = cv2.resize(np.uint8(~self._contradicted[name]), view.depth.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return replace(view, weight=view.weight * kept)

    def view(self, name: str) -> DepthMap:
        if name in self._depth_only:
            return self.cleared(name, self._sensor_view(self._depth_only[name]))
        return self.cleared(name, self._keyframe_view(name))

    def views(self) -> Iterator[DepthMap]:
        """Keyframes first. Depth-only frames may share a stream, so they are read in order, on this thread."""
        yield from in_parallel(self.view, self.scan.poses)
        yield from map(self.view, self._depth_only)

    def record(self, to_output: np.ndarray) -> dict[str, Any]:
        """The scan's record, with its cameras in an output's world. `to_output` [4, 4] moves local poses there."""
        record = self.scan.record()
        for camera in record["cameras"]:
            camera["pose"] = (to_output @ self.local_pose(self.scan.poses[camera["name"]])).tolist()
        to_scan = np.linalg.inv(to_output)
        to_scan[:3, 3] += self.origin
        return record | {"notes": [*record["notes"], *self.notes], "to_scan": to_scan.tolist()}
