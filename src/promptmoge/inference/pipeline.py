"""`infer`: one photo and its sensor's readings to geometry in metres, with any model."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from promptmoge.geometry.camera import rescale
from promptmoge.inference.enlargement import undo_enlargement
from promptmoge.inference.mismatch import matches_photo, unplaced_bound
from promptmoge.models.contract import Batch, DepthModel, Options, Outputs
from promptmoge.types import checks
from promptmoge.types.calibration import CalibrationTable, calibrate
from promptmoge.types.exceptions import InputError
from promptmoge.types.prediction import OUTPUTS, Prediction, Report, SensorMaps


class _Input(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8
    sensor: SensorMaps | None
    intrinsics: np.ndarray | None  # [3, 3] normalised
    report: Report  # as far as the input decides it


def _checked(
    image: ArrayLike, depth: ArrayLike | None, confidence: ArrayLike | None, intrinsics: ArrayLike | None
) -> _Input:
    image = checks.check_image(image)
    size, sensor = image.shape[:2], None
    if intrinsics is not None:
        intrinsics = rescale(checks.check_intrinsics(intrinsics, size), size, (1, 1)).astype(np.float32)
    if depth is not None:
        depth = checks.check_depth(depth)
        checks.check_aspect(depth.shape, size)
        sensor = SensorMaps(depth, checks.check_confidence(confidence, depth.shape))
    return _Input(image, sensor, intrinsics, Report(measured=sensor is not None, intrinsics_source="given"))


def _require_alike(frames: list[_Input]) -> None:
    shapes: dict[str, set[object]] = {
        "photos": {frame.image.shape for frame in frames},
        "depth": {frame.sensor and frame.sensor.depth.shape for frame in frames},
        "intrinsics": {frame.intrinsics is None for frame in frames},
    }
    for what, found in shapes.items():
        if len(found) > 1:
            raise InputError(f"the frames of a batch must have {what} of one size")


def _prepared(frame: _Input, table: CalibrationTable | None, check_match: bool) -> _Input:
    """With the readings on their own grid, calibrated, and checked against the photo."""
    if frame.sensor is None:
        return frame
    report = frame.report
    (depth, confidence), report.enlargement = undo_enlargement(frame.sensor, frame.image.shape[:2])
    if table is not None:
        depth, report.calibrated = calibrate(depth, table), True
    if check_match:
        report.matches_photo = matches_photo(frame.image, depth)
    has_reading = depth > 0
    report.coverage = float(has_reading.mean())
    report.confident = float(np.mean(has_reading & (confidence == 2)))
    return frame._replace(sensor=SensorMaps(depth, confidence))


def _stacked(arrays: list[np.ndarray]) -> Tensor:
    # A single frame is not copied: a large photo would cost more time here than in the network.
    return torch.from_numpy(arrays[0][None] if len(arrays) == 1 else np.stack(arrays))


def _batch(frames: list[_Input]) -> Batch:
    sensors = [frame.sensor for frame in frames if frame.sensor]
    cameras = [frame.intrinsics for frame in frames if frame.intrinsics is not None]
    return Batch(
        image=_stacked([frame.image for frame in frames]).permute(0, 3, 1, 2),
        depth=_stacked([sensor.depth[None] for sensor in sensors]) if sensors else None,
        confidence=_stacked([sensor.confidence[None] for sensor in sensors]) if sensors else None,
        intrinsics=_stacked(cameras) if cameras else None,
    )


def _registered(sensor: SensorMaps, rows: float, columns: float) -> SensorMaps:
    """Each cell takes the reading that lies this far down and to the right, or else the last one that way."""
    height, width = sensor.depth.shape
    source_rows = (np.arange(height) + round(rows)).clip(0, height - 1)
    source_columns = (np.arange(width) + round(columns)).clip(0, width - 1)
    return SensorMaps(*(x[np.ix_(source_rows, source_columns)] for x in sensor))


def _prediction(frame: _Input, result: Outputs, number: int, outputs: Collection[str]) -> Prediction:
    """From entry `number` of the batch's result."""
    tensors = {name: tensor[number] for name, tensor in result.tensors.items()}
    report, sensor = frame.report, frame.sensor
    report.fitted = result.fitted
    if frame.intrinsics is None:
        report.intrinsics_source = result.intrinsics_source
    if sensor and "sensor_shift" in tensors and tensors["sensor_shift"].any():
        rows, columns = tensors["sensor_shift"].tolist()
        sensor, report.sensor_shift = _registered(sensor, rows, columns), (0 - columns, 0 - rows)
    if sensor and report.matches_photo is False and "uncertainty" in outputs:
        bound = unplaced_bound(tensors["depth"], sensor.depth)
        tensors["uncertainty"] = torch.maximum(bound, tensors.get("uncertainty", bound))

    prediction = Prediction({name: tensors[name] for name in OUTPUTS if name in outputs and name in tensors})
    prediction.report, prediction.size, prediction.sensor = report, frame.image.shape[:2], sensor
    return prediction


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
    check_match: bool = True,
) -> list[Prediction]:
    """`infer` on several frames of one size at once, which keeps a GPU busy. Takes one list for each input."""
    columns = [[None] * len(images) if column is None else column for column in (lidar_depths, lidar_confs, intrinsics)]
    if not len(images) or any(len(column) != len(images) for column in columns):
        raise InputError("a batch needs at least one image, and as many of each other input as it has images")
    if unknown := sorted(set(outputs) - set(OUTPUTS)):
        raise InputError(f"there is no output {unknown[0]!r}; choose from {', '.join(OUTPUTS)}")
    frames = list(map(_checked, images, *columns))
    _require_alike(frames)
    frames = [_prepared(frame, calibration_lut, check_match) for frame in frames]

    # Undoing an enlargement may have left the frames on different grids.
    numbers_by_grid = defaultdict(list)
    for number, frame in enumerate(frames):
        numbers_by_grid[frame.sensor and frame.sensor.depth.shape].append(number)
    options, predictions = Options(refine_steps, num_tokens, gauge_poly, fill), {}
    for numbers in numbers_by_grid.values():
        result = model.predict(_batch([frames[number] for number in numbers]), options, {"depth", *outputs})
        for place, number in enumerate(numbers):
            predictions[number] = _prediction(frames[number], result, place, outputs)
    return [predictions[number] for number in range(len(frames))]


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
    check_match: bool = True,
) -> Prediction:
    """Depth, points and normals in metres, at the photo's size. Raises `InputError` on input it cannot use.

    Args:
        model: From `load_model`.
        image: [H, W, 3] uint8 RGB.
        lidar_depth: Metres on any grid within 2 % of the photo's aspect; 0, NaN and infinity mean no
            reading. With None, L, A and B guess the scale, and `report.measured` is false. Depth
            that was already enlarged is taken back to its sensor's grid.
        lidar_conf: 0, 1 or 2 on the same grid; all 2 if None.
        refine_steps: Passes of the refiner. S ignores this and the next three.
        num_tokens: The encoder's resolution.
        gauge_poly: Degree of the surface that corrects tilt and bow; 0 for none.
        fill: Whether cells without a reading first take the nearest one.
        calibration_lut: The device's table, with lists `log_depth` and `log_ratio`.
        intrinsics: (fx, fy, cx, cy) or a [3, 3] matrix, in the photo's pixels. Without them, S assumes a
            typical phone's and the other models estimate them; `report.intrinsics_source` says which.
        outputs: The names to return, if the model has them. S saves the time of the others.
        check_match: Whether to compare the depth's outlines with the photo's. Depth that is plainly flipped or from
            another lens is then refused, and depth that the photo contradicts gets a wide `uncertainty`.
    """
    options = (refine_steps, num_tokens, gauge_poly, fill, calibration_lut)
    (prediction,) = infer_batch(
        model, [image], [lidar_depth], [lidar_conf], *options, [intrinsics], outputs=outputs, check_match=check_match
    )
    return prediction
