"""The pipeline's first stage: the model's depth for each posed keyframe, weighted and stored."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.io.results import camera_of
from promptmoge.models.contract import DepthModel
from promptmoge.reconstruction.keyframes import select_frames
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.predictions import details_of, note_details, predict_frames
from promptmoge.reconstruction.report import ScanReport
from promptmoge.reconstruction.store import Camera, ViewStore
from promptmoge.reconstruction.weights import sensor_weight, uncertainty_weight
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError, MismatchError
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import MAPS, Prediction

WORKING_SIDE = 960  # half a phone's photo: matching any finer mostly finds noise and blur
_MIN_JUDGED = 3  # frames, before a scan is refused for what most of them show


class NothingToBuildError(InputError):
    """No frame has both a pose and depth that the sensor supports."""


def _posed_keyframes(capture: Capture, options: ScanOptions, report: ScanReport) -> list[Record]:
    posed = [record for record in capture.photo_records if record.pose is not None]
    if not posed:
        reason = f" ({capture.no_poses})" if capture.no_poses else ""
        raise NothingToBuildError(
            f"{capture.source}: no frame has a camera pose{reason}. Give them with --poses; infer needs none"
        )
    for record in capture.photo_records:
        if record.pose is None:
            report.dropped.setdefault(record.name, "no pose")
    return select_frames(capture, posed, options)


def _is_untouched(depth: np.ndarray, readings: np.ndarray) -> bool:
    """A model that hands the readings back as they were has found them exact, as a renderer's are."""
    return depth.shape == readings.shape and bool(((depth == readings) | (readings == 0)).all())


def _store(views: ViewStore, frame: Frame, prediction: Prediction, options: ScanOptions) -> bool:
    """False if the sensor supports none of the frame."""
    assert frame.pose is not None and prediction.sensor is not None
    maps = {name: tensor.cpu().numpy() for name, tensor in prediction.items()}
    whole = DepthMap(maps["depth"], camera_of(prediction), frame.pose, None, maps.get("uncertainty"), frame.image)
    view = whole.resized(whole.size_within(WORKING_SIDE))
    weight = sensor_weight(*prediction.sensor, view.depth.shape, options.keep_doubtful)
    if view.uncertainty is not None:
        weight = np.minimum(weight, uncertainty_weight(view.depth, view.uncertainty))
    view = replace(view, weight=weight * view.on_surface())
    if not view.trusted().reduced().depth.any():
        return False
    if options.full_size:
        normals = maps.get("normal")
        if normals is not None:
            normals = cv2.resize(normals, view.depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        views.write_full_size(frame.name, whole, normals)
    exact = _is_untouched(whole.depth, prediction.sensor.depth)
    views.write(frame.name, view, details_of(prediction) | {"exact": exact})
    return True


def _require_matching(capture: Capture, details: list[dict[str, Any]], faults: list[InputError]) -> None:
    """If most frames that can tell are mismatched, so are the few that passed."""
    refusals = [fault for fault in faults if isinstance(fault, MismatchError)]
    verdicts = [entry["matches_photo"] for entry in details if entry["matches_photo"] is not None]
    verdicts += [False] * len(refusals)
    if len(verdicts) >= _MIN_JUDGED and verdicts.count(False) > len(verdicts) / 2:
        cause = refusals[0] if refusals else "its photos and depth are out of step, or from different lenses"
        raise InputError(
            f"{capture.source}: {cause}: "
            f"{verdicts.count(False)} of the {len(verdicts)} photos that can tell lack their depth's outlines"
        )


def predict_views(
    model: DepthModel, capture: Capture, views: ViewStore, options: ScanOptions, report: ScanReport
) -> None:
    """Fills `views`, passing over the frames that a stopped run left there."""
    records, unsupported = _posed_keyframes(capture, options, report), []

    def keep(frame: Frame, prediction: Prediction) -> None:
        if not _store(views, frame, prediction, options):
            unsupported.append(frame.name)

    outputs = [*MAPS, "metric_fit", "normal"] if options.full_size and options.normals else [*MAPS, "metric_fit"]
    todo = [record for record in records if not views.has(record.name)]
    faults = predict_frames(model, capture, todo, outputs, options, report, keep)
    report.dropped |= dict.fromkeys(unsupported, "the sensor has no confidence in any reading")
    views.cameras = {r.name: Camera(r.pose) for r in records if r.pose is not None and views.has(r.name)}
    if not views.cameras:
        cause = f"no frame could be used, such as {report.dropped[records[0].name]}"
        if unsupported:
            cause = "the sensor has no confidence in any reading, as happens past 5 m; --keep-doubtful uses them anyway"
        raise NothingToBuildError(f"{capture.source}: nothing to build from: {cause}")
    details = [views.details(name) for name in views.cameras]
    _require_matching(capture, details, faults)
    note_details(details, report)
