"""One video of ARKitScenes, from the raw or the upsampling set. Files are named by their time, to the millisecond."""

from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import pose_at, rigid
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder, beside
from promptmoge.io.captures.text import read_keyed, read_matrix
from promptmoge.io.maps import read_depth
from promptmoge.types.calibration import ARKITSCENES_TABLE
from promptmoge.types.capture import Z_UP, Capture, Record

_STAMP = r".*_(\d+\.\d{3})"
_PHOTO_ASSETS = ("wide", "color", "vga_wide", "lowres_wide")  # one camera, largest first
_MILLISECONDS = 5
_SKY = {"up": (0, -1, 0), "left": (-1, 0, 0), "right": (1, 0, 0), "down": (0, 1, 0)}
_WIDE_CAMERA = (pinhole(1601.96, 1601.96, 936.545, 709.61), (1440, 1920))  # the report's typical one


def recognise(folder: Folder) -> bool:
    return "lowres_depth" in folder.folders


def _pincam(file: File) -> tuple[np.ndarray, tuple[int, int]]:
    width, height, *camera = read_matrix(file, "intrinsics", 6)[0]
    return pinhole(*camera), (int(height), int(width))


def _trajectory(file: File | None) -> tuple[np.ndarray, list[np.ndarray]]:
    rows = read_matrix(file, "trajectory", 7) if file else np.empty((0, 7))
    rows = rows[np.isfinite(rows).all(1)]
    rows = rows[rows[:, 0].argsort()]
    return rows[:, 0], [np.linalg.inv(rigid(Rotation.from_rotvec(row[1:4]), row[4:])) for row in rows]


def metadata(folder: Folder) -> dict[str, str]:
    """This video's row of the set's metadata.csv, if there is one."""
    table = beside(folder, "metadata.csv")
    return read_keyed(table, "metadata", "video_id").get(folder.path.absolute().name, {}) if table else {}


def _labelled_sky(folder: Folder) -> np.ndarray | None:
    """The label is sometimes wrong, so poses win over it."""
    sky = _SKY.get(metadata(folder).get("sky_direction", ""))
    return None if sky is None else np.array(sky, float)


def read(folder: Folder) -> Capture:
    def stream(asset: str, suffix: str = streams.MAPS) -> dict[int, File]:
        return streams.numbered(folder.folder(asset), _STAMP + suffix)

    notes: list[str] = []
    depths, confidences, truths = stream("lowres_depth"), stream("confidence"), stream("highres_depth")
    photos = next(filter(None, (stream(asset, streams.PHOTOS) for asset in _PHOTO_ASSETS)), {})
    cameras = [streams.read_each(stream(f"{asset}_intrinsics", r"\.pincam"), _pincam, notes) for asset in _PHOTO_ASSETS]
    times, poses = _trajectory(folder.file("lowres_wide.traj"))
    records, assumed = [], 0
    for stamp, file in sorted(depths.items()):
        camera = next(filter(None, (streams.nearest(asset, stamp, _MILLISECONDS) for asset in cameras)), None)
        assumed += camera is None
        truth = streams.nearest(truths, stamp, _MILLISECONDS)
        record = Record(
            file.stem,
            streams.photo_loader(streams.nearest(photos, stamp, _MILLISECONDS)),
            partial(read_depth, file),
            streams.confidence_loader(streams.nearest(confidences, stamp, _MILLISECONDS)),
            *camera or _WIDE_CAMERA,
            timestamp=stamp / 1000,
            pose=pose_at(stamp / 1000, times, poses),
            truth=partial(read_depth, truth) if truth else None,
        )
        records.append(record)
    notes += streams.skipped(max(0, len(photos) - sum(bool(record.photo) for record in records)), "with no depth")
    if assumed:
        notes.append(f"{assumed} frames have no .pincam, so the data set's typical intrinsics are assumed")
    if not poses:
        notes.append("lowres_wide.traj is missing, so there are no poses")
    return Capture(
        "ARKitScenes", records, up=Z_UP, calibration=ARKITSCENES_TABLE, sky=_labelled_sky(folder), notes=notes
    )
