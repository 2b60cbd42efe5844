"""The published checkpoints: every name and option of theirs is in this file and no other."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.moge.config import (
    LOW_CONFIDENCE_WEIGHT,
    ConvStackConfig,
    EncoderConfig,
    MogeConfig,
    PromptConfig,
    RefinerConfig,
    original_pyramid_widths,
    sensor_error_head,
)
from promptmoge.models.moge.model import MogeModel
from promptmoge.types.exceptions import CheckpointError

# Width and blocks.
_BACKBONES = {"dinov2_vits14": (384, 12), "dinov2_vitb14": (768, 12), "dinov2_vitl14": (1024, 24)}
_UNRELEASED_OPTIONS = ("output_gate", "anchor", "metric_calib", "err_head", "lora_rank", "mono_prompt", "conf_phase")
_SHARED_WITH_BASE = ("encoder.", "scale_head.")
_PROMPT_CHANNELS = 4
_UNUSED = "encoder.backbone.mask_token"
_PROMPT_INPUTS = ("prompt_stem.stem.0.weight", "prompt_neck.enc0.0.weight")

# Our names become theirs by these substitutions, in order.
_RENAMES = (
    (r"^encoder\.projections", "encoder.output_projections"),
    (r"patch_embed", "patch_embed.proj"),
    (r"\.qkv", ".attn.qkv"),
    (r"attention_out\.0", "attn.proj"),
    (r"attention_out\.1", "ls1"),
    (r"mlp\.0", "mlp.fc1"),
    (r"mlp\.2", "mlp.fc2"),
    (r"mlp\.3", "ls2"),
    (r"^stem\.layers", "stem.stem"),
    (r"^stem", "prompt_stem"),
    (r"^pyramid\.entry", "pyramid.enc0"),
    (r"^pyramid", "prompt_neck"),
    (r"injections\.(\d+)\.projection", r"projections.\1"),
    (r"injections\.(\d+)\.gate", r"gates.\1"),
    (r"^heads\.sensor_error", "heads.conf"),
    (r"^heads\.(\w+)", r"\1_head"),
    (r"\.(input|output)s\.", r".\1_blocks."),
    (r"\.blocks\.(\d+\.\d+)\.first", r".res_blocks.\1.layers.2"),
    (r"\.blocks\.(\d+\.\d+)\.second", r".res_blocks.\1.layers.5"),
    (r"^refiner\.point_in", "refiner.input_proj"),
    (r"^refiner\.sensor_in", "refiner.prompt_proj"),
    (r"^refiner\.token_in", "refiner.encoder_fuse"),
    (r"^refiner\.uv_in", "refiner_uv_proj"),
    (r"^refiner\.(fuse|out)\.", r"refiner.\1_proj."),
    (r"^refiner\.bottleneck", "refiner.bottleneck_stage"),
    (r"^refiner\.(down|up)s\.(\d+)", r"refiner.\1sample_blocks.\2.linear"),
    (r"^(refiner\..*)\.norm\.", r"\1.norm1."),
    (r"\.first\.", ".conv1."),
    (r"\.second\.", ".conv2."),
)


def published_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return re.sub(r"^refiner\.(.*)\.input_range", lambda layer: "refiner.aq_" + layer[1].replace(".", "_"), name)


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not supported")


def _per_level(value: Any, levels: int) -> tuple:
    return tuple(value) if isinstance(value, list | tuple) else (value,) * levels


def _conv_stack(entry: dict[str, Any]) -> ConvStackConfig:
    known = {"dim_in", "dim_out", "dim_res_blocks", "num_res_blocks", "resamplers", "output_kernel", "activation"}
    norms = ("res_block_in_norm", "res_block_hidden_norm")
    unknown = set(entry) - known - {*norms, "dim_times_res_block_hidden"}
    _require(not unknown, f"the neck or head option {', '.join(sorted(unknown))}")
    _require(all(entry.get(norm) == "none" for norm in norms), "normalisation in the neck or a head")
    _require(entry.get("activation", "relu") == "relu", "an activation other than relu")
    levels = len(entry["dim_res_blocks"])
    resamplers = _per_level(entry["resamplers"], levels - 1)
    _require(set(resamplers) <= {"conv_transpose", "bilinear"}, "a resampler other than conv_transpose or bilinear")
    return ConvStackConfig(
        inputs=_per_level(entry["dim_in"], levels),
        widths=tuple(entry["dim_res_blocks"]),
        blocks=_per_level(entry["num_res_blocks"], levels),
        resamplers=resamplers,
        outputs=_per_level(entry.get("dim_out"), levels),
        output_kernel=entry.get("output_kernel", 1),
        expansion=entry.get("dim_times_res_block_hidden", 1),
    )


def _refiner(model: dict[str, Any], options: dict[str, Any], neck_levels: int) -> RefinerConfig:
    entry = model["refiner"]
    widths = tuple(options.get("refiner_channels") or entry["model_channels"])
    halves = list(entry["downsample_factors"]) == [2] * (len(widths) - 1)
    meets_tokens = len(widths) == neck_levels and entry["encoder_downsample"] == 2 ** (neck_levels - 1)
    _require(halves and meets_tokens, "a refiner that does not halve its way down to the token grid")
    return RefinerConfig(
        widths=widths,
        down_blocks=_per_level(entry["encoder_blocks_per_level"], len(widths)),
        bottleneck_blocks=entry["bottleneck_blocks"],
        up_blocks=_per_level(entry["decoder_blocks_per_level"], len(widths) - 1),
        bins_per_unit=model.get("refiner_depth_resolution", 256),
        sees_sensor=bool(options.get("refiner_residual")),
        weight_floor=LOW_CONFIDENCE_WEIGHT if options.get("soft_residual_gate") else 0.0,
        separate_uv=bool(options.get("refiner_uv_fold")),
        int8=bool(options.get("refiner_qat")),
    )


def _encoder(entry: dict[str, Any]) -> EncoderConfig:
    _require(entry["backbone"] in _BACKBONES, f"the backbone {entry['backbone']}")
    width, blocks = _BACKBONES[entry["backbone"]]
    taps = entry["intermediate_layers"]
    if isinstance(taps, int):  # that many of the last blocks
        taps = range(blocks - taps, blocks)
    return EncoderConfig(width, blocks, tuple(taps), entry["dim_out"])


def parse_config(model: dict[str, Any], lidar_prompt: dict[str, Any] | None) -> MogeConfig:
    options = lidar_prompt or {}
    neck = _conv_stack(model["neck"])
    levels = len(neck.widths)
    for option in _UNRELEASED_OPTIONS:
        _require(not options.get(option), f"the option {option}, which no released model uses,")
    heads = {name: _conv_stack(model[f"{name}_head"]) for name in ("points", "normal", "mask")}
    if options.get("conf_head"):
        heads["sensor_error"] = sensor_error_head(neck, options.get("aux_head_levels") or levels)
    pyramid = tuple(options.get("neck_hidden") or original_pyramid_widths(levels))
    prompt = PromptConfig(
        options.get("dim_hidden", 256),
        tuple(options.get("inject_blocks", [0])),
        pyramid if options.get("neck") else None,
    )
    fewest, most = model.get("num_tokens_range", (1200, 3600))
    return MogeConfig(
        encoder=_encoder(model["encoder"]),
        neck=neck,
        heads=heads,
        scale_widths=tuple(model["scale_head"]["dims"]),
        refiner=_refiner(model, options, levels),
        prompt=None if lidar_prompt is None else prompt,
        token_range=(fewest, most),
    )


def read_file(path: Path) -> dict[str, Any]:
    """A base or an overlay, memory-mapped, and unpickled only as far as tensors and plain data."""
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=True)
    except Exception as error:  # torch.load has no error type of its own
        raise CheckpointError(f"{path}: truncated, or not a checkpoint of tensors and plain data") from error
    if not isinstance(content, dict) or not (is_overlay(content) or {"model_config", "model"} <= content.keys()):
        raise CheckpointError(f"{path}: neither a MoGe-3 nor a PromptMoGe checkpoint")
    return content


def is_overlay(content: dict[str, Any]) -> bool:
    return {"state_dict", "lidar_prompt"} <= content.keys()


def _gather_tensors(base: dict[str, Any], overlay: dict[str, Any] | None) -> dict[str, Tensor]:
    tensors = base["model"]
    if overlay:
        tensors = {name: t for name, t in tensors.items() if name.startswith(_SHARED_WITH_BASE)} | overlay["state_dict"]
    tensors = {name.replace(".parametrizations.weight.original", ".weight"): t for name, t in tensors.items()}
    tensors.pop(_UNUSED, None)
    for name in tensors.keys() & _PROMPT_INPUTS:  # made for another number of prompt channels: cut or padded
        tensors[name] = F.pad(tensors[name], (0, 0, 0, 0, 0, _PROMPT_CHANNELS - tensors[name].shape[1]))
    return tensors


def _load_strictly(model: MogeModel, tensors: dict[str, Tensor]) -> None:
    wanted = model.state_dict()
    own_names = {published_name(name): name for name in wanted}
    present = own_names.keys() & tensors.keys()
    faults = {
        "missing": own_names.keys() - present,
        "unexpected": tensors.keys() - present,
        "wrongly shaped": {name for name in present if tensors[name].shape != wanted[own_names[name]].shape},
        # The published code would set such a range from whichever frame came first.
        "uncalibrated int8": {name for name in tensors if name.endswith(".observed") and not tensors[name].any()},
    }
    if listed := [f"{len(names)} {fault} tensors, such as {min(names)}" for fault, names in faults.items() if names]:
        raise ValueError("; ".join(listed))
    renamed = {own: tensors[published].to(wanted[own].dtype) for published, own in own_names.items()}
    model.load_state_dict(renamed, assign=True)


def build_model(base: dict[str, Any], overlay: dict[str, Any] | None, source: str) -> MogeModel:
    """The plain model that the files describe. `source` names them in errors."""
    try:
        entries, lidar_prompt = base["model_config"], None
        if overlay:
            entries = entries | (overlay.get("model_kwargs") or {})
            lidar_prompt = overlay["lidar_prompt"]
        with torch.device("meta"):  # nothing is initialised only to be overwritten
            model = MogeModel(parse_config(entries, lidar_prompt))
        _load_strictly(model, _gather_tensors(base, overlay))
    except KeyError as error:
        raise CheckpointError(f"{source}: the configuration lacks {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{source}: {error}") from error
    if lidar_prompt and lidar_prompt.get("deploy_drop_conf_head") and "sensor_error" in model.heads:
        del model.heads["sensor_error"]
        model.config = replace(model.config, heads={name: model.config.heads[name] for name in model.heads})
    return model
