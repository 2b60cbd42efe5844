"""The compressed models' shapes, and how a trained model's weights are carried into them."""

import re
from dataclasses import replace

import torch
from torch import Tensor

from promptmoge.models.moge.config import ERROR_HEADS, ConvStackConfig, MogeConfig
from promptmoge.models.moge.model import MogeModel


def with_cheap_pyramid(config: MogeConfig) -> MogeConfig:
    """Wide where it is coarse and narrow where it is fine, as the neck is. The error heads go."""
    assert config.prompt is not None
    widths = None
    if config.prompt.pyramid_widths:
        widths = tuple(config.neck.widths[-1] << level for level in reversed(range(len(config.neck.widths))))
    heads = {name: head for name, head in config.heads.items() if name not in ERROR_HEADS}
    return replace(config, prompt=replace(config.prompt, pyramid_widths=widths), heads=heads)


def with_narrow_refiner(config: MogeConfig) -> MogeConfig:
    """The coarsest level has under 1 % of the voxels, and is made no wider than the next."""
    *finer, coarsest = config.refiner.widths
    widths = (*finer, min(coarsest, finer[-1]))
    return replace(config, refiner=replace(config.refiner, widths=widths, separate_uv=True))


def with_int8(config: MogeConfig) -> MogeConfig:
    return replace(config, refiner=replace(config.refiner, int8=True))


def _shorter(stack: ConvStackConfig) -> ConvStackConfig:
    """The finest level had no activation, so a 3×3 output a level earlier can stand in for most of it."""
    return replace(
        stack,
        inputs=stack.inputs[:-1],
        widths=stack.widths[:-1],
        blocks=stack.blocks[:-1],
        resamplers=stack.resamplers[:-1],
        outputs=(*stack.outputs[:-2], stack.outputs[-1]),
        output_kernel=3,
    )


def with_a_level_fewer(config: MogeConfig) -> MogeConfig:
    assert config.prompt is not None
    refiner, pyramid = config.refiner, config.prompt.pyramid_widths
    refiner = replace(
        refiner, widths=refiner.widths[:-1], down_blocks=refiner.down_blocks[:-1], up_blocks=refiner.up_blocks[1:]
    )
    return replace(
        config,
        neck=_shorter(config.neck),
        heads={name: _shorter(head) for name, head in config.heads.items()},
        refiner=replace(refiner, separate_uv=True, int8=False),
        prompt=replace(config.prompt, pyramid_widths=pyramid[:-1] if pyramid else None),
    )


def _first_channels(tensor: Tensor, shape: torch.Size) -> Tensor:
    return tensor[tuple(slice(side) for side in shape)]


def _name_before(name: str, dropped_levels: int) -> str:
    """The refiner's way up is numbered from its coarsest level, so dropping that level renumbers it."""
    numbered = re.fullmatch(r"(refiner\.(?:ups|up_stages))\.(\d+)\.(.*)", name)
    return f"{numbered[1]}.{int(numbered[2]) + dropped_levels}.{numbered[3]}" if numbered else name


def rebuilt(model: MogeModel, config: MogeConfig) -> MogeModel:
    """Shares the encoder. A narrower refiner keeps its first channels; other new shapes start anew."""
    old = model.state_dict()
    if config.refiner.separate_uv and not model.config.refiner.separate_uv:
        old["refiner.uv_in.weight"] = old["refiner.token_in.weight"][:, -2:, None, None]
    halves = old["refiner.fuse.0.weight"].chunk(2, 1)  # for the voxels' features, and for the tokens'
    old["refiner.fuse.0.weight"] = torch.cat([half[:, : config.refiner.widths[-1]] for half in halves], 1)
    dropped_levels = len(model.config.refiner.widths) - len(config.refiner.widths)
    new = MogeModel(config, model.encoder)
    weights = new.state_dict()
    for name, tensor in weights.items():
        source = old.get(_name_before(name, dropped_levels))
        if source is None:
            continue
        if name.startswith("refiner."):
            source = _first_channels(source, tensor.shape)
        if source.shape == tensor.shape:
            weights[name] = source
    new.load_state_dict(weights)
    return new
