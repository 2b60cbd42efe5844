"""Sorts loose files into frames, by their paths without words like `rgb` and `depth`, or by their times."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder, common_ancestor
from promptmoge.types.exceptions import InputError

# In order of precedence: "depth_confidence" is confidence, and "depth_gt" is truth.
_ROLES = {
    "confidence": {"conf", "confs", "confidence", "confidences"},
    "truth": {"truth", "gt"},
    "depth": {"depth", "depths", "lidar"},
    "other": {"mask", "masks", "normal", "normals", "preview", "label", "labels", "instance", "semantic"},
}
COLOUR_WORDS = {"rgb", "color", "colour", "photo", "photos"}
_FILLER = {"frame", "frames", "image", "images", "img", "map", "maps", "arkit", "mm"}.union(
    COLOUR_WORDS, *_ROLES.values()
)
# These mark an array as a camera's. "camera" itself does not, since folders of photos and depth are named so too.
MATRIX_WORDS = {
    *("pose", "poses", "extrinsic", "extrinsics", "traj", "trajectory", "odometry", "groundtruth"),
    *("k", "intrinsic", "intrinsics", "calib", "calibration"),
}
_TIME = re.compile(r"\d+\.\d+")
_SAME_MOMENT = 0.02  # seconds; TUM's own tools pair within this

Key = tuple[str, ...]  # the words and numbers of a path that tell one frame from another
Stream = dict[Key, File]


class FrameFiles(NamedTuple):
    key: Key
    depth: File
    photo: File | None
    confidence: File | None = None
    truth: File | None = None

    @property
    def home(self) -> Folder:
        """The deepest folder that holds both the photo and the depth."""
        return common_ancestor(file.container for file in (self.depth, self.photo) if file)


class Pairing(NamedTuple):
    frames: list[FrameFiles]  # one for each depth, in order
    lone_photos: list[File]


def words(text: str) -> list[str]:
    """Words and numbers in lower case, the numbers without leading zeros."""
    found = re.findall(r"\d+\.\d+|\d+|[^\W\d_]+", text.lower())
    return [word.lstrip("0") or "0" if word.isdigit() else word for word in found]


def key_of(file: File, root: Folder) -> Key:
    path = file.container.path.parts[len(root.path.parts) :]
    return tuple(word for word in words(" ".join((*path, file.stem))) if word not in _FILLER)


def time_of(key: Key) -> float | None:
    return float(key[-1]) if key and _TIME.fullmatch(key[-1]) else None


def _role(file: File, folder_words: list[str]) -> str | None:
    name, own_words = file.name.lower(), words(file.stem)
    is_photo, is_map = (re.search(suffix + "$", name) for suffix in (streams.PHOTOS, streams.MAPS))
    # The folder's name speaks for a file that could be a map and does not call itself a colour picture.
    hints = folder_words if is_map and COLOUR_WORDS.isdisjoint(own_words) else []
    for place in (own_words, hints):
        if name.endswith(".npy") and MATRIX_WORDS.intersection(place):
            return None
        for role, marks in _ROLES.items():
            if marks.intersection(place):
                return role if is_map and role != "other" else None
    if is_photo:
        return "photo"
    return "depth" if is_map else None


def _folders(folder: Folder, without: Collection[Folder]) -> Iterator[Folder]:
    if folder not in without:
        yield folder
        for name in sorted(folder.folders):
            yield from _folders(folder.folders[name], without)


def classify(root: Folder, without: Collection[Folder] = ()) -> dict[str, Stream]:
    """The files of each role: "photo", "depth", "confidence" and "truth"."""
    found: dict[str, Stream] = defaultdict(dict)
    for folder in _folders(root, without):
        folder_words = [] if folder is root else words(folder.path.name)
        if _ROLES["other"].intersection(folder_words):
            continue
        for file in folder.files.values():
            if role := _role(file, folder_words):
                twin = found[role].setdefault(key_of(file, root), file)
                if twin is not file:
                    raise InputError(f"{file}: this and {twin} are both the {role} of one frame; keep one")
    return found


def partners(keys: Collection[Key], stream: Mapping[Key, File]) -> Stream:
    """Each key's file in a stream: the one of the same key, or else the nearest in time. No file serves twice."""
    found = {key: stream[key] for key in keys if key in stream}
    spare = sorted((time, key) for key in stream if key not in found and (time := time_of(key)) is not None)
    candidates = []  # (gap in seconds, key, the stream's key)
    for key in keys:
        if key not in found and (time := time_of(key)) is not None:
            after = bisect_left(spare, (time, ()))
            candidates += [(abs(when - time), key, other) for when, other in spare[max(after - 1, 0) : after + 1]]
    taken = set()
    for gap, key, other in sorted(candidates):
        if round(gap, 3) <= _SAME_MOMENT and key not in found and other not in taken:
            found[key] = stream[other]
            taken.add(other)
    return found


def pair(found: Mapping[str, Stream]) -> Pairing:
    depths = found.get("depth", {})
    keys = sorted(depths, key=lambda key: streams.natural("/".join(key)))

    def matched(role: str) -> Stream:
        stream = found.get(role, {})
        if len(keys) == len(stream) == 1:  # a single frame's files belong together, whatever their names
            return dict(zip(keys, stream.values(), strict=True))
        return partners(keys, stream)

    photos, confidences, truths = matched("photo"), matched("confidence"), matched("truth")
    frames = [FrameFiles(key, depths[key], photos.get(key), confidences.get(key), truths.get(key)) for key in keys]
    used = set(photos.values())
    return Pairing(frames, [photo for photo in found.get("photo", {}).values() if photo not in used])
