"""Every stored format with its current version, and the one way in which older content is brought up to date.

A writer passes its content through `FORMAT.stamp`, and a reader through `FORMAT.upgrade`. To change a format, raise its
version here and, unless older content is still valid as it stands, add a step to a module of this package.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from promptmoge.types.exceptions import InputError

VERSION_KEY = "format_version"
Content = dict[str, Any]
Steps = Mapping[int, Callable[[Content], Content]]  # entry N takes content from version N to N + 1


@dataclass(frozen=True)
class Format:
    version: int
    steps: str | None = None
    """`module:NAME` of its `Steps` in this package. Imported only for old content, since a step may need PyTorch."""

    def stamp(self, content: Mapping[str, Any]) -> Content:
        return {VERSION_KEY: self.version, **{key: value for key, value in content.items() if key != VERSION_KEY}}

    def upgrade(self, content: Any, path: object = None) -> Content:
        """The content as the current version has it. `path` names the file, where the caller's reader does not.

        Content with no version, as a person may write it, is version 1.
        """
        where = f"{path}: " if path else ""
        if not isinstance(content, Mapping):
            raise InputError(f"{where}expected named entries at the top level, found a {type(content).__name__}")
        stored = content.get(VERSION_KEY, 1)
        if type(stored) is not int or stored < 1:
            raise InputError(f"{where}{VERSION_KEY} must be a whole number from 1")
        if stored > self.version:
            raise InputError(f"{where}saved by a newer promptmoge; upgrade to open it")
        upgraded = dict(content)
        if stored < self.version and self.steps:
            steps: Steps = resolve_name(f"{__name__}.{self.steps}")
            for version in range(stored, self.version):
                if version in steps:
                    upgraded = steps[version](upgraded)
        return self.stamp(upgraded)


MODEL = Format(3, "small:MODEL_STEPS")  # model.safetensors: `kind`, `config` and `tensors`
CHECKPOINT = Format(3, "small:CHECKPOINT_STEPS")  # checkpoint.pt: `recipe`, `step`, `history`, `inputs` and `states`
DEVICE_MANIFEST = Format(1)  # manifest.json, which the Swift package reads too
CALIBRATION_TABLE = Format(1)
RESULT = Format(1)  # result.json
RUN = Format(2)  # run.json
SCAN_REPORT = Format(1)  # the JSON file beside a mesh or an export
PLAN = Format(1)  # a floor plan as JSON
CAMERAS = Format(1)  # cameras.json, which the app writes too
EVALUATION = Format(1)  # eval.json
BENCHMARK = Format(1)  # bench.json
