"""`infer`: one photo and its sensor's readings to geometry in metres, with any model."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from promptmoge.core import checks
from promptmoge.core.calibration import CalibrationTable, calibrate
from promptmoge.core.camera import TYPICAL, rescale, typical_phone
from promptmoge.core.errors import InputError
from promptmoge.core.prompt import nearest_fill
from promptmoge.inference.loading import Model
from promptmoge.inference.prediction import OUTPUTS, Prediction, Report
from promptmoge.inference.small import run_small
from promptmoge.models.small.network import SmallModel


class _Prepared(NamedTuple):
    image: np.ndarray
    depth: np.ndarray | None
    confidence: np.ndarray | None
    camera: np.ndarray | None  # normalised
    report: Report


def _prepare(
    image: ArrayLike,
    depth: ArrayLike | None,
    confidence: ArrayLike | None,
    camera: ArrayLike | None,
    is_small: bool,
    fill: bool,
    table: CalibrationTable | None,
) -> _Prepared:
    image = checks.check_image(image)
    size, source = image.shape[:2], "given"
    if camera is None:
        camera, source = (typical_phone(size), TYPICAL) if is_small else (None, "estimated")
    camera = None if camera is None else rescale(checks.check_intrinsics(camera, size), size, (1, 1))
    if depth is None:
        if is_small:
            raise InputError(f"model S needs LiDAR depth, and a Portrait photo's own is relative; {checks.LIDAR_APPS}")
        return _Prepared(image, None, None, camera, Report(False, source, False, 0, 0, False))
    depth = checks.check_depth(depth)
    checks.check_aspect(depth.shape, size)
    confidence = checks.check_confidence(confidence, depth.shape)
    coverage, confident = (float(np.mean(cells)) for cells in (depth > 0, (depth > 0) & (confidence == 2)))
    if fill and not is_small:
        depth, confidence = nearest_fill(depth, confidence)
    if table is not None:
        depth = calibrate(depth, table)
    return _Prepared(
        image, depth, confidence, camera, Report(True, source, table is not None, coverage, confident, not is_small)
    )


def _stack(arrays: Sequence[np.ndarray | None], what: str) -> Tensor | None:
    present = [array for array in arrays if array is not None]
    if len({None if array is None else array.shape for array in arrays}) > 1:
        raise InputError(f"the frames of a batch must have {what} of one size")
    return torch.from_numpy(np.stack(present) if len(present) > 1 else present[0][None]) if present else None


@torch.no_grad()
def infer_batch(
    model: Model,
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
        _prepare(image, depth, confidence, camera, isinstance(model, SmallModel), fill, calibration_lut)
        for image, depth, confidence, camera in zip(images, *columns, strict=True)
    ]
    photo, depth, confidence, camera = map(
        _stack, zip(*frames, strict=True), ("photos", "depth", "confidence", "intrinsics")
    )
    assert photo is not None
    photo = photo.permute(0, 3, 1, 2)
    if isinstance(model, SmallModel):
        assert depth is not None and confidence is not None and camera is not None
        batch = run_small(model, photo, depth[:, None], confidence[:, None].float(), camera.float(), outputs)
    else:
        batch = model.infer(
            photo.to(model.encoder.image_mean.device).float().div_(255),
            depth,
            confidence,
            num_tokens=num_tokens,
            refine_steps=refine_steps,
            gauge_poly=gauge_poly,
            intrinsics=camera,
        )
    batch = {name: batch[name] for name in OUTPUTS if name in batch and name in outputs}
    predictions = [Prediction({name: value[number] for name, value in batch.items()}) for number in range(len(frames))]
    for prediction, frame in zip(predictions, frames, strict=True):
        prediction.report = frame.report
    return predictions


def infer(
    model: Model,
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
        intrinsics: [3, 3] in the photo's pixels. Without them, S assumes a typical phone's and the
            other models estimate them; `report.intrinsics_source` says which.
        outputs: The names to return, if the model has them. S saves the time of the others.
    """
    options = (refine_steps, num_tokens, gauge_poly, fill, calibration_lut)
    return infer_batch(model, [image], [lidar_depth], [lidar_conf], *options, [intrinsics], outputs=outputs)[0]
