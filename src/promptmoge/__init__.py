"""Sharp geometry in metres from one photo and a phone's LiDAR. This file lists everything public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from promptmoge.core.calibration import ARKITSCENES_TABLE
    from promptmoge.core.errors import InputError
    from promptmoge.core.geometry import on_surface
    from promptmoge.core.prompt import nearest_fill
    from promptmoge.inference.hub import MODELS
    from promptmoge.inference.loading import load_model
    from promptmoge.inference.pipeline import infer, infer_batch
    from promptmoge.inference.prediction import Prediction

__all__ = [
    "ARKITSCENES_TABLE",
    "MODELS",
    "InputError",
    "Prediction",
    "infer",
    "infer_batch",
    "load_model",
    "nearest_fill",
    "on_surface",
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
    "Prediction": "inference.prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
