"""Captures as data: ARKitScenes, with its laser truth, and users' own scans, which have only their sensor."""

from functools import partial

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.io.captures import arkitscenes
from promptmoge.io.captures.archive import Folder
from promptmoge.simulation.sensor import Reading
from promptmoge.types.calibration import ARKITSCENES_TABLE, calibrate
from promptmoge.types.capture import Capture, Record

ARKITSCENES = "ARKitScenes"


def _load(capture: Capture, record: Record) -> Sample:
    frame = capture.read(record)
    assert frame.depth is not None and frame.confidence is not None
    if record.truth:
        truth = record.truth()
    else:
        metres = calibrate(frame.depth, capture.calibration) if capture.calibration else frame.depth
        truth = metres * (frame.confidence == 2)
    turn = frame.orientation
    return Sample(
        turn.map(frame.image),
        turn.map(truth),
        turn.intrinsics(frame.intrinsics, frame.image.shape),
        Reading(turn.map(frame.depth), turn.map(frame.confidence)),
        pose=None if frame.pose is None else turn.pose(frame.pose),
    )


def of_capture(capture: Capture, name: str) -> DataSet:
    entries = [Entry(r.name, name, name, partial(_load, capture, r)) for r in capture.photo_records]
    return DataSet(name, entries, "sensor", capture.calibration)


def read_arkitscenes(folders: list[Folder]) -> DataSet:
    entries, unplaced = [], 0
    for folder in folders:
        capture, video = arkitscenes.read(folder), folder.path.name
        visit = arkitscenes.metadata(folder).get("visit_id", "")
        unplaced += not visit.isdigit()
        room = visit if visit.isdigit() else video
        entries += [Entry(r.name, room, video, partial(_load, capture, r)) for r in capture.photo_records if r.truth]
    notes = [f"{unplaced} videos have no visit_id in metadata.csv, so each counts as a room"] * bool(unplaced)
    return DataSet(ARKITSCENES, entries, calibration=ARKITSCENES_TABLE, scored_side=1024, notes=notes)
