"""Chooses an export for a model, and writes all of it or none."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path
from typing import Any

import torch

from promptmoge.device.manifest import MANIFEST_FILE
from promptmoge.device.reference import Size, reference_frame
from promptmoge.device.small_graph import whole_multiple
from promptmoge.io.atomic import files_under, locked, staged
from promptmoge.models.contract import DepthModel
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.network import token_grid
from promptmoge.models.moge.vit import PATCH
from promptmoge.models.small.model import SmallModel
from promptmoge.types.checks import check_aspect
from promptmoge.types.exceptions import InputError, OutputError

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    photo: Size
    sensor: Size
    tokens: int = 1200
    int8_weights: bool = True


# One function for each format, with an exporter registered for each family that has one. Each imports its converter
# only when it runs: they are slow to import, and coremltools has no build for Windows.


@singledispatch
def _to_onnx(model: DepthModel, settings: Settings, folder: Path) -> Manifest:
    raise InputError("only S converts to ONNX: the other models' sparse refiner cannot be expressed in it")


@_to_onnx.register
def _small_to_onnx(model: SmallModel, settings: Settings, folder: Path) -> Manifest:
    from promptmoge.device.onnx import export_onnx

    return export_onnx(model, reference_frame(settings.photo, settings.sensor), folder)


@singledispatch
def _to_coreml(model: DepthModel, settings: Settings, folder: Path) -> Manifest:
    raise InputError("only S, A, B and what compress makes convert to Core ML")


@_to_coreml.register
def _small_to_coreml(model: SmallModel, settings: Settings, folder: Path) -> Manifest:
    from promptmoge.device.coreml import export_small

    photo = whole_multiple(settings.photo, settings.sensor)
    return export_small(model, reference_frame(photo, settings.sensor), folder)


@_to_coreml.register
def _moge_to_coreml(model: MogeModel, settings: Settings, folder: Path) -> Manifest:
    refiner = model.config.refiner
    if not (refiner.int8 and refiner.separate_uv and refiner.sees_sensor):
        raise InputError("a device needs an int8 refiner, as A and B have; promptmoge compress makes one")
    from promptmoge.device.coreml import export_split

    rows, columns = token_grid(model.usual_tokens(settings.tokens), settings.photo[1] / settings.photo[0])
    frame = reference_frame((PATCH * rows, PATCH * columns), settings.sensor)
    return export_split(model, frame, folder, settings.int8_weights)


_FORMATS = {"onnx": _to_onnx, "coreml": _to_coreml}


@contextmanager
def _quiet() -> Iterator[None]:
    """The converters warn at length about versions and platforms. What they save is checked by running it."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


@torch.no_grad()
def convert(model: DepthModel, kind: str, out: Path, settings: Settings) -> Manifest:
    """`model` is plain, and is used up. No file in `out` is ever replaced."""
    check_aspect(settings.sensor, settings.photo)
    model.eval().requires_grad_(False)
    with locked(out):
        if (out / MANIFEST_FILE).exists():
            raise OutputError(f"{out}: already holds an export; choose another folder")
        with _quiet(), staged(out) as scratch:
            manifest = _FORMATS[kind](model, settings, scratch)
            for name in files_under(scratch):
                if (out / name).exists():
                    raise OutputError(f"{out / name}: exists, and the export has such a file; choose another folder")
    return manifest
