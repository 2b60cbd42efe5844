"""One video of ARKitScenes, from the raw or the upsampling set. Files are named by their time, to the millisecond."""

from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import pose_at, rigid
from promptmoge.io.captures import streams
from promptmoge.io.captures.archive import File, Folder, beside
from promptmoge.io.captures.findings import Findings, frames
from promptmoge.io.captures.text import read_keyed, read_matrix
from promptmoge.io.maps import read_depth
from promptmoge.types.calibration import ARKITSCENES_TABLE
from promptmoge.types.capture import Z_UP, Capture

_STAMP = r".*_(\d+\.\d{3})"
# One camera, largest first. The smaller ones have their size beside them.
_PHOTO_ASSETS = {"wide": "", "color": "", "vga_wide": "640×480", "lowres_wide": "256×192"}
_SAME_MOMENT = 5  # milliseconds, as in Apple's own loader
_SKY = {"up": (0, -1, 0), "left": (-1, 0, 0), "right": (1, 0, 0), "down": (0, 1, 0)}
_WIDE_CAMERA = (pinhole(1601.96, 1601.96, 936.545, 709.61), (1440, 1920))  # the report's typical one


def recognise(folder: Folder) -> bool:
    return "lowres_depth" in folder.folders


def _pincam(file: File) -> tuple[np.ndarray, tuple[int, int]]:
    width, height, *camera = read_matrix(file, "intrinsics", 6)[0]
    return pinhole(*camera), (int(height), int(width))


def _trajectory(file: File | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """Times and poses, from lines of a time and a world-to-camera rotation vector and translation."""
    rows = read_matrix(file, "trajectory", 7) if file else np.empty((0, 7))
    rows = rows[np.isfinite(rows).all(1)]
    rows = rows[rows[:, 0].argsort()]
    return rows[:, 0], [np.linalg.inv(rigid(Rotation.from_rotvec(row[1:4]), row[4:])) for row in rows]


def _photo_asset(folder: Folder) -> str:
    return next((asset for asset in _PHOTO_ASSETS if folder.folder(asset).files), "wide")


def small_photos(folder: Folder) -> str:
    """A clause for a video that lacks the full-size photos, on which published figures are measured."""
    asset = _photo_asset(folder)
    size = _PHOTO_ASSETS[asset]
    return f"the photos are the small {asset} ({size}), since wide (1920×1440) is absent" if size else ""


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

    findings = Findings()
    depths, confidences, truths = stream("lowres_depth"), stream("confidence"), stream("highres_depth")
    photos = stream(_photo_asset(folder), streams.PHOTOS)
    cameras = [findings.read_each(stream(f"{asset}_intrinsics", r"\.pincam"), _pincam) for asset in _PHOTO_ASSETS]
    trajectory = folder.file("lowres_wide.traj")
    times, poses = _trajectory(trajectory)
    records, assumed = [], 0
    for stamp, depth in sorted(depths.items()):
        photo, confidence, truth = (streams.nearest(s, stamp, _SAME_MOMENT) for s in (photos, confidences, truths))
        camera = next(filter(None, (streams.nearest(asset, stamp, _SAME_MOMENT) for asset in cameras)), None)
        assumed += camera is None
        intrinsics, size = camera or _WIDE_CAMERA
        record = streams.record_of_files(
            depth.stem,
            photo,
            depth,
            confidence,
            intrinsics=intrinsics,
            intrinsics_size=size,
            timestamp=stamp / 1000,
            pose=pose_at(stamp / 1000, times, poses),
            truth=partial(read_depth, truth) if truth else None,
        )
        records.append(record)

    used = {source for record in records for source in record.sources}
    findings.skip((photo.stem for photo in photos.values() if photo not in used), "no depth")
    if assumed:
        findings.assumptions.append(f"the data set's typical intrinsics hold for {frames(assumed)} with no .pincam")
    if small := small_photos(folder):
        findings.notes.append(small)
    no_poses = "lowres_wide.traj does not cover the frames' times" if trajectory else "lowres_wide.traj is missing"
    return findings.capture(
        "ARKitScenes", records, up=Z_UP, calibration=ARKITSCENES_TABLE, sky=_labelled_sky(folder), no_poses=no_poses
    )
