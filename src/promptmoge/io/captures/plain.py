"""A plain folder of photos and depth, with cameras in any of the usual files. Research data sets are read as one too,
with the unit and the camera that their `Layout` adds."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from promptmoge.io.captures import pairing, streams
from promptmoge.io.captures.archive import Folder, common_ancestor
from promptmoge.io.captures.camera_files import Camera
from promptmoge.io.captures.findings import Findings, unread_files
from promptmoge.io.captures.pairing import FrameFiles, Pairing
from promptmoge.io.captures.side_files import POSE_FILES, SideFiles
from promptmoge.io.maps import read_depth, read_depth_assuming
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError

_UNIT_PROBES = 5  # frames that are tried for the summary of the depth's range


class Layout(NamedTuple):
    app: str = "plain folder"
    camera: Camera = Camera()  # the data set's, for what the scan's own files do not say
    unit_is_certain: bool = True  # false for a layout that people also fill with depth in other units
    camera_is_assumed: bool = True  # false if it was read from a file of the data set
    spare_files: Collection[str] = ()  # camera files of the layout that are not needed


def _unwrapped(folder: Folder) -> Folder:
    while len(folder.folders) == 1 and not folder.files:
        (folder,) = folder.folders.values()
    return folder


def find_scans(root: Folder, without: Collection[Folder] = ()) -> Counter[Folder]:
    """The folders that each hold a scan, with their numbers of frames. Folders of a single frame make up one scan,
    and so do any under a shared pose file."""
    frames = pairing.pair(pairing.classify(_unwrapped(root), without)).frames
    homes = Counter(frame.home for frame in frames if frame.photo)
    if not homes:
        return homes
    top = common_ancestor(homes)
    apart = any(count > 1 or home.file(*POSE_FILES) for home, count in homes.items())
    return homes if apart and not top.file(*POSE_FILES) else Counter({top: homes.total()})


def _record(name: str, frame: FrameFiles, camera: Camera, depth_unit: float | None) -> Record:
    return streams.record_of_files(
        name,
        frame.photo,
        frame.depth,
        frame.confidence,
        partial(read_depth, unit=depth_unit, integer_unit=camera.depth_unit),
        intrinsics=camera.intrinsics,
        intrinsics_size=camera.size,
        timestamp=pairing.time_of(frame.key),
        pose=camera.pose,
        truth=partial(read_depth, frame.truth, camera.truth_unit) if frame.truth else None,
    )


def _assumed_unit(frames: list[FrameFiles], layout: Layout) -> list[str]:
    for frame in frames[:_UNIT_PROBES]:
        with suppress(InputError):  # reported when the frame is read
            return [read_depth_assuming(frame.depth, layout.camera.depth_unit)[1]]
    return []


def read_layout(root: Folder, paired: Pairing, layout: Layout, depth_unit: float | None) -> Capture:
    findings, frames = Findings(), paired.frames
    findings.skip((photo.path_from(root) for photo in paired.lone_photos), "no depth")
    paths = [(frame.photo or frame.depth).path_from(root).rpartition(".")[0] for frame in frames]
    names = dict(zip((frame.key for frame in frames), streams.unique_names(paths), strict=True))
    if not any(frame.photo for frame in frames):
        return findings.capture(layout.app, [])

    side_files = SideFiles(root, frames, findings)
    own, damaged = side_files.per_frame(names.__getitem__)
    shared = side_files.shared()
    stated = {key: own[key].over(shared[key]) for key in names if key not in damaged}
    frames = [frame for frame in frames if frame.key in stated]
    records = [_record(names[f.key], f, stated[f.key].over(layout.camera), depth_unit) for f in frames]

    unit_stated = depth_unit is not None or all(camera.depth_unit for camera in stated.values())
    unit_known = unit_stated or (layout.camera.depth_unit is not None and layout.unit_is_certain)
    if not unit_known:
        findings.assumptions += _assumed_unit(frames, layout)
    elif not unit_stated and layout.camera.depth_unit:
        findings.notes.append(f"depth at {layout.app}'s {1 / layout.camera.depth_unit:g} to the metre")
    capture = findings.capture(
        layout.app, records, sensor="unknown", levelled=False, depth_unit_known=unit_known, poses_from_device=False
    )
    capture = side_files.with_poses(capture)
    uses_layouts = any(record.intrinsics is layout.camera.intrinsics for record in capture.records)
    if layout.camera.intrinsics is not None and layout.camera_is_assumed and uses_layouts:
        capture.assumptions.append(f"the camera is the one that {layout.app} publishes")
    unread = [file.path_from(root) for file in side_files.unread() if file.name.lower() not in layout.spare_files]
    capture.assumptions.extend(unread_files(unread))
    if all(record.pose is None for record in capture.records):
        return replace(capture, no_poses=capture.no_poses or side_files.why_no_poses)
    return capture


def read(root: Folder, depth_unit: float | None = None) -> Capture:
    root = _unwrapped(root)
    return read_layout(root, pairing.pair(pairing.classify(root)), Layout(), depth_unit)
