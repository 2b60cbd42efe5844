"""Chooses an export for a model, and writes all of it or none."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from promptmoge.device.manifest import MANIFEST_FILE, Size, reference_frame
from promptmoge.io.atomic import staged
from promptmoge.models.contract import DepthModel
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.network import token_grid
from promptmoge.models.moge.vit import PATCH
from promptmoge.models.small.model import SmallModel
from promptmoge.types.checks import check_aspect
from promptmoge.types.exceptions import InputError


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
def convert(model: DepthModel, kind: str, out: Path, photo: Size, sensor: Size, tokens: int = 1200) -> dict[str, Any]:
    """`model` is plain, and is used up. Returns the manifest."""
    check_aspect(sensor, photo)
    if (out / MANIFEST_FILE).exists():
        raise InputError(f"{out}: already holds an export; choose another folder")
    model.eval().requires_grad_(False)
    with _quiet(), staged(out) as scratch:
        if isinstance(model, SmallModel) and kind == "onnx":
            from promptmoge.device.onnx import export_onnx

            return export_onnx(model, reference_frame(photo, sensor), scratch)
        if kind == "onnx":
            raise InputError("only S converts to ONNX: the other models' sparse refiner cannot be expressed in it")
        from promptmoge.device.coreml import export_small, export_split

        if isinstance(model, SmallModel):
            return export_small(model, reference_frame(photo, sensor), scratch)
        assert isinstance(model, MogeModel)
        if not (model.config.refiner.int8 and model.config.refiner.separate_uv and model.config.refiner.sees_sensor):
            raise InputError("a device needs an int8 refiner, as A and B have; promptmoge compress makes one")
        rows, columns = token_grid(model.usual_tokens(tokens), photo[1] / photo[0])
        return export_split(model, reference_frame((PATCH * rows, PATCH * columns), sensor), scratch)
