"""The depth that meshes and exports are made from: a reconstruction's views, less what other views contradict."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.meshing.contradictions import SIDE, find_contradictions
from promptmoge.meshing.depth_only import gap_fillers, sensor_view
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.reconstruction.workers import in_parallel
from promptmoge.types.capture import Record

_FAR_FROM_ORIGIN = 1000.0  # metres; past this, the float32 of mesh files and trainers steps by over 0.1 mm
_KEPT_PIXELS = 20_000_000  # 300 MB; each view is used five times, so the first few stay in memory
_WORTH_SAYING = 0.002  # share of pixels left out


def _local_origin(poses: Iterable[np.ndarray]) -> np.ndarray:
    """[3]: zero, or for a scan in map coordinates such as UTM, a round position at its first camera."""
    position = next(iter(poses))[:3, 3]
    return np.round(position, -1) if np.abs(position).max() > _FAR_FROM_ORIGIN else np.zeros(3)


class Evidence:
    """Its views are read on demand, and their poses are relative to `origin`."""

    def __init__(self, scan: Reconstruction, *, depth_only: bool = True) -> None:
        self.scan, self.origin = scan, _local_origin(scan.poses.values())
        self.notes: list[str] = []
        self._kept: dict[str, DepthMap] = {}
        self.thumbnails = {name: self._keyframe_view(name).reduced(SIDE) for name in scan.poses}
        self.focal = float(self._keyframe_view(next(iter(scan.poses))).intrinsics[0, 0])  # in a view's pixels
        self._depth_only: dict[str, Record] = {}
        for record, thumbnail in gap_fillers(scan, dict(self.thumbnails)) if depth_only else ():
            self._depth_only[record.name], self.thumbnails[record.name] = record, thumbnail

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

    def local_pose(self, pose: np.ndarray) -> np.ndarray:
        pose = pose.copy()
        pose[:3, 3] -= self.origin
        return pose

    def cleared(self, name: str, view: DepthMap) -> DepthMap:
        """The frame's view, at any size, with weight 0 where other frames contradict it."""
        assert view.weight is not None
        if not self._contradicted[name].any():
            return view
        sound = (~self._contradicted[name]).astype(np.uint8)
        kept = cv2.resize(sound, view.depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return replace(view, weight=view.weight * kept)

    def view(self, name: str) -> DepthMap:
        if name in self._depth_only:
            return self.cleared(name, sensor_view(self.scan.capture, self._depth_only[name]))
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
