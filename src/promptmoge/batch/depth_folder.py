"""`promptmoge infer CAPTURE`: a folder of depth maps and cameras, which a stopped run goes on filling."""

import hashlib
import shutil
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from promptmoge.batch.depth_files import (
    FrameResult,
    of_prediction,
    of_reconstruction,
    outputs_for,
    path_of,
    write_files,
)
from promptmoge.batch.journal import Journal, identity_of
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.io.atomic import locked, staged
from promptmoge.io.captures.cameras import CAMERAS_FILE, camera_entry, write_cameras
from promptmoge.io.fingerprints import frame_fingerprint
from promptmoge.io.outputs import refuse_to_replace_inputs
from promptmoge.io.scratch import naming_a_full_disk
from promptmoge.io.writers import millimetres
from promptmoge.models.contract import DepthModel
from promptmoge.reconstruction.consistency import measure_agreement
from promptmoge.reconstruction.keyframes import select_frames
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.pipeline import run_pipeline
from promptmoge.reconstruction.predictions import note_details, predict_frames
from promptmoge.reconstruction.report import ScanReport
from promptmoge.reconstruction.single_view import NothingToBuildError
from promptmoge.reconstruction.workers import in_parallel, progress
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError, OutputError
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction

_UNFINISHED = ".unfinished"  # the pipeline's files, which stay only while a run is stopped
_THUMBNAIL_SIDE = 64


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _thumbnail(stored: np.ndarray, entry: dict[str, Any]) -> DepthMap:
    """From the millimetres as they are stored, so that a resumed run reports the same agreement."""
    reduced = DepthMap(stored, np.array(entry["intrinsics"]), np.array(entry["pose"])).reduced(_THUMBNAIL_SIDE)
    return replace(reduced, depth=reduced.depth.astype(np.float32) / 1000)


