"""Withholds some of a scan's photos, gives the rest to each method, and scores its depth."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from promptmoge.evaluation.methods import resampled
from promptmoge.evaluation.predictors import BASELINES, Estimate, Predictor, Request
from promptmoge.evaluation.scan.measures import FrameScorer, Mean, Photo, compared_grey
from promptmoge.evaluation.scan.reference import MIN_POINTS, build_reference
from promptmoge.evaluation.scan.tracks import find_keypoints
from promptmoge.geometry.camera import TYPICAL, rescale
from promptmoge.inference.frames import infer_frame
from promptmoge.models.attachment.prompt import nearest_fill
from promptmoge.models.contract import DepthModel, Options
from promptmoge.reconstruction.keyframes import select_frames
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.workers import progress
from promptmoge.scan import Scan
from promptmoge.simulation.sensor import Reading
from promptmoge.types.calibration import CalibrationTable
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Frame

BASELINE = "interpolation"
USUAL_LIMIT = 40  # photos: thousands of points, in a few minutes
MAX_PHOTOS = 500  # the bundle adjustment's dense step grows with the cube of their number
_WITHHELD = slice(2, None, 4)  # every fourth photo, so that each has a given one on both sides
_MIN_PHOTOS = 5


@dataclass
class ScanResult:
    name: str
    given: list[str]
    withheld: list[str]
    notes: list[str]
    frames: dict[str, dict[str, dict[str, Mean]]] = field(default_factory=dict)  # by method, frame and measure


class _Frames(NamedTuple):
    """The frames that are given to the methods, and the scorers of those that have enough points."""

    capture: Capture
    scorers: dict[str, FrameScorer]

    def scored(self) -> list[Record]:
        return [record for record in self.capture.photo_records if record.name in self.scorers]


def _chosen_records(capture: Capture, limit: int) -> list[Record]:
    """A run of neighbours, since photos must overlap: all, or else the keyframes in the middle of the scan."""
    records = [record for record in capture.photo_records if record.pose is not None]
    if len(records) > limit:
        records = select_frames(capture, records, ScanOptions(frames="key"))
    start = max(0, len(records) - limit) // 2
    return records[start : start + limit]


def _photos(capture: Capture, limit: int, warn: Callable[[str], None]) -> dict[str, Photo]:
    """By name, in order of time. Nothing here looks at the depth."""
    greys, keypoints, cameras, poses = {}, [], [], []
    for record in progress(_chosen_records(capture, limit), "features", verbose=True):
        try:
            frame = capture.read(record)
        except InputError as error:
            warn(f"skipped frame {record.name}: {error}")
            continue
        if frame.intrinsics_source == TYPICAL:
            raise InputError("scoring without truth needs the camera's intrinsics, and this scan has none")
        greys[record.name] = compared_grey(frame.image)
        keypoints.append(find_keypoints(frame.image))
        cameras.append(rescale(frame.intrinsics, (max(frame.image.shape),) * 2, (1, 1)))
        poses.append(frame.pose)
    if len(greys) < _MIN_PHOTOS:
        raise InputError(
            f"scoring without truth needs {_MIN_PHOTOS} posed photos from different places, and found {len(greys)}"
        )
    views = build_reference(keypoints, np.array(cameras), np.array(poses))
    return {
        name: Photo(grey, rescale(camera, (1, 1), (max(grey.shape),) * 2), view)
        for (name, grey), camera, view in zip(greys.items(), cameras, views, strict=True)
    }


def _given_frames(capture: Capture, photos: dict[str, Photo]) -> _Frames:
    names = list(photos)
    withheld = set(names[_WITHHELD])
    placed = {name for name, photo in photos.items() if len(photo.reference.depths) >= MIN_POINTS}
    records = [record for record in capture.photo_records if record.name in photos.keys() - withheld]
    scorers = {}
    for record in records:
        if record.name in placed:
            number = names.index(record.name)
            beside = [photos[name] for name in names[max(0, number - 1) : number + 2] if name in withheld & placed]
            scorers[record.name] = FrameScorer(photos[record.name], beside, nearest_fill(*record.readings())[0])
    return _Frames(replace(capture, records=records, dropped={}), scorers)


def _estimate(
    frame: Frame, model: DepthModel | Predictor, table: CalibrationTable | None, options: Options
) -> Estimate:
    """As its users run it: upright, and with the device's table unless it takes raw readings."""
    if isinstance(model, DepthModel):
        prediction = infer_frame(model, frame, calibration_lut=table, outputs=Estimate._fields, **asdict(options))
        return Estimate.of(prediction)
    assert frame.depth is not None and frame.confidence is not None
    image, depth, confidence = map(frame.orientation.map, (frame.image, frame.depth, frame.confidence))
    size = image.shape[:2]
    estimate = model.run(
        Request(image, Reading(depth, confidence), size, None if model.usual_stage == "raw" else table)
    )
    return Estimate(frame.orientation.inverse().map(resampled(estimate.depth, size)))


