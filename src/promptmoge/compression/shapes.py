"""The compressed models' shapes, and how a trained model's weights are carried into them."""

import re
from dataclasses import replace

import torch
from torch import Tensor

from promptmoge.models.moge.config import LadderConfig, MogeConfig
from promptmoge.models.moge.model import MogeModel


def with_cheap_pyramid(config: MogeConfig) -> MogeConfig:
    """Wide where it is coarse and narrow where it is fine, as the neck is. The sensor-error head goes."""
    assert config.prompt is not None
    levels, finest = len(config.neck.widths), config.neck.widths[-1]
    widths = config.prompt.pyramid_widths and tuple(finest << level for level in reversed(range(levels)))
    heads = {name: head for name, head in config.heads.items() if name != "sensor_error"}
    return replace(config, prompt=replace(config.prompt, pyramid_widths=widths), heads=heads)


def with_narrow_refiner(config: MogeConfig) -> MogeConfig:
    """The coarsest level has under 1 % of the voxels, and is made no wider than the next."""
    *finer, coarsest = config.refiner.widths
    widths = (*finer, min(coarsest, finer[-1]))
    return replace(config, refiner=replace(config.refiner, widths=widths, separate_uv=True))


def with_int8(config: MogeConfig) -> MogeConfig:
    return replace(config, refiner=replace(config.refiner, int8=True))


def _shorter(ladder: LadderConfig) -> LadderConfig:
    """The finest level had no activation, so a 3×3 output a level earlier can stand in for most of it."""
    return replace(
        ladder,
        inputs=ladder.inputs[:-1],
        widths=ladder.widths[:-1],
        blocks=ladder.blocks[:-1],
        resamplers=ladder.resamplers[:-1],
        outputs=(*ladder.outputs[:-2], ladder.outputs[-1]),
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
        prompt=replace(config.prompt, pyramid_widths=pyramid and pyramid[:-1]),
    )


def _corner(tensor: Tensor, shape: torch.Size) -> Tensor:
    return tensor[tuple(map(slice, shape))]


def rebuilt(model: MogeModel, config: MogeConfig) -> MogeModel:
    """Shares the encoder. A narrower refiner keeps its first channels; other new shapes start anew."""
    old, dropped = model.state_dict(), len(model.config.refiner.widths) - len(config.refiner.widths)
    if config.refiner.separate_uv and not model.config.refiner.separate_uv:
        old["refiner.uv_in.weight"] = old["refiner.token_in.weight"][:, -2:, None, None]
    halves = old["refiner.fuse.0.weight"].chunk(2, 1)
    old["refiner.fuse.0.weight"] = torch.cat([half[:, : config.refiner.widths[-1]] for half in halves], 1)
    new = MogeModel(config, model.encoder)
    weights = {}
    for name, tensor in new.state_dict().items():
        # The refiner's way up is numbered from its coarsest level.
        source = old.get(
            re.sub(r"(?<=^refiner\.ups\.)\d+|(?<=^refiner\.up_stages\.)\d+", lambda m: str(int(m[0]) + dropped), name)
        )
        if source is not None and name.startswith("refiner."):
            source = _corner(source, tensor.shape)
        weights[name] = source if source is not None and source.shape == tensor.shape else tensor
    new.load_state_dict(weights)
    return new
