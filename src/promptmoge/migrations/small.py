"""Brings stored weights and checkpoints up to date. Every step leaves the depth as it was.

Optimisers know their parameters by position alone, so each step keeps the tensors in the network's own order.
"""

import torch
from torch import Tensor

from promptmoge.migrations import Content, Steps

Tensors = dict[str, Tensor]

_SIDE_FEATURES = 8
_VERSION_3_NAMES = {"outliner": "boundary_head", "doubt": "outlier_gate"}
_VERSION_2_PROOF = {
    "optimiser": "adamw",
    "metric_weight": 1.0,
    "prompt_noise": 0.15,
    "unprompted_share": 0.25,
    "teacher_edges": True,
}


def _zero_convolution(name: str, outputs: int, inputs: int, kernel: int) -> Tensors:
    return {f"{name}.weight": torch.zeros(outputs, inputs, kernel, kernel), f"{name}.bias": torch.zeros(outputs)}


def _with_zero_row(tensor: Tensor, position: int) -> Tensor:
    return torch.cat([tensor[:position], torch.zeros_like(tensor[:1]), tensor[position:]])


def _widened(tensors: Tensors, widths: list[int]) -> Tensors:
    """Version 2 added layers and output channels. Each of them has no effect while it is zero."""
    fine, *levels = widths
    widened: Tensors = {}
    for name, tensor in tensors.items():
        if name == "outliner.correct.weight":
            widened |= _zero_convolution("outliner.sides_in", fine, _SIDE_FEATURES, 1)
        if name.startswith("outliner.correct."):
            tensor = _with_zero_row(tensor, -2)
        if name.startswith(("outliner.correct.", "outliner.propose.", "fill_heads.")):
            tensor = _with_zero_row(tensor, len(tensor))
        widened[name] = tensor
    context = levels[min(3, len(levels) - 1)]
    widened |= _zero_convolution("context.first", context, context, 3)
    widened |= _zero_convolution("context.second", context, context, 3)
    widened |= _zero_convolution("doubt", 1, levels[0], 1)
    widened |= _zero_convolution("sides_in", fine, _SIDE_FEATURES, 1)
    return widened


def _parameter_groups(tensors: Tensors) -> tuple[list[str], list[str]]:
    """What the two optimisers of versions 1 and 2 held: the spatial kernels, and the rest."""
    spatial = [name for name, tensor in tensors.items() if tensor.ndim == 4 and tensor.shape[-1] > 1]
    return spatial, [name for name in tensors if name not in spatial]


def _model_from_version_1(content: Content) -> Content:
    if content["kind"] != "small":
        return content
    widths = content["config"]["widths"]
    config = {"widths": widths, "review_width": widths[0], "error_heads": False, "sharpness": 1.0}
    return content | {"config": config, "tensors": _widened(content["tensors"], widths)}


def _checkpoint_from_version_1(content: Content) -> Content:
    """S was version 1's only task. A tensor that grew loses its momentum."""
    stored, *optimisers = content["states"][:3]
    widened = _widened(stored, content["recipe"]["widths"])
    upgraded = []
    for optimiser, before, after in zip(optimisers, _parameter_groups(stored), _parameter_groups(widened), strict=True):
        by_name = {before[position]: state for position, state in optimiser["state"].items()}
        kept = {after.index(name): by_name[name] for name in by_name if stored[name].shape == widened[name].shape}
        group = optimiser["param_groups"][0] | {"params": list(range(len(after)))}
        upgraded.append({"state": kept, "param_groups": [group]})
    return content | {"states": [widened, *upgraded, *content["states"][3:]]}


def _renamed(tensors: Tensors) -> Tensors:
    """Version 3's names. No other model had a module of either old name."""
    renamed = {}
    for name, tensor in tensors.items():
        module, dot, rest = name.partition(".")
        renamed[_VERSION_3_NAMES.get(module, module) + dot + rest] = tensor
    return renamed


def _model_from_version_2(content: Content) -> Content:
    grids = {"min_coverage": 0.004, "halves_arkit": False} if content["kind"] == "small" else {}
    return content | {"config": content["config"] | grids, "tensors": _renamed(content["tensors"])}


def _checkpoint_from_version_2(content: Content) -> Content:
    weights, *others = content["states"]
    recipe = content["recipe"]
    if "teacher_steps" in recipe:  # `train proof` has other defaults now, under which its run must not go on
        recipe = recipe | _VERSION_2_PROOF
    return content | {"recipe": recipe, "states": [_renamed(weights), *others]}


MODEL_STEPS: Steps = {1: _model_from_version_1, 2: _model_from_version_2}
CHECKPOINT_STEPS: Steps = {1: _checkpoint_from_version_1, 2: _checkpoint_from_version_2}
