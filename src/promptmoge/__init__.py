"""Sharp geometry in metres from one photo and a phone's LiDAR. This file lists everything public."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from promptmoge.geometry.surfaces import on_surface
    from promptmoge.inference.frames import infer_frame
    from promptmoge.inference.hub import MODELS
    from promptmoge.inference.loading import load_model
    from promptmoge.inference.pipeline import infer, infer_batch
    from promptmoge.io.captures.detect import open_capture
    from promptmoge.meshing.mesh import Mesh
    from promptmoge.models.attachment.prompt import nearest_fill
    from promptmoge.plans.types import FloorPlan
    from promptmoge.scan import Scan, reconstruct
    from promptmoge.types.calibration import ARKITSCENES_TABLE
    from promptmoge.types.capture import Capture
    from promptmoge.types.exceptions import InputError
    from promptmoge.types.frame import Frame
    from promptmoge.types.prediction import Prediction

__all__ = [
    "ARKITSCENES_TABLE",
    "MODELS",
    "Capture",
    "FloorPlan",
    "Frame",
    "InputError",
    "Mesh",
    "Prediction",
    "Scan",
    "infer",
    "infer_batch",
    "infer_frame",
    "load_model",
    "nearest_fill",
    "on_surface",
    "open_capture",
    "reconstruct",
]

# Imported on first use, so that the command line's help does not wait for PyTorch.
_MODULES = {
    "ARKITSCENES_TABLE": "types.calibration",
    "InputError": "types.exceptions",
    "on_surface": "geometry.surfaces",
    "nearest_fill": "models.attachment.prompt",
    "MODELS": "inference.hub",
    "load_model": "inference.loading",
    "infer": "inference.pipeline",
    "infer_batch": "inference.pipeline",
    "infer_frame": "inference.frames",
    "Prediction": "types.prediction",
    "Capture": "types.capture",
    "reconstruct": "scan",
    "Scan": "scan",
    "FloorPlan": "plans.types",
    "Mesh": "meshing.mesh",
    "Frame": "types.frame",
    "open_capture": "io.captures.detect",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Importing the module `promptmoge.infer` would bind it here, in place of the function of that name."""
        if not (name in _MODULES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
