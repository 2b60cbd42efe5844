"""Our own model folders: `model.safetensors`, which describes itself, and the `recipe.json` that made it."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from promptmoge import migrations
from promptmoge.io.atomic import staged
from promptmoge.models.moge.config import MogeConfig, with_tuples
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.sensor import SensorConfig, SensorModel
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import SmallConfig
from promptmoge.types.exceptions import InputError

WEIGHTS_FILE = "model.safetensors"
RECIPE_FILE = "recipe.json"
Stored = SmallModel | MogeModel | SensorModel
T = TypeVar("T", bound=Stored)
_KINDS = {"small": SmallModel, "moge": MogeModel, "sensor": SensorModel}


def save_model(folder: Path, model: Stored, recipe: dict[str, Any]) -> None:
    kind = next(name for name, cls in _KINDS.items() if isinstance(model, cls))
    # For S, float16 halves the file and is finer than the bfloat16 that the weights were trained in.
    dtype = torch.float16 if kind == "small" else None
    tensors = {name: tensor.to("cpu", dtype).contiguous() for name, tensor in model.state_dict().items()}
    description = migrations.MODEL.stamp({"kind": kind, "config": asdict(model.config)})
    with staged(folder) as scratch:
        (scratch / RECIPE_FILE).write_text(json.dumps(recipe, indent=2) + "\n")
        save_file(tensors, scratch / WEIGHTS_FILE, {"promptmoge": json.dumps(description)})
        shutil.copymode(scratch / RECIPE_FILE, scratch / WEIGHTS_FILE)  # safetensors would keep it from other users


def _build(content: dict[str, Any]) -> Stored:
    kind, config, tensors = content["kind"], content["config"], content["tensors"]
    if kind == "small":
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
            small = SmallModel(SmallConfig(**with_tuples(config)))
        small.load_state_dict({name: tensor.float() for name, tensor in tensors.items()})
        return small
    with torch.device("meta"):
        model = MogeModel(MogeConfig.from_json(config)) if kind == "moge" else SensorModel(SensorConfig(**config))
    # Copied, since the file's offsets are not aligned, and matrix products round differently at each alignment.
    model.load_state_dict({name: tensor.clone() for name, tensor in tensors.items()}, assign=True)
    return model


def read_model(path: Path) -> Stored:
    """From a model folder or its weights file."""
    path = path / WEIGHTS_FILE if path.is_dir() else path
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["promptmoge"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return _build(migrations.MODEL.upgrade(description | {"tensors": tensors}, path))
    except (OSError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path}: not a model saved by promptmoge ({str(error).splitlines()[0]})") from error


def read_record(folder: Path) -> Any:
    """How a model was made, if its folder says."""
    return json.loads(path.read_bytes()) if (path := folder / RECIPE_FILE).is_file() else None


def read_kind(path: Path, kind: type[T]) -> T:
    if not isinstance(model := read_model(path), kind):
        raise InputError(f"{path}: holds a {type(model).__name__}, but a {kind.__name__} is needed here")
    return model
