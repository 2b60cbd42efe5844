"""`infer`: one photo and its sensor's readings to geometry in metres, with any model."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from promptmoge.geometry.camera import rescale
from promptmoge.models.contract import Batch, DepthModel, Options, Outputs
from promptmoge.types import checks
from promptmoge.types.calibration import CalibrationTable, calibrate
from promptmoge.types.exceptions import InputError
from promptmoge.types.prediction import OUTPUTS, Prediction, Report


class _Checked(NamedTuple):
    image: np.ndarray  # [H, W, 3]
    depth: np.ndarray | None  # [1, h, w]
    confidence: np.ndarray | None  # [1, h, w]
    intrinsics: np.ndarray | None  # [3, 3] normalised


def _check(
    image: ArrayLike,
    depth: ArrayLike | None,
    confidence: ArrayLike | None,
    intrinsics: ArrayLike | None,
    table: CalibrationTable | None,
) -> _Checked:
    image = checks.check_image(image)
    size = image.shape[:2]
    if intrinsics is not None:
        intrinsics = rescale(checks.check_intrinsics(intrinsics, size), size, (1, 1)).astype(np.float32)
    if depth is None:
        return _Checked(image, None, None, intrinsics)
    depth = checks.check_depth(depth)
    checks.check_aspect(depth.shape, size)
    confidence = checks.check_confidence(confidence, depth.shape)
    if table is not None:
        depth = calibrate(depth, table)
    return _Checked(image, depth[None], confidence[None], intrinsics)


def _stack(arrays: Sequence[np.ndarray | None], what: str) -> Tensor | None:
    if len({None if array is None else array.shape for array in arrays}) > 1:
        raise InputError(f"the frames of a batch must have {what} of one size")
    present = [array for array in arrays if array is not None]
    if not present:
        return None
    # A single frame is not copied: a large photo would cost more time here than in the network.
    return torch.from_numpy(present[0][None] if len(present) == 1 else np.stack(present))


def _batch(frames: list[_Checked]) -> Batch:
    images = _stack([frame.image for frame in frames], "photos")
    assert images is not None
    return Batch(
        image=images.permute(0, 3, 1, 2),
        depth=_stack([frame.depth for frame in frames], "depth"),
        confidence=_stack([frame.confidence for frame in frames], "confidence"),
        intrinsics=_stack([frame.intrinsics for frame in frames], "intrinsics"),
    )


def _report(frame: _Checked, result: Outputs, calibrated: bool) -> Report:
    source = result.intrinsics_source if frame.intrinsics is None else "given"
    if frame.depth is None:
        return Report(False, source, calibrated=False, coverage=0, confident=0, fitted=False)
    valid = frame.depth > 0
    confident = valid & (frame.confidence == 2)
    return Report(True, source, calibrated, float(valid.mean()), float(confident.mean()), result.fitted)


@torch.no_grad()
def infer_batch(
    model: DepthModel,
    images: Sequence[ArrayLike],
    lidar_depths: Sequence[ArrayLike | None] | None,
    lidar_confs: Sequence[ArrayLike | None] | None = None,
    refine_steps: int = 1,
    num_tokens: int = 1200,
    gauge_poly: int = 2,
    fill: bool = True,
    calibration_lut: CalibrationTable | None = None,
    intrinsics: Sequence[ArrayLike | None] | None = None,
    *,
    outputs: Collection[str] = OUTPUTS,
) -> list[Prediction]:
    """`infer` on several frames of one size at once, which keeps a GPU busy. Takes one list for each input."""
    columns = [[None] * len(images) if column is None else column for column in (lidar_depths, lidar_confs, intrinsics)]
    if not len(images) or any(len(column) != len(images) for column in columns):
        raise InputError("a batch needs at least one image, and as many of each other input as it has images")
    if unknown := sorted(set(outputs) - set(OUTPUTS)):
        raise InputError(f"there is no output {unknown[0]!r}; choose from {', '.join(OUTPUTS)}")
    frames = [
        _check(image, depth, confidence, camera, calibration_lut)
        for image, depth, confidence, camera in zip(images, *columns, strict=True)
    ]
    result = model.predict(_batch(frames), Options(refine_steps, num_tokens, gauge_poly, fill), outputs)
    names = [name for name in OUTPUTS if name in outputs and name in result.tensors]
    predictions = []
    for number, frame in enumerate(frames):
        prediction = Prediction({name: result.tensors[name][number] for name in names})
        prediction.report = _report(frame, result, calibrated=calibration_lut is not None)
        predictions.append(prediction)
    return predictions


def infer(
    model: DepthModel,
    image: ArrayLike,
    lidar_depth: ArrayLike | None,
    lidar_conf: ArrayLike | None = None,
    refine_steps: int = 1,
    num_tokens: int = 1200,
    gauge_poly: int = 2,
    fill: bool = True,
    calibration_lut: CalibrationTable | None = None,
    intrinsics: ArrayLike | None = None,
    *,
    outputs: Collection[str] = OUTPUTS,
) -> Prediction:
    """Depth, points and normals in metres, at the photo's size. Raises `InputError` on input it cannot use.

    Args:
        model: From `load_model`.
        image: [H, W, 3] uint8 RGB.
        lidar_depth: Metres on any grid within 2 % of the photo's aspect; 0, NaN and infinity mean no
            reading. With None, L, A and B guess the scale, and `report.measured` is false.
        lidar_conf: 0, 1 or 2 on the same grid; all 2 if None.
        refine_steps: Passes of the refiner. S ignores this and the next three.
        num_tokens: The encoder's resolution.
        gauge_poly: Degree of the surface that corrects tilt and bow; 0 for none.
        fill: Whether cells without a reading first take the nearest one.
        calibration_lut: The device's table, with lists `log_depth` and `log_ratio`.
        intrinsics: (fx, fy, cx, cy) or a [3, 3] matrix, in the photo's pixels.
            Without them, S assumes a typical phone's and the
            other models estimate them; `report.intrinsics_source` says which.
        outputs: The names to return, if the model has them. S saves the time of the others.
    """
    options = (refine_steps, num_tokens, gauge_poly, fill, calibration_lut)
    return infer_batch(model, [image], [lidar_depth], [lidar_conf], *options, [intrinsics], outputs=outputs)[0]
