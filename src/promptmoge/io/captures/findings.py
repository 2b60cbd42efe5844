"""What a reader has to tell about a scan, gathered while it reads. None of it holds a path of the user's."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from promptmoge.io.captures.archive import File
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError

_SENSOR_RANGE = 5.0  # metres; ARKit gives no confidence to anything farther
_NAMED = 6  # examples in one message
Key = TypeVar("Key")
Value = TypeVar("Value")


def frames(count: int) -> str:
    return "1 frame" if count == 1 else f"{count} frames"


def examples(names: list[str]) -> str:
    rest = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + rest


def without_folder(error: InputError, file: File) -> str:
    """The error's message, with no more of the file's path than its own folder."""
    return str(error).replace(str(file.container), file.container.path.name)


def unread_files(names: list[str]) -> list[str]:
    """The assumption, if there is one to make."""
    return [f"camera or pose files that were left unread do not matter: {examples(names)}"] if names else []


def name_unposed(capture: Capture, why: str) -> Capture:
    """Lists in `dropped` the frames that have no pose while others have. They stay in the capture, for their depth."""
    names = {record.name for record in capture.records}
    unposed = [record.name for record in capture.photo_records if record.pose is None]
    dropped = {name: reason for name, reason in capture.dropped.items() if name not in names}
    if len(unposed) < len(capture):
        return replace(capture, dropped=dropped | dict.fromkeys(unposed, why), no_poses="")
    return replace(capture, dropped=dropped)


def _doubted(depth: Callable[[], np.ndarray], _grid: tuple[int, ...]) -> np.ndarray:
    """Medium confidence within the sensor's range, and none beyond it."""
    metres = depth()
    return ((metres > 0) & (metres <= _SENSOR_RANGE)).astype(np.uint8)


@dataclass
class Findings:
    notes: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)

    def skip(self, names: Iterable[str], lack: str) -> None:
        """Frames that are left out because they have `lack`, such as "no depth"."""
        if new := [name for name in names if name not in self.dropped]:
            self.dropped |= dict.fromkeys(new, lack)
            self.notes.append(f"skipped {frames(len(new))} with {lack}")

    def read_each(
        self, files: Mapping[Key, File], read: Callable[[File], Value], name: Callable[[Key], str] | None = None
    ) -> dict[Key, Value]:
        """Reads each frame's camera file. A damaged one costs the frame that `name` gives, and no other."""
        values, faults = {}, {}
        for key, file in files.items():
            try:
                values[key] = read(file)
            except InputError as error:
                faults[key] = error
        if faults and not values:
            raise next(iter(faults.values()))
        causes = {key: without_folder(error, files[key]) for key, error in faults.items()}
        if causes:
            verb = "skipped" if name else "found"
            example = next(iter(causes.values()))
            self.notes.append(f"{verb} {frames(len(causes))} with a damaged camera file, such as {example}")
        if name:
            self.dropped |= {name(key): cause for key, cause in causes.items()}
        return values

    def _doubt_missing_confidence(self, records: list[Record]) -> list[Record]:
        """Where the other frames have a confidence file, one without it must not outrank them."""
        missing = [record.name for record in records if record.confidence is None]
        if len(missing) in (0, len(records)):
            return records
        self.assumptions.append(f"depth is doubtful in {frames(len(missing))} with no confidence: {examples(missing)}")
        return [replace(r, confidence=r.confidence or partial(_doubted, r.depth)) for r in records]

    def capture(self, app: str, records: list[Record], **facts: Any) -> Capture:
        """`facts` are the other fields of `Capture`."""
        records = self._doubt_missing_confidence(records)
        capture = Capture(app, records, notes=self.notes, assumptions=self.assumptions, dropped=self.dropped, **facts)
        return name_unposed(capture, "no valid pose")
