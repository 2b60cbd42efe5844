"""What the viewer has opened: frames to step through, a whole to look round, and its plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from promptmoge.geometry.camera import rescale
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.orientation import Orientation
from promptmoge.plans.types import FloorPlan
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Frame
from promptmoge.viewer import layers
from promptmoge.viewer.layers import Layer, Shown

_SHOWN_SIDE = 960  # points across a frame


@dataclass(frozen=True)
class Content:
    """Its functions may be slow, and may raise `InputError`."""

    title: str
    frames: Sequence[str] = ()
    frame: Callable[[int], Shown] | None = None
    whole: Shown | None = None
    plan: Callable[[], FloorPlan] | None = None  # in the whole's world
    status: str = ""
    opens_on_plan: bool = False


def _upright_pose(orientation: Orientation) -> np.ndarray:
    """[4, 4] of a camera at the origin that looks along -Z, rolled so that the picture's sky is +Y."""
    up = np.eye(3)[0 if orientation.transpose else 1] * (1 if orientation.flip_rows else -1)
    back = np.array([0, 0, -1.0])
    pose = np.eye(4)
    pose[:3, :3] = np.cross(up, back), up, back
    return pose


def _layer(view: DepthMap, keep: np.ndarray, limits: np.ndarray, frame: Frame | None) -> Layer:
    size = view.depth.shape[::-1]
    if frame is not None:
        view = replace(view, image=cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA))
    layer = layers.cloud_of(view, keep)
    layer.colourings["Depth"] = layers.by_depth(view.depth[keep], limits)
    if view.uncertainty is None and frame is not None and frame.depth is not None:
        levels = np.where(frame.depth > 0, 2 if frame.confidence is None else frame.confidence, 0).astype(np.uint8)
        enlarged = cv2.resize(levels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        layer.colourings["Uncertainty"] = layers.by_confidence(enlarged[keep])
    return layer


def one_frame(name: str, view: DepthMap, orientation: Orientation, frame: Frame | None = None, note: str = "") -> Shown:
    """The result, less its flying pixels and what has no weight, and the frame's sensor as it is.

    Every frame has its camera at the origin, so that stepping through them needs no poses and keeps the view.
    """
    result = replace(view, pose=_upright_pose(orientation), image=None).reduced(_SHOWN_SIDE)
    keep = result.on_surface() & (result.trusted().depth > 0)
    if not keep.any():
        raise InputError(f"frame {name} has no depth that the sensor supports")
    limits = layers.depth_range(result.depth[keep])
    shown = {"Result": _layer(result, keep, limits, frame)}
    if frame is not None and frame.depth is not None:
        intrinsics = rescale(view.intrinsics, view.depth.shape, frame.depth.shape)
        sensor = DepthMap(frame.depth, intrinsics, result.pose).reduced(_SHOWN_SIDE)
        if sensor.depth.any():
            shown["Sensor"] = _layer(sensor, sensor.depth > 0, limits, frame)
    target = np.array([0, 0, -np.median(result.depth[keep])])
    return Shown(name, shown, np.zeros(3), target, measured=frame is None or frame.depth is not None, note=note)
