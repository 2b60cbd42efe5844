"""Captures as data: ARKitScenes, with its laser truth, and users' own scans, whose truth is their multi-view depth."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from promptmoge.datasets.multi_view import multi_view_truth, read_truth
from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.geometry.camera import rescale
from promptmoge.io.captures import arkitscenes
from promptmoge.io.captures.archive import Folder, open_tree, without_archive_suffix
from promptmoge.io.captures.detect import find_scans, open_capture, read_scan
from promptmoge.io.fingerprints import files_fingerprint
from promptmoge.simulation.sensor import Reading
from promptmoge.types.calibration import ARKITSCENES_TABLE, calibrate
from promptmoge.types.capture import Capture, Record

ARKITSCENES = "ARKitScenes"
_SCORED_SIDE = 1024  # that of the official ×4 upsampling protocol


def _load(capture: Capture, record: Record, truth_file: Path | None = None) -> Sample:
    frame = capture.read(record)
    assert frame.depth is not None and frame.confidence is not None
    intrinsics = frame.intrinsics
    if record.truth:
        truth = record.truth()
    elif truth_file:
        truth, normalised = read_truth(truth_file)
        intrinsics = rescale(normalised, (1, 1), frame.image.shape)
    else:
        metres = calibrate(frame.depth, capture.calibration) if capture.calibration else frame.depth
        truth = metres * (frame.confidence == 2)
    turn = frame.orientation
    return Sample(
        turn.map(frame.image),
        turn.map(truth),
        turn.intrinsics(intrinsics, frame.image.shape),
        Reading(turn.map(frame.depth), turn.map(frame.confidence)),
        pose=None if frame.pose is None else turn.pose(frame.pose),
    )


def _room_of(capture: Capture) -> str:
    """By content, since scans of different rooms often share a name, and copies of one scan do not."""
    return files_fingerprint(*capture.photo_records[0].sources)


def _of_capture(capture: Capture, name: str) -> DataSet:
    """With the best truth that it has: another instrument's, its multi-view depth, or its own confident readings."""
    room, records = _room_of(capture), capture.photo_records

    def entry(record: Record, truth_file: Path | None = None) -> Entry:
        return Entry(record.name, room, room, partial(_load, capture, record, truth_file))

    if measured := [entry(record) for record in records if record.truth]:
        return DataSet(name, measured, "measured", capture.calibration)
    files, fault = multi_view_truth(capture)
    if files:
        entries = [entry(record, files[record.name]) for record in records if record.name in files]
        return DataSet(name, entries, "multi-view", capture.calibration)
    note = f"{Path(capture.source).name} has only its own readings as truth, since {fault}"
    return DataSet(name, list(map(entry, records)), "sensor", capture.calibration, notes=[note])


def read_scans(path: Path) -> list[DataSet]:
    """One scan, or a folder or an archive of several. Each is a room; those with like truth and table form a set."""
    captures = [read_scan(scan, scan.folder.path) for scan in find_scans(open_tree(path), every_archive=True)]
    captures = captures or [open_capture(path)]  # which says what is lacking
    sets: dict[tuple[str, int], DataSet] = {}
    for capture in captures:
        found = _of_capture(capture, without_archive_suffix(path.name))
        kind = (found.truth, id(found.calibration))
        if kind in sets:
            found = replace(found, entries=sets[kind].entries + found.entries, notes=sets[kind].notes + found.notes)
        sets[kind] = found
    return list(sets.values())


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
