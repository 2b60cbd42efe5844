"""Sharp geometry in metres from one photo and a phone's LiDAR. This file lists everything public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from promptmoge.core.calibration import ARKITSCENES_TABLE
    from promptmoge.core.capture import Capture
    from promptmoge.core.errors import InputError
    from promptmoge.core.frame import Frame
    from promptmoge.core.geometry import on_surface
    from promptmoge.core.prompt import nearest_fill
    from promptmoge.inference.frames import infer_frame
    from promptmoge.inference.hub import MODELS
    from promptmoge.inference.loading import load_model
    from promptmoge.inference.pipeline import infer, infer_batch
    from promptmoge.inference.prediction import Prediction
    from promptmoge.io.captures.detect import open_capture

__all__ = [
    "ARKITSCENES_TABLE",
    "MODELS",
    "Capture",
    "Frame",
    "InputError",
    "Prediction",
    "infer",
    "infer_batch",
    "infer_frame",
    "load_model",
    "nearest_fill",
    "on_surface",
    "open_capture",
]

# Imported on first use, so that the command line's help does not wait for PyTorch.
_MODULES = {
    "ARKITSCENES_TABLE": "core.calibration",
    "InputError": "core.errors",
    "on_surface": "core.geometry",
    "nearest_fill": "core.prompt",
    "MODELS": "inference.hub",
    "load_model": "inference.loading",
    "infer": "inference.pipeline",
    "infer_batch": "inference.pipeline",
    "infer_frame": "inference.frames",
    "Prediction": "inference.prediction",
    "Capture": "core.capture",
    "Frame": "core.frame",
    "open_capture": "io.captures.detect",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
