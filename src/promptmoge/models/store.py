"""Our own model folders: `model.safetensors`, which describes itself, and the `recipe.json` that made it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from promptmoge.core.atomic import staged
from promptmoge.core.errors import InputError, refuse_newer
from promptmoge.models.small.network import SmallConfig, SmallModel

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
RECIPE_FILE = "recipe.json"


def save_model(folder: Path, model: SmallModel, recipe: dict[str, Any]) -> None:
    # float16 halves the file and is finer than the bfloat16 that the weights were trained in.
    tensors = {name: tensor.to("cpu", torch.float16).contiguous() for name, tensor in model.state_dict().items()}
    description = {"format_version": FORMAT_VERSION, "kind": "small", "config": asdict(model.config)}
    with staged(folder) as scratch:
        (scratch / WEIGHTS_FILE).write_bytes(save(tensors, {"promptmoge": json.dumps(description)}))
        (scratch / RECIPE_FILE).write_text(json.dumps(recipe, indent=2) + "\n")


def read_model(path: Path) -> SmallModel:
    """From a model folder or its weights file."""
    path = path / WEIGHTS_FILE if path.is_dir() else path
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["promptmoge"])
            tensors = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{path}: not a model saved by promptmoge ({error})") from error
    refuse_newer(description["format_version"], FORMAT_VERSION, path)
    with torch.random.fork_rng(devices=[]):
        model = SmallModel(SmallConfig(widths=tuple(description["config"]["widths"])))
    model.load_state_dict(tensors)
    return model
