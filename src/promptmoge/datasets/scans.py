"""Captures as data: ARKitScenes, with its laser truth, and users' own scans, which have only their sensor."""

from collections import Counter
from functools import partial
from pathlib import Path

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.io.captures import arkitscenes
from promptmoge.io.captures.archive import Folder, open_tree, without_archive_suffix
from promptmoge.io.captures.detect import find_scans, open_capture, read_scan
from promptmoge.io.fingerprints import files_fingerprint
from promptmoge.simulation.sensor import Reading
from promptmoge.types.calibration import ARKITSCENES_TABLE, calibrate
from promptmoge.types.capture import Capture, Record

ARKITSCENES = "ARKitScenes"
_SCORED_SIDE = 1024  # that of the official ×4 upsampling protocol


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


def _room_of(capture: Capture) -> str:
    """By content, since scans of different rooms often share a name, and copies of one scan do not."""
    return files_fingerprint(*capture.photo_records[0].sources)


def of_captures(captures: list[Capture], name: str) -> DataSet:
    """Each scan counts as a room."""
    entries = []
    for capture in captures:
        room = _room_of(capture)
        entries += [Entry(r.name, room, room, partial(_load, capture, r)) for r in capture.photo_records]
    tables = [capture.calibration for capture in captures]
    return DataSet(name, entries, "sensor", tables[0] if all(table is tables[0] for table in tables) else None)


def read_scans(path: Path) -> DataSet:
    """One scan, or a folder or an archive of several."""
    captures = [read_scan(scan, scan.folder.path) for scan in find_scans(open_tree(path), every_archive=True)]
    captures = captures or [open_capture(path)]  # which says what is lacking
    return of_captures(captures, without_archive_suffix(path.name))


def read_arkitscenes(folders: list[Folder]) -> DataSet:
    entries, unplaced, small_photos = [], 0, Counter[str]()
    for folder in folders:
        capture, video = arkitscenes.read(folder), folder.path.name
        visit = arkitscenes.metadata(folder).get("visit_id", "")
        unplaced += not visit.isdigit()
        room = visit if visit.isdigit() else video
        with_truth = [record for record in capture.photo_records if record.truth]
        entries += [Entry(record.name, room, video, partial(_load, capture, record)) for record in with_truth]
        if with_truth and (small := arkitscenes.small_photos(folder)):
            small_photos[small] += 1
    notes = [f"in {count} of {len(folders)} videos {small}" for small, count in small_photos.items()]
    if unplaced:
        notes.append(f"{unplaced} videos have no visit_id in metadata.csv, so each counts as a room")
    return DataSet(ARKITSCENES, entries, calibration=ARKITSCENES_TABLE, scored_side=_SCORED_SIDE, notes=notes)
