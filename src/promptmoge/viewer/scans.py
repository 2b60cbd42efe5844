"""Scans and depth folders as content. Each opens in two steps: its frames at once, and the whole when it is ready."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from promptmoge import migrations
from promptmoge.batch.depth_files import path_of
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.orientation import Orientation
from promptmoge.inference.frames import infer_frame
from promptmoge.io import fields
from promptmoge.io.captures.camera_files import camera_in
from promptmoge.io.captures.cameras import CAMERAS_FILE
from promptmoge.io.maps import decode_npy, read_depth
from promptmoge.io.reading import reading, reading_json
from promptmoge.io.results import camera_of
from promptmoge.models.contract import DepthModel
from promptmoge.reconstruction.levelling import find_floor, turn_to_y_up
from promptmoge.scan import Scan
from promptmoge.types.capture import Capture
from promptmoge.types.exceptions import InputError
from promptmoge.types.prediction import MAPS
from promptmoge.types.surface import Viewpoint
from promptmoge.viewer import layers
from promptmoge.viewer.content import Content, one_frame
from promptmoge.viewer.layers import Shown

_MAX_POINTS = 1_500_000  # in a whole scan; a laptop's browser turns that many smoothly
_MAX_VIEWS = 300  # more add overlap, and nothing new
_CACHED_FRAMES = 8


def _thinned(names: Sequence[str], read: Callable[[str], DepthMap]) -> dict[str, DepthMap]:
    """Views that are few and small enough to show together. One that cannot be read says so when stepped to."""
    chosen, views = names[:: len(names) // _MAX_VIEWS + 1], {}
    side = round(np.sqrt(_MAX_POINTS / len(chosen) * 4 / 3))
    for name in chosen:
        with suppress(InputError):
            view = read(name)
            weight = view.on_surface() & (view.trusted().depth > 0)  # before thinning, which hides flying pixels
            views[name] = replace(view, weight=weight).reduced(side)
    return views


def _whole(title: str, views: dict[str, DepthMap]) -> Shown:
    clouds = [layers.cloud_of(view, view.trusted().depth > 0) for view in views.values()]
    if not any(len(cloud.points) for cloud in clouds):
        raise InputError(f"{title}: no frame has both depth and a pose")
    cameras = []
    for name, view in views.items():
        height, width = view.depth.shape
        cameras.append(Viewpoint(name, view.pose, 2 * np.arctan(height / 2 / view.intrinsics[1, 1]), width / height))
    return layers.whole(title, layers.joined(clouds), tuple(cameras))


def _reconstructed(first: Content, scan: Scan) -> Content:
    @lru_cache(_CACHED_FRAMES)
    def load(number: int) -> Shown:
        name = first.frames[number]
        if name not in scan.poses:
            assert first.frame is not None
            reason = scan.report.dropped.get(name, "not a keyframe")
            return replace(first.frame(number), note=f"From this frame alone: {reason}.")
        frame = scan.frame(name)
        return one_frame(name, scan.view(name), frame.orientation, frame)

    whole = _whole(first.title, _thinned(list(scan.poses), scan.view))
    plan = cache(lambda: scan.mesh(texture=False).floor_plan())
    return Content(first.title, first.frames, load, whole, plan, scan.report.verdict())


def of_capture(title: str, model: DepthModel, capture: Capture, reconstruct: Callable[[], Scan]) -> Iterator[Content]:
    """First each frame from the model alone; then the reconstruction, which lasts while the iterator is open."""

    @lru_cache(_CACHED_FRAMES)
    def load(number: int) -> Shown:
        frame = capture[number]
        prediction = infer_frame(model, frame, calibration_lut=capture.calibration, outputs=MAPS)
        maps = {name: tensor.cpu().numpy() for name, tensor in prediction.items()}
        support = prediction.support().numpy()
        view = DepthMap(maps["depth"], camera_of(prediction), np.eye(4), support, maps.get("uncertainty"))
        return one_frame(frame.name, view, frame.orientation, frame, "From this frame alone.")

    with suppress(InputError):  # before the reconstruction competes for the processor
        load(0)
    first = Content(title, [record.name for record in capture.photo_records], load)
    yield replace(first, status="Reconstructing the whole scan; its frames can be looked at meanwhile.")
    try:
        with reconstruct() as scan:
            yield _reconstructed(first, scan)
    except InputError as error:
        yield replace(first, status=f"Frames only. {error}")


def is_depth_folder(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("run.json", CAMERAS_FILE, "depth"))


def of_depth_folder(folder: Path) -> Iterator[Content]:
    """What `infer CAPTURE` wrote, which has no photos."""
    with reading_json(folder / CAMERAS_FILE, "camera list") as stored:
        listed = migrations.CAMERAS.upgrade(stored)
        cameras = {fields.text(entry, "name"): camera_in(entry) for entry in fields.sections(listed, "frames")}
        up = None if listed.get("up") is None else fields.numbers(listed, "up", 3)
        if not cameras or any(camera.intrinsics is None for camera in cameras.values()):
            raise InputError("must list frames, each with its intrinsics")
    names, title = list(cameras), folder.resolve().name

    def read(name: str) -> DepthMap:
        depth, uncertainty = read_depth(path_of(folder, "depth", name), unit=0.001), None
        if (path := path_of(folder, "uncertainty", name)).exists():
            with reading(path, "uncertainty") as file:
                uncertainty = decode_npy(file).reshape(depth.shape)
        intrinsics, pose = cameras[name].intrinsics, cameras[name].pose
        assert intrinsics is not None
        return DepthMap(depth, intrinsics, np.eye(4) if pose is None else pose, uncertainty=uncertainty)

    @lru_cache(_CACHED_FRAMES)
    def load(number: int) -> Shown:
        pose = cameras[names[number]].pose
        orientation = Orientation() if pose is None or up is None else Orientation.from_sky(up @ pose[:3, :3])
        return one_frame(names[number], read(names[number]), orientation)

    first = Content(title, names, load)
    posed = [name for name in names if cameras[name].pose is not None]
    yield replace(first, status="Reading the whole scan." if posed else "Frames only: they have no poses.")
    if posed and (views := _thinned(posed, read)):
        turn = turn_to_y_up(_guess_up(list(views.values())) if up is None else up)
        yield replace(first, whole=_whole(title, {n: replace(v, pose=turn @ v.pose) for n, v in views.items()}))


def _guess_up(views: list[DepthMap]) -> np.ndarray:
    """The floor's normal, or else the way the cameras were held."""
    held = -np.sum([view.pose[:3, 1] for view in views], 0)
    held /= np.linalg.norm(held)
    floor = find_floor([view.reduced() for view in views], held)
    return held if floor is None else floor
