"""`infer` on a `Frame`, which knows its camera and which way is up."""

from typing import Any

import torch
from torch import Tensor

from promptmoge.geometry.camera import TYPICAL
from promptmoge.geometry.orientation import Orientation
from promptmoge.inference.pipeline import infer
from promptmoge.models.contract import DepthModel
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction


def _turn(name: str, value: Tensor, turn: Orientation) -> Tensor:
    if name == "metric_fit":
        return value
    if name == "intrinsics":
        return value.new_tensor(turn.intrinsics(value.cpu().numpy(), (1, 1)))
    value = torch.rot90(value, (-1 if turn.flip_columns else 1) if turn.transpose else 2)
    if name in ("points", "normal"):
        x, y = (value[..., 1], value[..., 0]) if turn.transpose else (value[..., 0], value[..., 1])
        vectors = torch.stack([-x if turn.flip_columns else x, -y if turn.flip_rows else y, value[..., 2]], -1)
        return vectors.nan_to_num_(torch.nan, torch.inf, torch.inf)  # masked points stay at plus infinity
    return value.contiguous()


def infer_frame(model: DepthModel, frame: Frame, **options: Any) -> Prediction:
    """Turns the frame upright for the network, and gives the result back on the frame's own grid and axes.

    `options` are those of `infer`; pass a capture's `calibration` as `calibration_lut`.
    """
    turn, known = frame.orientation, frame.intrinsics_source != TYPICAL
    depth, confidence = (None if x is None else turn.map(x) for x in (frame.depth, frame.confidence))
    intrinsics = turn.intrinsics(frame.intrinsics, frame.image.shape) if known else None
    prediction = infer(model, turn.map(frame.image), depth, confidence, intrinsics=intrinsics, **options)
    if known:
        prediction.report.intrinsics_source = frame.intrinsics_source
    if any(turn):
        prediction.update({name: _turn(name, value, turn.inverse()) for name, value in prediction.items()})
    return prediction
