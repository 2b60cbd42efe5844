"""`open_capture`: finds the scan inside a folder or an archive, and the reader that knows it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from promptmoge.io.captures import (
    arkitscenes,
    demo_app,
    nerfstudio,
    plain,
    polycam,
    record3d,
    research,
    scanner_app,
    scannetpp,
    stray,
)
from promptmoge.io.captures.archive import Folder, open_tree, unpack, without_archive_suffix
from promptmoge.io.captures.cameras import with_poses
from promptmoge.io.captures.findings import unread_files
from promptmoge.io.captures.own_results import hide_own_results
from promptmoge.io.captures.side_files import is_camera_file
from promptmoge.types.capture import Capture
from promptmoge.types.checks import LIDAR_APPS
from promptmoge.types.exceptions import InputError

_PICTURES_AND_VIDEOS = (".heic", ".heif", ".jpg", ".jpeg", ".png", ".mp4", ".mov")
_MAX_INNER_ARCHIVES = 8  # each is copied to the temporary folder to be looked into


class Reader(NamedTuple):
    recognise: Callable[[Folder], bool]
    read: Callable[..., Capture]  # takes the folder, and with `takes_unit` the user's depth unit
    takes_unit: bool = False
    camera_files: Collection[str] | None = None  # those that it reads; None if it names the unread ones itself


_PLAIN = Reader(lambda _: False, plain.read, takes_unit=True)
_NERFSTUDIO = Reader(nerfstudio.recognise, nerfstudio.read, takes_unit=True, camera_files=["transforms.json"])
_READERS = (
    Reader(stray.recognise, stray.read, camera_files=["odometry.csv", "camera_matrix.csv"]),
    Reader(record3d.recognise, record3d.read, camera_files=[]),
    Reader(polycam.recognise, polycam.read, camera_files=[]),
    Reader(scanner_app.recognise, scanner_app.read, camera_files=[]),
    Reader(arkitscenes.recognise, arkitscenes.read, camera_files=["lowres_wide.traj"]),
    Reader(scannetpp.recognise, scannetpp.read, camera_files=["pose_intrinsic_imu.json"]),
    Reader(demo_app.recognise, demo_app.read, camera_files=["meta.json"]),
    Reader(research.is_tum, research.read_tum, takes_unit=True),
    Reader(research.is_replica, research.read_replica, takes_unit=True),
    Reader(research.is_scannet, research.read_scannet, takes_unit=True),
    _NERFSTUDIO,  # last, because tools add a transforms.json to other apps' folders
)
_OWN_CAMERA_FILES = {name for reader in _READERS for name in reader.camera_files or ()}


class Found(NamedTuple):
    folder: Folder
    reader: Reader


def _recognised(folder: Folder) -> Iterator[Found]:
    if reader := next((reader for reader in _READERS if reader.recognise(folder)), None):
        yield Found(folder, reader)
    else:
        for name in sorted(folder.folders):
            yield from _recognised(folder.folders[name])


def _unpacked_scans(root: Folder) -> list[Found]:
    found = list(_recognised(root))
    if not found:
        homes = plain.find_scans(root)
        # A single scan is read from the root, since its camera files may lie above its frames.
        return [Found(home if len(homes) > 1 else root, _PLAIN) for home in homes]
    originals = [scan for scan in found if scan.reader is not _NERFSTUDIO]
    if not originals:
        return found
    with suppress(InputError):  # loose pictures that make no scan do not spoil an app's
        for home, frames in plain.find_scans(root, without={scan.folder for scan in found}).items():
            if frames > 1 and home not in originals[0].folder.ancestors(root):
                originals.append(Found(home, _PLAIN))
    return originals


def find_scans(root: Folder, *, every_archive: bool = False) -> list[Found]:
    """Inner archives count only if nothing else does, unless `every_archive`; and then our own results, as when an
    export is opened."""
    undo = hide_own_results(root)
    found = _unpacked_scans(root)
    if found and not every_archive:
        return found
    archives = root.archives()
    if len(archives) > _MAX_INNER_ARCHIVES and not every_archive:
        raise InputError(f"{root}: holds {len(archives)} archives; name one of them")
    scans = {scan.folder for scan in found}
    for file in archives:
        unpacked_beside = without_archive_suffix(file.name.lower()) in file.container.folders
        inside_a_scan = scans.intersection([file.container, *file.container.ancestors()])
        if not (scans and unpacked_beside) and not inside_a_scan:
            found += find_scans(unpack(file), every_archive=every_archive)
    if found or not undo:
        return found
    for put_back in undo:
        put_back()
    return _unpacked_scans(root)


def read_scan(scan: Found, path: Path, depth_unit: float | None = None) -> Capture:
    """`path` names the scan in messages."""
    folder, reader = scan
    if depth_unit is not None and not reader.takes_unit:
        raise InputError(f"{path}: this app's format fixes the depth's unit, so none may be given")
    capture = reader.read(folder, depth_unit) if reader.takes_unit else reader.read(folder)
    if not len(capture):
        reasons = "".join(f"; {note}" for note in capture.notes)
        raise InputError(
            f"{path}: found no frame with both a photo and metric depth (read as {capture.app}){reasons}. {LIDAR_APPS}"
        )
    if reader.camera_files is not None:
        others = [file for name, file in sorted(folder.files.items()) if name not in reader.camera_files]
        capture.assumptions.extend(unread_files([file.name for file in others if is_camera_file(file)]))
    return replace(capture, source=str(path))


def _hide(root: Folder, path: Path) -> None:
    """A pose file that the user names is read as that, and not once more as a part of the scan."""
    with suppress(ValueError):  # it lies elsewhere
        inside = path.resolve().relative_to(root.path.resolve()).as_posix()
        if (file := root.find(inside)) and file.name.lower() not in _OWN_CAMERA_FILES:
            del file.container.files[file.name.lower()]


def open_capture(path: str | Path, poses: str | Path | None = None, depth_unit: float | None = None) -> Capture:
    """Opens a scan: a folder, a zip or a tar, however it is nested, in any layout that docs/captures.md lists.

    `poses` replaces the scan's own: a `cameras.json` as `promptmoge infer` writes it, a trajectory, or a folder with a
    file for each frame. `depth_unit` is the metres per stored value, for layouts that no phone app writes.
    """
    path = Path(path)
    if path.suffix.lower() in _PICTURES_AND_VIDEOS and path.is_file():
        raise InputError(f"{path}: a photo or video is not a scan, and any depth inside it is not metric; {LIDAR_APPS}")
    root = open_tree(path)
    if poses is not None:
        _hide(root, Path(poses))
    scan, *others = find_scans(root) or [Found(root, _PLAIN)]  # whose reader then says what is lacking
    if others:
        raise InputError(
            f"{path}: holds {len(others) + 1} scans, such as {scan.folder} and {others[0].folder}; open one of them"
        )
    capture = read_scan(scan, path, depth_unit)
    return capture if poses is None else with_poses(capture, Path(poses))