def _single_frames(
    frames: _Frames, model: DepthModel | Predictor, options: Options, label: str
) -> Iterator[tuple[str, Estimate | InputError]]:
    capture = frames.capture
    for record in progress(frames.scored(), label, verbose=True):
        try:
            yield record.name, _estimate(capture.read(record), model, capture.calibration, options)
        except InputError as error:
            yield record.name, error


def _multi_view(frames: _Frames, model: DepthModel, options: Options) -> Iterator[tuple[str, Estimate | InputError]]:
    """As `promptmoge infer CAPTURE` runs it, from the app's own poses."""
    with Scan(model, frames.capture, ScanOptions(frames="all", verbose=True, model=options)) as scan:
        for name in frames.scorers:
            if name in scan.poses:
                view = scan.full_view(name)
                yield name, Estimate(view.depth, view.uncertainty)
            else:
                yield name, InputError(scan.report.dropped[name])


def _score(
    result: ScanResult, method: str, estimates: Iterable[tuple[str, Estimate | InputError]], frames: _Frames
) -> None:
    found, refusals = {}, []
    try:
        for name, estimate in estimates:
            if isinstance(estimate, InputError):
                refusals.append(estimate)
            else:
                found[name] = frames.scorers[name](estimate)
    except InputError as error:
        result.notes.append(f"{method} refused the scan: {str(error).removeprefix(f'{frames.capture.source}: ')}")
    if refusals:
        result.notes.append(f"{method} left out {len(refusals)} frames, such as for this: {refusals[0]}")
    if found:
        result.frames[method] = found


def evaluate_scan(
    capture: Capture,
    name: str,
    models: Mapping[str, DepthModel | Predictor],
    options: Options,
    limit: int,
    warn: Callable[[str], None],
) -> ScanResult:
    """Scores each model on single frames and, if it is one of ours, on the whole scan. Uses `limit` photos at most."""
    try:
        photos = _photos(capture, min(limit, MAX_PHOTOS), warn)
    except InputError as error:
        raise InputError(f"{capture.source}: {error}") from error
    frames = _given_frames(capture, photos)
    given = [record.name for record in frames.capture.photo_records]
    result = ScanResult(name, given, list(photos)[_WITHHELD], [f"assumed: {line}" for line in capture.assumptions])
    if unscored := len(given) - len(frames.scorers):
        result.notes.append(f"{unscored} given frames have too few points to be scored")

    _score(result, BASELINE, _single_frames(frames, BASELINES[BASELINE], options, BASELINE), frames)
    if BASELINE not in result.frames:
        raise InputError(f"{capture.source}: no given frame has both points to score by and readings")
    for label, model in models.items():
        _score(result, f"{label}, single frame", _single_frames(frames, model, options, label), frames)
        if isinstance(model, DepthModel):
            _score(result, f"{label}, multi-view", _multi_view(frames, model, options), frames)
    return result
