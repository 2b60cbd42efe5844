"""A plain folder of photos and depth, paired by their paths without words like `rgb` and `depth`."""

import re
from collections import defaultdict
from functools import partial

import numpy as np

from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder
from promptmoge.io.captures.cameras import CAMERAS_FILE, with_cameras, with_trajectory
from promptmoge.io.captures.text import read_matrix
from promptmoge.io.maps import read_depth
from promptmoge.io.reading import reading_json
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError

# In order of precedence: "depth_confidence" is confidence, and "depth_gt" is truth.
_ROLES = {
    "confidence": {"conf", "confs", "confidence", "confidences"},
    "truth": {"truth", "gt"},
    "depth": {"depth", "depths", "lidar"},
    "other": {"mask", "masks", "normal", "normals", "preview", "label", "labels"},
}
_COLOUR = {"rgb", "color", "colour", "photo", "photos"}
_FILLER = {"frame", "frames", "image", "images", "img", "map", "maps", "arkit", "mm"}.union(_COLOUR, *_ROLES.values())
_TIME = re.compile(r"\d+\.\d+")
_SAME_MOMENT = 0.02  # seconds
Key = tuple[str, ...]


def _words(text: str) -> list[str]:
    return [
        word.lstrip("0") or "0" if word.isdigit() else word
        for word in re.findall(r"\d+\.\d+|\d+|[^\W\d_]+", text.lower())
    ]


def _classify(root: Folder) -> dict[str, dict[Key, File]]:
    found: dict[str, dict[Key, File]] = defaultdict(dict)
    for folder in root.walk():
        if folder is not root and _ROLES["other"].intersection(_words(folder.path.name)):
            continue
        parents = _words(str(folder.path.relative_to(root.path)))
        for name, file in folder.files.items():
            is_photo, is_map = (re.search(suffix + "$", name) for suffix in (streams.PHOTOS, streams.MAPS))
            words = _words(file.stem)
            # The folder's name speaks for a file that could be a map and does not call itself a colour picture.
            hints = _words(folder.path.name) if folder is not root and is_map and _COLOUR.isdisjoint(words) else []
            named = (role for place in (words, hints) for role, marks in _ROLES.items() if marks.intersection(place))
            role = next(named, "photo" if is_photo else "depth")
            if role != "other" and (is_photo if role == "photo" else is_map):
                key = tuple(word for word in parents + words if word not in _FILLER)
                if (twin := found[role].setdefault(key, file)) is not file:
                    raise InputError(f"{file}: this and {twin} are both the {role} of one frame; keep one")
    return found


def _time(key: Key) -> float | None:
    return float(key[-1]) if key and _TIME.fullmatch(key[-1]) else None


def _partners(keys: list[Key], stream: dict[Key, File]) -> dict[Key, File]:
    """Each depth's file in another stream: the one of the same name, or failing all those, of nearly the same time."""
    if len(keys) == len(stream) == 1:
        return dict(zip(keys, stream.values(), strict=True))
    by_time = {round(1000 * time): file for key, file in stream.items() if (time := _time(key)) is not None}
    partners = {key: stream[key] for key in keys if key in stream}
    for key in keys if not partners else ():
        if (time := _time(key)) is not None and (
            file := streams.nearest(by_time, round(1000 * time), round(1000 * _SAME_MOMENT))
        ):
            partners[key] = file
    return partners


def _side_information(folder: Folder) -> tuple[np.ndarray | None, float | None]:
    """Intrinsics and the truth's unit, from files in this folder."""
    if matrix := folder.file("intrinsics.txt", "intrinsics.csv", "camera_matrix.csv"):
        return read_matrix(matrix, "camera matrix", 3), None
    if metadata := folder.file("meta.json"):
        with reading_json(metadata, "metadata") as meta:
            return np.array(meta["K"], float) if meta.get("K") else None, meta.get("truth_scale")
    return None, None


def read(root: Folder, depth_unit: float | None = None) -> Capture:
    while len(root.folders) == 1 and not root.files:  # a wrapper around the real folder
        (root,) = root.folders.values()
    found = _classify(root)
    keys = sorted(found["depth"], key=lambda key: streams.natural("/".join(key)))
    photos, confidences, truths = (_partners(keys, found[role]) for role in ("photo", "confidence", "truth"))
    paths = [
        str((file := photos.get(key, found["depth"][key])).container.path.relative_to(root.path) / file.stem)
        for key in keys
    ]
    shared_camera, _ = _side_information(root)
    side = {folder: _side_information(folder) for folder in {file.container for file in found["depth"].values()}}
    records = []
    for key, name in zip(keys, streams.unique_names(paths), strict=True):
        depth = found["depth"][key]
        camera, truth_unit = side[depth.container]
        record = Record(
            name=name,
            photo=streams.photo_loader(photos.get(key)),
            depth=partial(read_depth, depth, depth_unit),
            confidence=streams.confidence_loader(confidences.get(key)),
            intrinsics=shared_camera if camera is None else camera,
            timestamp=_time(key),
            truth=partial(read_depth, truths[key], truth_unit) if key in truths else None,
        )
        records.append(record)
    notes = streams.skipped(len(found["photo"]) - len(set(photos.values())), "with no depth")
    capture = Capture("plain folder", records, "unknown", levelled=False, notes=notes)
    if photos and (cameras := root.file(CAMERAS_FILE)):
        return with_cameras(capture, cameras)
    return (
        with_trajectory(capture, path)
        if photos and (path := root.file("trajectory.txt", "groundtruth.txt"))
        else capture
    )
