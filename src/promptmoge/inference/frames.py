"""`infer` on a `Frame`, which knows its camera and which way is up."""

from typing import Any

import torch
from torch import Tensor

from promptmoge.geometry.camera import TYPICAL
from promptmoge.geometry.orientation import Orientation
from promptmoge.inference.pipeline import infer
from promptmoge.models.contract import DepthModel
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction, SensorMaps


def _turned_axes(x: Any, y: Any, turn: Orientation) -> tuple[Any, Any]:
    """The components, to the right and down, of a vector in the turned picture."""
    if turn.transpose:
        x, y = y, x
    return (-x if turn.flip_columns else x), (-y if turn.flip_rows else y)


def _turned_tensor(name: str, value: Tensor, turn: Orientation) -> Tensor:
    if name == "metric_fit":
        return value
    if name == "intrinsics":
        return value.new_tensor(turn.intrinsics(value.cpu().numpy(), (1, 1)))
    if turn.transpose:
        value = value.transpose(0, 1)
    value = value.flip([axis for axis, flipped in enumerate((turn.flip_rows, turn.flip_columns)) if flipped])
    if name in ("points", "normal"):
        x, y, z = value.unbind(-1)
        vectors = torch.stack([*_turned_axes(x, y, turn), z], -1)
        return vectors.nan_to_num_(torch.nan, torch.inf, torch.inf)  # masked points stay at plus infinity
    return value.contiguous()


def _turn(prediction: Prediction, turn: Orientation) -> None:
    prediction.update({name: _turned_tensor(name, value, turn) for name, value in prediction.items()})
    prediction.size = turn.size(prediction.size)
    prediction.report.sensor_shift = _turned_axes(*prediction.report.sensor_shift, turn)
    if prediction.sensor is not None:
        prediction.sensor = SensorMaps(*map(turn.map, prediction.sensor))


def infer_frame(model: DepthModel, frame: Frame, **options: Any) -> Prediction:
    """Turns the frame upright for the network, and gives the result back on the frame's own grid and axes.

    `options` are those of `infer`; pass a capture's `calibration` as `calibration_lut`.
    """
    turn = frame.orientation
    depth = None if frame.depth is None else turn.map(frame.depth)
    confidence = None if frame.confidence is None else turn.map(frame.confidence)
    camera_known = frame.intrinsics_source != TYPICAL
    intrinsics = turn.intrinsics(frame.intrinsics, frame.image.shape) if camera_known else None

    prediction = infer(model, turn.map(frame.image), depth, confidence, intrinsics=intrinsics, **options)
    if camera_known:
        prediction.report.intrinsics_source = frame.intrinsics_source
    if turn != Orientation():
        _turn(prediction, turn.inverse())
    return prediction
