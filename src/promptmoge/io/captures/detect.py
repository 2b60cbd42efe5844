"""`open_capture`: finds the scan inside a folder or zip, and the reader that knows it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from promptmoge.io.captures import (
    arkitscenes,
    demo_app,
    nerfstudio,
    plain,
    polycam,
    record3d,
    scanner_app,
    scannetpp,
    stray,
)
from promptmoge.io.captures.archive import Folder, open_tree, unzip
from promptmoge.io.captures.cameras import with_cameras, with_trajectory
from promptmoge.types.capture import Capture
from promptmoge.types.checks import LIDAR_APPS
from promptmoge.types.exceptions import InputError

# nerfstudio comes late, because tools add a transforms.json to other apps' folders.
_READERS = (stray, record3d, polycam, scanner_app, arkitscenes, scannetpp, demo_app, nerfstudio)
_PICTURES_AND_VIDEOS = (".heic", ".heif", ".jpg", ".jpeg", ".png", ".mp4", ".mov")
_MOST_INNER_ZIPS = 8
Found = tuple[Folder, Callable[[Folder], Capture]]


def _recognised(folder: Folder) -> Iterator[Found]:
    if reader := next((reader for reader in _READERS if reader.recognise(folder)), None):
        yield folder, reader.read
    else:
        for name in sorted(folder.folders):
            yield from _recognised(folder.folders[name])


def _search(root: Folder) -> list[Found]:
    found = list(_recognised(root))
    if any(read is not nerfstudio.read for _, read in found):
        return [(folder, read) for folder, read in found if read is not nerfstudio.read]
    has_depth_files = any(
        "depth" in name or "lidar" in name
        for f in root.walk()
        for name in (*f.files, *f.folders)
        if not name.endswith(".zip")
    )
    if found or has_depth_files or not root.zips:
        return found or [(root, plain.read)]
    if len(root.zips) > _MOST_INNER_ZIPS:
        raise InputError(f"{root}: holds {len(root.zips)} zips; name one of them")
    inner = [entry for file in root.zips for entry in _search(unzip(file))]
    return [(folder, read) for folder, read in inner if read is not plain.read] or inner


def open_capture(path: str | Path, poses: str | Path | None = None, depth_unit: float | None = None) -> Capture:
    """Opens a scan: a folder or a zip, however it is nested, from any app that docs/captures.md lists.

    `poses` replaces the app's own: a `cameras.json` as `promptmoge infer` writes it, or a TUM trajectory.
    `depth_unit` is the metres per stored value in a plain folder whose depth is not millimetres or metres.
    """
    path = Path(path)
    if path.suffix.lower() in _PICTURES_AND_VIDEOS and path.is_file():
        raise InputError(f"{path}: a photo or video is not a scan, and any depth inside it is not metric; {LIDAR_APPS}")
    (folder, read), *others = _search(open_tree(path))
    if others:
        raise InputError(
            f"{path}: holds {len(others) + 1} scans, such as {folder} and {others[0][0]}; open one of them"
        )
    if depth_unit is not None and read is not plain.read:
        raise InputError(f"{path}: this app's format fixes the depth's unit, so none may be given")
    capture = replace(read(folder) if depth_unit is None else plain.read(folder, depth_unit), source=str(path))
    if not len(capture):
        reasons = "".join(f"; {note}" for note in capture.notes if note.startswith("skipped"))
        raise InputError(
            f"{path}: found no frame with both a photo and metric depth (read as {capture.app}){reasons}. {LIDAR_APPS}"
        )
    if poses is not None:
        capture = (with_cameras if str(poses).lower().endswith(".json") else with_trajectory)(capture, Path(poses))
    return capture
