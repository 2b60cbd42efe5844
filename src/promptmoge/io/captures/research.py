"""The layouts of RGB-D research data sets: TUM, Replica as rendered for iMAP and NICE-SLAM, and ScanNet's export."""

import re
from contextlib import suppress

from promptmoge.geometry.camera import pinhole
from promptmoge.io.captures import pairing, streams
from promptmoge.io.captures.archive import File, Folder, beside
from promptmoge.io.captures.camera_files import Camera, read_camera
from promptmoge.io.captures.plain import Layout, read_layout
from promptmoge.io.captures.text import read_rows, to_number
from promptmoge.io.maps import MILLIMETRE
from promptmoge.io.photos import photo_size
from promptmoge.io.reading import reading
from promptmoge.types.capture import Capture
from promptmoge.types.exceptions import InputError

_TUM_UNIT, _TUM_SIZE = 1 / 5000, (480, 640)
# The colour cameras of TUM's three Kinects, to which the depth is registered. Their lens distortion is left in.
_TUM_CAMERAS = {
    "1": pinhole(517.3, 516.5, 318.6, 255.3),
    "2": pinhole(520.9, 521.0, 325.1, 249.7),
    "3": pinhole(535.4, 539.2, 320.1, 247.6),
}
_TUM_SEQUENCE = re.compile(r"(?:freiburg|\bfr)([123])(?!\d)")
_TUM_HEADER_BYTES = 512  # the comments that open rgb.txt name the sequence's ROS bag

_REPLICA_UNIT = 1 / 6553.5  # 10 m over 16 bits
_REPLICA_CAMERA = Camera(pinhole(600, 600, 599.5, 339.5), (680, 1200))

_SCANNET_SPARE_FILES = ("intrinsic_depth.txt", "intrinsics_depth.txt", "extrinsic_color.txt", "extrinsic_depth.txt")


def is_tum(folder: Folder) -> bool:
    has_lists = "rgb.txt" in folder.files and "depth.txt" in folder.files
    named = "freiburg" in " ".join((folder.path.absolute().name.lower(), *folder.files))
    return has_lists or (named and "rgb" in folder.folders and "depth" in folder.folders)


def _listed(folder: Folder, listing: File) -> pairing.Stream:
    """The files that lines of `time path` name, by time."""
    stream: pairing.Stream = {}
    for line, cells in read_rows(listing, "list of frames"):
        if len(cells) < 2:
            raise InputError(f"{listing}, line {line}: needs a time and a file's path")
        if file := folder.find(cells[1]):
            stream[(f"{to_number(listing, line, cells[0]):.6f}",)] = file
    return stream


def _tum_stream(folder: Folder, role: str, found: dict[str, pairing.Stream]) -> pairing.Stream:
    """The lists matter only where the files' own names are not their times."""
    listing = folder.file("rgb.txt" if role == "photo" else "depth.txt")
    if listing is None or all(pairing.time_of(key) is not None for key in found[role]):
        return found[role]
    return _listed(folder, listing) or found[role]


def read_tum(folder: Folder, depth_unit: float | None = None) -> Capture:
    found = pairing.classify(folder)
    if not found["confidence"] and not found["truth"]:  # which are keyed by name
        found |= {role: _tum_stream(folder, role, found) for role in ("photo", "depth")}
    names = folder.path.absolute().name
    if listing := folder.file("rgb.txt"):
        with reading(listing, "list of frames") as file:
            names = f"{file.read(_TUM_HEADER_BYTES).decode(errors='replace')} {names}"
    camera = Camera(depth_unit=_TUM_UNIT)
    if sequence := _TUM_SEQUENCE.search(names.lower()):
        camera = camera._replace(intrinsics=_TUM_CAMERAS[sequence[1]], size=_TUM_SIZE)
    layout = Layout("TUM RGB-D", camera, unit_is_certain=sequence is not None)
    return read_layout(folder, pairing.pair(found), layout, depth_unit)


def _replica_photos(folder: Folder) -> dict[int, File]:
    return streams.numbered(folder.folder("results"), r"frame(\d+)" + streams.PHOTOS)


def is_replica(folder: Folder) -> bool:
    return bool(_replica_photos(folder) and streams.numbered(folder.folder("results"), r"depth(\d+)" + streams.MAPS))


def read_replica(folder: Folder, depth_unit: float | None = None) -> Capture:
    camera = Camera(depth_unit=_REPLICA_UNIT)
    if parameters := beside(folder, "cam_params.json"):  # one file serves all the scenes
        camera = read_camera(parameters).over(camera)
    else:
        with suppress(InputError):
            if photo_size(next(iter(_replica_photos(folder).values()))) == _REPLICA_CAMERA.size:
                camera = camera.over(_REPLICA_CAMERA)
    layout = Layout("Replica", camera, camera_is_assumed=parameters is None)
    return read_layout(folder, pairing.pair(pairing.classify(folder)), layout, depth_unit)


def is_scannet(folder: Folder) -> bool:
    has_camera = folder.folder("intrinsic").file("intrinsic_color.txt") or folder.file("intrinsics_color.txt")
    return bool(has_camera) and "color" in folder.folders and "depth" in folder.folders


def read_scannet(folder: Folder, depth_unit: float | None = None) -> Capture:
    layout = Layout("ScanNet", Camera(depth_unit=MILLIMETRE), spare_files=_SCANNET_SPARE_FILES)
    return read_layout(folder, pairing.pair(pairing.classify(folder)), layout, depth_unit)
