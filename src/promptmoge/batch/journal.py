"""Whose a depth folder is, and which of its frames are done: `run.json` and `frames.jsonl`."""

import json
import threading
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from promptmoge import migrations
from promptmoge.batch.depth_files import SUFFIXES, path_of
from promptmoge.io.atomic import staged
from promptmoge.io.captures.cameras import CAMERAS_FILE
from promptmoge.io.reading import reading_json
from promptmoge.models.contract import DepthModel
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.types.capture import Capture
from promptmoge.types.exceptions import InputError, OutputError

RUN_FILE, _FRAMES_FILE = "run.json", "frames.jsonl"
_WAYS_OUT = "choose another --out, or pass --overwrite"
_SAMPLED_WEIGHTS = 16  # of each tensor; training changes them all


def identity_of(model: DepthModel, capture: Capture, options: ScanOptions) -> dict[str, Any]:
    """Which recording this is, and the settings that decide its depth."""
    weights = 0
    for tensor in model.state_dict().values():
        if not tensor.is_mkldnn:
            weights = zlib.crc32(tensor.flatten()[:_SAMPLED_WEIGHTS].float().cpu().numpy().tobytes(), weights)
    scan = zlib.crc32(repr([(record.name, record.timestamp) for record in capture.photo_records]).encode())
    with suppress(InputError):  # plain folders all number their frames alike
        scan = zlib.crc32(capture.photo_records[0].depth().tobytes(), scan)
    return {
        "scan": scan,
        "model": weights,
        "precision": model.precision,
        "calibration": capture.calibration and list(capture.calibration["log_ratio"]),
        "refine_steps": options.model.refine_steps,
        "num_tokens": options.model.num_tokens,
        "gauge_poly": options.model.gauge_poly,
        "single_frame": options.single_frame,
        "keep_doubtful": options.keep_doubtful,
    }


class Journal:
    """`entries` holds the finished frames by name. Each names the `inputs` that it was made from."""

    def __init__(self, folder: Path, identity: dict[str, Any], kinds: Collection[str], overwrite: bool) -> None:
        """Refuses a folder that holds another run, or others' files where ours would go, unless `overwrite`."""
        self.folder, self._lock, self._begun = folder, threading.Lock(), False
        earlier = self._earlier_run(overwrite)
        changed = [name for name, value in earlier.get("identity", {}).items() if identity.get(name, value) != value]
        our_kinds = earlier.get("kinds", SUFFIXES) if earlier else ()
        names = [kind for kind in kinds if kind not in our_kinds] + ([] if earlier else [CAMERAS_FILE, _FRAMES_FILE])
        foreign = [folder / name for name in names if (folder / name).exists()]
        if changed and not overwrite:
            raise OutputError(f"{folder}: was made with another {changed[0].replace('_', ' ')}; {_WAYS_OUT}")
        if foreign and not overwrite:
            raise OutputError(f"{foreign[0]}: exists, and is not from an earlier run; {_WAYS_OUT}")
        self._run: dict[str, Any] = {"identity": identity, "kinds": sorted({*kinds, *our_kinds})}
        self.entries = self._read_entries() if earlier else {}

    def _earlier_run(self, overwrite: bool) -> dict[str, Any]:
        path = self.folder / RUN_FILE
        if not path.exists():
            return {}
        try:
            with reading_json(path, "run") as content:
                run = migrations.RUN.upgrade(content)
                if not isinstance(run["identity"], dict):
                    raise InputError("was not written by promptmoge")
                return run
        except InputError as error:
            if overwrite:
                return {}
            raise OutputError(f"{error}; {_WAYS_OUT}") from error

    def _read_entries(self) -> dict[str, dict[str, Any]]:
        entries, path = {}, self.folder / _FRAMES_FILE
        for line in path.read_text().splitlines() if path.exists() else ():
            with suppress(ValueError):  # a kill can cut the last line short
                entry = json.loads(line)
                entries[entry["name"]] = entry
        return entries

    def is_done(self, name: str, inputs: str, kinds: Collection[str]) -> bool:
        same_inputs = self.entries.get(name, {}).get("inputs") == inputs
        return same_inputs and all(path_of(self.folder, kind, name).exists() for kind in kinds)

    def _rewrite(self, summary: Mapping[str, Any]) -> None:
        with staged(self.folder) as scratch:
            (scratch / RUN_FILE).write_text(
                json.dumps(migrations.RUN.stamp(self._run | dict(summary)), indent=2) + "\n"
            )
            (scratch / _FRAMES_FILE).write_text("\n".join(map(json.dumps, self.entries.values())))

    def _remove_files(self, name: str) -> None:
        for kind in self._run["kinds"]:
            path_of(self.folder, kind, name).unlink(missing_ok=True)

    def begin_frame(self, name: str, inputs: str) -> None:
        """Marks the folder as ours once there is something to write, and removes what this frame had from others."""
        with self._lock:
            if not self._begun:
                (self.folder / CAMERAS_FILE).unlink(missing_ok=True)  # it would describe a mix of old and new
                self._rewrite({})
                self._begun = True
            if self.entries.get(name, {"inputs": inputs}).get("inputs") != inputs:
                self._remove_files(name)

    def end_frame(self, entry: dict[str, Any]) -> None:
        with self._lock, (self.folder / _FRAMES_FILE).open("a") as file:
            file.write("\n" + json.dumps(entry))
            self.entries[entry["name"]] = entry

    def finish(self, names: Collection[str], summary: Mapping[str, Any]) -> None:
        """Removes the files of all frames but `names`, which are outdated, and records the summary."""
        for name in self.entries.keys() - set(names):
            if Path(name).name == name:
                self._remove_files(name)
        self.entries = {name: self.entries[name] for name in names}
        self._rewrite(summary)

    def summary(self) -> dict[str, Any]:
        return self._earlier_run(overwrite=True)