class _Run:
    def __init__(
        self, model: DepthModel, capture: Capture, folder: Path, kinds: set[str], options: ScanOptions, overwrite: bool
    ) -> None:
        self.model, self.capture, self.folder, self.kinds, self.options = model, capture, folder, kinds, options
        self.records = {record.name: record for record in capture.photo_records}
        identity = identity_of(model, capture, options)
        self.journal = Journal(folder, identity, kinds, overwrite)
        # What a frame's depth is made from: its own files, or in multi-view depth those of every frame.
        self.inputs = {name: _digest(identity, frame_fingerprint(record)) for name, record in self.records.items()}
        self.all_inputs = _digest(self.inputs, options.frames, options.refine)
        self.resumed = 0

    def _write(self, result: FrameResult, pose: np.ndarray | None, inputs: str) -> dict[str, Any]:
        name, view = result.name, result.view
        entry = camera_entry(name, self.records[name].timestamp, view.depth.shape, view.intrinsics, pose)
        entry |= result.details | {"inputs": inputs}
        self.journal.begin_frame(name, inputs)
        write_files(self.folder, result, self.kinds)
        self.journal.end_frame(entry)
        return entry

    def _missing(self, inputs: dict[str, str]) -> list[str]:
        missing = [name for name, digest in inputs.items() if not self.journal.is_done(name, digest, self.kinds)]
        self.resumed += len(inputs) - len(missing)
        return missing

    def _write_alone(self, records: list[Record], posed: bool, report: ScanReport) -> dict[str, DepthMap]:
        """The model's depth for each frame. Returns thumbnails of those that it wrote with a pose."""
        thumbnails = {}

        def write(frame: Frame, prediction: Prediction) -> None:
            result = of_prediction(frame, prediction, self.kinds, self.options.keep_doubtful)
            entry = self._write(result, frame.pose if posed else None, self.inputs[frame.name])
            if entry["pose"] is not None:
                thumbnails[frame.name] = _thumbnail(millimetres(result.view.depth), entry)

        todo = [self.records[name] for name in self._missing({r.name: self.inputs[r.name] for r in records})]
        predict_frames(self.model, self.capture, todo, outputs_for(self.kinds), self.options, report, write)
        return thumbnails

    def _made_alone(self, names: Collection[str]) -> list[str]:
        return [name for name in names if self.journal.is_done(name, self.inputs[name], self.kinds)]

    def single_frame(self) -> tuple[list[str], ScanReport]:
        """The names of the frames that the folder now has, and the report."""
        report = ScanReport.begin(self.capture)
        thumbnails = self._write_alone(
            select_frames(self.capture, self.capture.photo_records, self.options), True, report
        )
        report.used = self._made_alone(self.records)
        entries = [self.journal.entries[name] for name in report.used]
        for name, entry in zip(report.used, entries, strict=True):
            if entry["pose"] is not None and name not in thumbnails:
                thumbnails[name] = _thumbnail(np.asarray(Image.open(path_of(self.folder, "depth", name))), entry)
        note_details(entries, report)
        report.agreement = measure_agreement({name: thumbnails[name] for name in report.used if name in thumbnails})
        return report.used, report

    def multi_view(self) -> tuple[list[str], ScanReport]:
        work = self.folder / _UNFINISHED / _digest(self.all_inputs, self.options.normals)
        for other in (self.folder / _UNFINISHED).glob("*"):
            if other != work:
                shutil.rmtree(other)
        work.mkdir(parents=True, exist_ok=True)
        try:
            scan = run_pipeline(self.model, self.capture, self.options, work)
        except InputError:
            shutil.rmtree(work.parent)
            raise

        def write(result: FrameResult) -> None:
            self._write(result, scan.store.cameras[result.name].pose, self.all_inputs)

        todo = self._missing(dict.fromkeys(scan.poses, self.all_inputs))
        results = (of_reconstruction(scan, name, self.kinds) for name in todo)
        list(progress(in_parallel(write, results), "writing", self.options.verbose, len(todo)))

        # A frame with no pose, or with no confident reading, never entered the pipeline; the model still has its depth.
        keyframes = select_frames(self.capture, self.capture.photo_records, self.options)
        apart = [r for r in keyframes if r.name in scan.report.dropped and not scan.store.has(r.name)]
        self._write_alone(apart, False, scan.report)
        if alone := self._made_alone([record.name for record in apart]):
            scan.report.notes.append(f"{len(alone)} of the frames left out have the model's depth alone, and no pose.")
        written = {*scan.poses, *alone}
        return [name for name in self.records if name in written], scan.report

    def finished_before(self) -> list[str]:
        """The summary of a finished multi-view run on the same input, if that is what the folder holds."""
        summary, entries = self.journal.summary(), self.journal.entries
        done = all(self.journal.is_done(name, entry.get("inputs", ""), self.kinds) for name, entry in entries.items())
        if summary.get("inputs") != self.all_inputs or not done or not (self.folder / CAMERAS_FILE).exists():
            return []
        return [f"All {len(entries)} frames were already there, in {self.folder}", summary["verdict"]]

    def run(self) -> list[str]:
        posed = sum(record.pose is not None for record in self.records.values())
        if self.options.single_frame or posed < 2:
            names, report = self.single_frame()
        elif lines := self.finished_before():
            return lines
        else:
            try:
                names, report = self.multi_view()
            except NothingToBuildError:
                names, report = self.single_frame()
            except OutputError:
                raise
            except InputError as error:
                raise InputError(f"{error}. For each frame's own depth, use --single-frame") from error
        if not names:
            cause = next(reversed(report.dropped.values()))
            raise InputError(f"{self.capture.source}: none of its frames could be used, such as {cause}")

        summary = {"app": self.capture.app, "inputs": self.all_inputs, "verdict": report.verdict(), **asdict(report)}
        self.journal.finish(names, summary)
        cameras = [{k: v for k, v in self.journal.entries[name].items() if k != "inputs"} for name in names]
        with staged(self.folder) as scratch:
            write_cameras(scratch / CAMERAS_FILE, cameras, self.capture.up if self.capture.levelled else None)
        shutil.rmtree(self.folder / _UNFINISHED, ignore_errors=True)
        resumed = f"; {self.resumed} were already there" if self.resumed else ""
        wrote = f"Wrote depth for {len(names)} frames, and {CAMERAS_FILE}, to {self.folder}{resumed}"
        return [*report.details(), wrote, report.verdict()]


def write_depth_folder(
    model: DepthModel,
    capture: Capture,
    folder: Path,
    extras: Collection[str],
    options: ScanOptions,
    overwrite: bool = False,
) -> list[str]:
    """Writes the frames that the folder lacks, then its cameras. Returns a summary for the user."""
    kinds = {"depth", *extras}
    if folder.exists() and Path(capture.source).exists() and folder.samefile(capture.source):
        raise OutputError(f"{folder}: is the scan itself, whose files would be replaced; choose another --out")
    targets = (path_of(folder, kind, record.name) for record in capture.photo_records for kind in kinds)
    refuse_to_replace_inputs((file for record in capture.records for file in record.sources), targets)
    with locked(folder), naming_a_full_disk(folder):
        return _Run(model, capture, folder, kinds, replace(options, normals="normals" in kinds), overwrite).run()
