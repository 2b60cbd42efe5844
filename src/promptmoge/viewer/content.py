"""What the viewer can show: frames, each with the sensor's points and the model's, or a mesh."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from promptmoge.geometry.camera import rescale, subsample
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.inference.frames import infer_frame
from promptmoge.io.meshes import read_mesh
from promptmoge.io.preview import colourise
from promptmoge.io.results import camera_of, read_result
from promptmoge.models.contract import DepthModel
from promptmoge.types.capture import Capture
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import MAPS

_SHOWN_SIDE = 960
_DOUBT_COLOURS = np.array([(220, 50, 47), (240, 190, 40), (60, 170, 110)], np.uint8)  # unsure, doubtful, sure
_DOUBT_LIMITS = (0.05, 0.015)  # of the depth


@dataclass(frozen=True)
class Layer:
    points: np.ndarray  # [N, 3]
    colours: dict[str, np.ndarray]  # [N, 3] uint8, by what they show
    spacing: float  # between neighbouring points, in metres
    faces: np.ndarray = field(default_factory=lambda: np.empty((0, 3), int))
    uncertainty: np.ndarray | None = None  # [N] metres along the optical axis


@dataclass(frozen=True)
class Shown:
    name: str
    layers: dict[str, Layer]
    eye: np.ndarray
    target: np.ndarray
    up: np.ndarray
    measured: bool = True


@dataclass(frozen=True)
class Content:
    count: int
    load: Callable[[int], Shown]


def _layer(
    depth_map: DepthMap, frame: Frame, limits: np.ndarray, keep_streaks: bool, uncertainty: np.ndarray | None = None
) -> Layer:
    size, keep = depth_map.depth.shape[::-1], depth_map.depth > 0 if keep_streaks else depth_map.on_surface()
    pictures = {
        "Photo": cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA),
        "Depth": colourise(depth_map.depth, limits),
    }
    if uncertainty is not None:
        pictures["Uncertainty"] = _DOUBT_COLOURS[
            np.digitize(uncertainty / np.maximum(depth_map.depth, 1e-6), _DOUBT_LIMITS)
        ]
    elif frame.depth is not None:
        levels = (2 if frame.confidence is None else frame.confidence) * (frame.depth > 0)
        enlarged = cv2.resize(levels.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        pictures["Uncertainty"] = _DOUBT_COLOURS[enlarged.astype(int)]
    spacing = float(np.sqrt(limits.prod()) / depth_map.intrinsics[0, 0])
    points, colours = transform(depth_map.pose, depth_map.points()[keep]), {n: p[keep] for n, p in pictures.items()}
    return Layer(points, colours, spacing, uncertainty=None if uncertainty is None else uncertainty[keep])


def _shown(frame: Frame, depth: np.ndarray, camera: np.ndarray, uncertainty: np.ndarray | None) -> Shown:
    """In the frame's own camera axes, so that stepping through frames needs no poses."""
    result = (whole := DepthMap(depth, camera, np.eye(4))).reduced(_SHOWN_SIDE)
    uncertainty = None if uncertainty is None else subsample(uncertainty, whole.stride_for(_SHOWN_SIDE))
    near, middle, far = np.quantile(result.depth[result.depth > 0], (0.02, 0.5, 0.98))
    layers = {"Result": _layer(result, frame, np.array([near, far]), keep_streaks=False, uncertainty=uncertainty)}
    if frame.depth is not None:
        sensor = DepthMap(frame.depth, rescale(camera, depth.shape, frame.depth.shape), np.eye(4)).reduced(_SHOWN_SIDE)
        layers["Sensor"] = _layer(sensor, frame, np.array([near, far]), keep_streaks=True)
    transposed, rows_flipped, _ = frame.orientation
    up = np.eye(3)[0 if transposed else 1] * (1 if rows_flipped else -1)
    return Shown(frame.name, layers, np.zeros(3), np.array([0, 0, middle]), up, frame.depth is not None)


def of_result(folder: Path) -> Content:
    frame, depth, uncertainty = read_result(folder)
    shown = _shown(frame, depth, rescale(frame.intrinsics, frame.image.shape, depth.shape), uncertainty)
    return Content(1, lambda _: shown)


def of_capture(model: DepthModel, capture: Capture) -> Content:
    @lru_cache(8)
    def load(number: int) -> Shown:
        prediction = infer_frame(model, frame := capture[number], calibration_lut=capture.calibration, outputs=MAPS)
        uncertainty = prediction["uncertainty"].cpu().numpy() if "uncertainty" in prediction else None
        return _shown(frame, prediction["depth"].cpu().numpy(), camera_of(prediction), uncertainty)

    return Content(len(capture), load)


def of_mesh(path: Path) -> Content:
    points, faces, colours = read_mesh(path)
    low, centre, high = np.quantile(points[:: max(1, len(points) // 100_000)], (0.02, 0.5, 0.98), axis=0)
    extent = float(np.linalg.norm(high - low))
    # Our clouds are in a camera's axes, and our meshes have +Y up.
    up, eye = (
        (np.array([0, 1.0, 0]), centre + extent * np.array([0.35, 0.65, 0.55]))
        if len(faces)
        else (np.array([0, -1.0, 0]), np.zeros(3))
    )
    distances = np.linalg.norm(points - eye, axis=1).astype(np.float32)[None]
    by_depth = colourise(distances, np.quantile(distances, (0.02, 0.98)))[0]
    layer = Layer(points, {"Photo": colours, "Depth": by_depth}, extent / np.sqrt(len(points)), faces)
    return Content(1, lambda _: Shown(path.name, {"Result": layer}, eye, centre, up))
