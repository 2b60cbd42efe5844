"""Finds the camera and pose files among loose photos and depth, and keeps count of those that were not read.

A file is a frame's own if it has the frame's key. Any other holds for the frames in and below its folder.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice

import numpy as np

from promptmoge.io.captures import pairing
from promptmoge.io.captures.archive import File, Folder, common_ancestor
from promptmoge.io.captures.camera_files import Camera, read_camera
from promptmoge.io.captures.cameras import CAMERAS_FILE, with_poses
from promptmoge.io.captures.findings import Findings, without_folder
from promptmoge.io.captures.pairing import FrameFiles, Key, words
from promptmoge.io.captures.trajectories import read_trajectory
from promptmoge.io.maps import read_depth
from promptmoge.io.photos import photo_size
from promptmoge.types.capture import Capture
from promptmoge.types.checks import check_intrinsics, is_usual_camera, same_aspect
from promptmoge.types.exceptions import InputError

# Under these names, in order of precedence, a file must be readable. Under others it is used if it fits the frames.
POSE_FILES = (CAMERAS_FILE, "trajectory.txt", "groundtruth.txt")
_INTRINSICS_FILES = ("intrinsics.txt", "intrinsics.csv", "camera_matrix.csv", "meta.json")

_CAMERA_WORDS = pairing.MATRIX_WORDS | {"cam", "cams", "camera", "cameras", "transforms", "meta"}
_CAMERA_PART = re.compile("camera|intrinsic|extrinsic|traj|groundtruth")  # as in KeyFrameTrajectory.txt
_POSE_PART = re.compile("pose|traj|odometry|groundtruth|extrinsic")
_READABLE = (".txt", ".csv", ".tsv", ".json", ".log", ".npy", ".traj", ".tum", ".freiburg")
_ONLY_NAMED = (".yaml", ".yml", ".xml", ".npz", ".bin", ".mat", ".pkl", ".ini", ".toml", ".cfg", ".pincam")
_MAX_SHARED_FILES = 16  # tried in one folder; more are a stream of something else
_MAX_UNNAMED_BYTES = 2**24  # of a file that is opened only in case it holds cameras
_PROBED = 3  # files of a stream that are opened to see whether it holds cameras


def _speaks_of_cameras(name: str) -> bool:
    return bool(_CAMERA_WORDS.intersection(words(name)) or _CAMERA_PART.search(name.lower()))


def is_camera_file(file: File) -> bool:
    """By its own name."""
    return file.name.lower().endswith(_READABLE + _ONLY_NAMED) and _speaks_of_cameras(file.name)


def _without_camera_words(key: Key) -> Key:
    return tuple(word for word in key if word not in _CAMERA_WORDS)


def _read_or_empty(file: File) -> Camera:
    try:
        return read_camera(file)
    except InputError:
        return Camera()


def _fitted(camera: Camera, file: File, frame: FrameFiles, *, named: bool) -> Camera | None:
    """The camera, if its intrinsics suit this frame. Those of the depth camera are on the depth's grid.
    Unless the file is `named` for a camera, only a usual one counts, since four numbers may be anything."""
    if camera.intrinsics is None or frame.photo is None:
        return None
    with suppress(InputError):
        if camera.size is None and "depth" in words(file.stem):
            camera = camera._replace(size=read_depth(frame.depth).shape)
        size = photo_size(frame.photo)
        (fx, _, cx), (_, fy, cy), _ = check_intrinsics(camera.intrinsics, camera.size or size)
        believable = named or is_usual_camera(fx, fy, cx, cy, camera.size or size)
        return camera if believable and same_aspect(camera.size or size, size) else None
    return None


def _adds(camera: Camera, known: Camera) -> bool:
    return any(new is not None and old is None for new, old in zip(camera, known, strict=True))


def _has_poses(capture: Capture) -> bool:
    return any(record.pose is not None for record in capture.records)


class SideFiles:
    """Ask `per_frame`, `shared` and `with_poses` in this order: each passes over the files that were read before."""

    def __init__(self, root: Folder, frames: list[FrameFiles], findings: Findings) -> None:
        self._root, self._frames, self._findings = root, frames, findings
        pictures = {file for frame in frames for file in (frame.depth, frame.confidence, frame.truth)}
        files = [file for folder in root.walk() for _, file in sorted(folder.files.items()) if file not in pictures]
        self._named = {file for file in files if is_camera_file(file) or self._in_camera_folder(file)}
        self._unread = dict.fromkeys(file for file in files if file in self._named or self._is_small_text(file))
        self._own_pose_files: list[File] = []  # single frames', which a standard file overrules
        self._failures: list[str] = []  # why files that are named for poses gave none

    def _in_camera_folder(self, file: File) -> bool:
        folder = file.container
        suits = folder is not self._root and file.name.lower().endswith(_READABLE + _ONLY_NAMED)
        return suits and _speaks_of_cameras(folder.path.name)

    @staticmethod
    def _is_small_text(file: File) -> bool:
        return file.name.lower().endswith(_READABLE) and file.size <= _MAX_UNNAMED_BYTES

    def _mark_read(self, files: Iterable[File]) -> None:
        for file in files:
            self._unread.pop(file, None)

    def _streams(self) -> list[pairing.Stream]:
        """The files, grouped by the pattern of their paths and keyed as frames are, without the depth camera's."""
        streams: dict[tuple[str, ...], pairing.Stream] = defaultdict(dict)
        for file in self._unread:
            folder_name = file.container.path.name if self._in_camera_folder(file) else ""
            path_words = words(f"{folder_name} {file.name}")
            pattern = tuple(word for word in path_words if word in _CAMERA_WORDS | {"depth", "gt"})
            key = _without_camera_words(pairing.key_of(file, self._root))
            if file.name.lower().endswith(_READABLE) and file.name.lower() not in POSE_FILES:
                streams[(*pattern, "/", path_words[-1])].setdefault(key, file)
        return [stream for pattern, stream in sorted(streams.items()) if "depth" not in pattern]

    def _is_camera_stream(self, files: pairing.Stream, frames: dict[Key, FrameFiles]) -> bool:
        """Poses may be for a few frames only. Intrinsics must be for most, or `cam0.txt` would be frame 0's."""
        named = self._named.issuperset(files.values())
        for key, file in islice(files.items(), None if named else _PROBED):
            camera = _read_or_empty(file)
            if camera.pose is not None:
                return True
            if not camera.is_empty and (named or _fitted(camera, file, frames[key], named=False)):
                return 2 * len(files) > sum(frame.photo is not None for frame in self._frames)
        return False

    def per_frame(self, name: Callable[[Key], str]) -> tuple[dict[Key, Camera], set[Key]]:
        """What frames' own files say, and the frames whose file is damaged."""
        frames = {frame.key: frame for frame in self._frames}
        frame_keys = {_without_camera_words(key): key for key in frames}
        cameras, damaged = dict.fromkeys(frames, Camera()), set[Key]()
        for stream in self._streams():
            files = {frame_keys[key]: file for key, file in pairing.partners(frame_keys, stream).items()}
            if not self._is_camera_stream(files, frames):
                continue
            stated = self._findings.read_each(files, read_camera, name)
            damaged |= files.keys() - stated.keys()
            has_poses = any(camera.pose is not None for camera in cameras.values())
            for key, camera in stated.items():
                # A second set of poses may lie in another world, so it does not even fill gaps.
                camera = camera._replace(pose=None) if has_poses else camera
                if _adds(camera, cameras[key]):
                    cameras[key] = cameras[key].over(camera)
                    self._own_pose_files += [] if camera.pose is None else [files[key]]
                    self._mark_read(stream.values() if files[key] in self._unread else ())
        return cameras, damaged

    def _in(self, folder: Folder) -> list[File]:
        """The unread files here, and in subfolders such as `intrinsic/`."""
        places = [folder, *(sub for name, sub in sorted(folder.folders.items()) if _speaks_of_cameras(name))]
        found = []
        for place in places:
            files = [file for _, file in sorted(place.files.items()) if file in self._unread]
            files.sort(key=lambda file: not is_camera_file(file))
            found += [file for file in files if file.name.lower().endswith(_READABLE)][:_MAX_SHARED_FILES]
        return found

    def _intrinsics_rank(self, file: File) -> int:
        """The colour camera's first, then any camera's, then files of other names, and the depth camera's last."""
        own_words = words(file.stem)
        if "depth" in own_words or "ir" in own_words:
            return 3
        if pairing.COLOUR_WORDS.intersection(own_words):
            return 0
        return 1 if file in self._named else 2

    def _shared_in(self, folder: Folder, frame: FrameFiles) -> Camera:
        stated = Camera()
        for file in filter(None, map(folder.file, _INTRINSICS_FILES)):
            if stated.intrinsics is None and file in self._unread:
                stated = stated.over(read_camera(file))
                self._mark_read([file])
        if stated.intrinsics is not None:
            return stated
        for _, files in groupby(sorted(self._in(folder), key=self._intrinsics_rank), self._intrinsics_rank):
            fits = {file: _fitted(_read_or_empty(file), file, frame, named=file in self._named) for file in files}
            fitting = {file: camera for file, camera in fits.items() if camera is not None}
            self._named.update(fitting)
            if len({np.asarray(camera.intrinsics).tobytes() for camera in fitting.values()}) > 1:
                break  # such as a left and a right camera; choosing would be a guess
            if fitting:
                file, camera = next(iter(fitting.items()))
                self._mark_read(fitting)
                self._findings.notes.append(f"intrinsics from {file.name}")
                return stated.over(camera)
        return stated

    def shared(self) -> dict[Key, Camera]:
        """For each frame, what the files in and above its folders say, the nearest first."""
        by_folder: dict[Folder, Camera] = {}
        cameras = {}
        for frame in sorted(self._frames, key=lambda frame: frame.photo is None):
            photo_folders = [frame.photo.container] if frame.photo else []
            camera = Camera()
            for folder in (frame.depth.container, *photo_folders, *frame.depth.container.ancestors(self._root)):
                if folder not in by_folder:
                    by_folder[folder] = self._shared_in(folder, frame)._replace(pose=None)
                camera = camera.over(by_folder[folder])
            cameras[frame.key] = camera
        return cameras

    def with_poses(self, capture: Capture) -> Capture:
        """The capture with the poses of a camera list or trajectory, if one lies in or above the frames' folders."""
        home = common_ancestor(frame.home for frame in self._frames)
        folders = [home, *home.ancestors(self._root)]
        for file in (folder.file(name) for folder in folders for name in POSE_FILES):
            if file is None or file not in self._unread:
                continue
            self._mark_read([file])
            reposed = with_poses(capture, file)
            if _has_poses(reposed):
                self._unread |= dict.fromkeys(self._own_pose_files)
                self._named.update(self._own_pose_files)
                return reposed
            # A camera list may hold intrinsics alone.
            pairs = zip(reposed.records, capture.records, strict=True)
            capture = replace(capture, records=[replace(new, pose=old.pose) for new, old in pairs])
        return self._with_poses_of_any_name(capture, folders)

    def _with_poses_of_any_name(self, capture: Capture, folders: list[Folder]) -> Capture:
        posed = {}
        for file in (file for folder in folders for file in self._in(folder)):
            # A list names its frames, but a table of numbers may be anything unless its name says so.
            if file in self._named or file.name.lower().endswith(".json"):
                try:
                    posed[file] = with_poses(capture, file)
                except InputError as error:
                    self._failures += [without_folder(error, file)] if _POSE_PART.search(file.name.lower()) else []
            else:
                with suppress(InputError):
                    read_trajectory(file)
                    self._named.add(file)
        self._named.update(posed)
        if len(posed) > 1:
            self._failures.insert(0, "several files hold poses, so one must be chosen")
        if len(posed) != 1 or _has_poses(capture):
            return capture
        ((file, capture),) = posed.items()
        self._mark_read([file])
        capture.notes.append(f"poses from {file.name}")
        return capture

    @property
    def why_no_poses(self) -> str:
        return self._failures[0] if self._failures else ""

    def unread(self) -> list[File]:
        return [file for file in self._unread if file in self._named]
