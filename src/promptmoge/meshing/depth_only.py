"""Frames with depth but no photo, which some apps record between their photos. They fill what no keyframe saw."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import separation
from promptmoge.meshing.contradictions import SIDE
from promptmoge.reconstruction.consistency import differences
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.types.calibration import calibrate
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError

_WEIGHT = 0.01  # their poses are not refined, so they decide only where no photo saw anything
_MAX_DISAGREEMENT = 0.02  # of depth, with the frame before; more means that the tracking jumped
_OUTLINE_WINDOW = np.ones((5, 5), np.uint8)


def sensor_view(capture: Capture, record: Record) -> DepthMap:
    """Only confident readings well clear of outlines, which the sensor alone makes fat."""
    frame = capture.read_depth_only(record)
    assert frame.pose is not None
    depth = calibrate(frame.depth, capture.calibration) if capture.calibration else frame.depth
    view = DepthMap(depth, frame.intrinsics, frame.pose)
    sound = cv2.erode((view.on_surface() & (frame.confidence == 2)).astype(np.uint8), _OUTLINE_WINDOW)
    return replace(view, weight=np.float32(_WEIGHT) * sound)


def gap_fillers(scan: Reconstruction, keyframes: Mapping[str, DepthMap]) -> Iterator[tuple[Record, DepthMap]]:
    """Depth-only frames from places where no keyframe is, with their thumbnails, in the world of the `keyframes`'.

    Each is moved as the keyframe before it was, and must agree with the last frame that was taken.
    """
    posed = [(record, record.pose) for record in scan.capture.records if record.pose is not None]
    upcoming = [(keyframes[record.name], pose) for record, pose in reversed(posed) if record.name in keyframes]
    if not upcoming:
        return
    last, given = upcoming[-1]
    correction = last.pose @ np.linalg.inv(given)
    for record, given in posed:
        if record.name in keyframes:
            last = upcoming.pop()[0]
            correction = last.pose @ np.linalg.inv(given)
        pose, nearby = correction @ given, [last, *(view for view, _ in upcoming[-1:])]
        if record.photo or any(separation(pose, view.pose) < 1 for view in nearby):
            continue
        record = replace(record, pose=pose)
        try:
            thumbnail = sensor_view(scan.capture, record).reduced(SIDE)
        except InputError as error:
            scan.report.dropped[record.name] = str(error)
            continue
        shared = differences(thumbnail.trusted(), last.trusted())
        if len(shared) and np.median(shared) < _MAX_DISAGREEMENT:
            last = thumbnail
            yield record, thumbnail
