"""A and B as the report's stages: attention suits the GPU, and all else that is dense suits the Neural Engine."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.vit import Block

Processor = Literal["gpu", "neural_engine"]


class Stage(NamedTuple):
    name: str
    group: str  # stages are timed by group
    processor: Processor
    module: nn.Module
    inputs: list[str]  # tensors, by name
    outputs: list[str]
    overlapped: bool = False  # runs beside the stages after it, until one needs its outputs


class _Graph(nn.Module):
    """A function of tensors, with the modules that own its weights."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], *owners: nn.Module) -> None:
        super().__init__()
        self.function, self.owners = function, nn.ModuleList(owners)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def _tokens(maps: Tensor) -> Tensor:
    """[1, C, R, C] as tokens, after a zero for the class token."""
    return F.pad(maps.flatten(2).mT, (0, 0, 1, 0))


def _block_stages(number: int, block: Block, source: str, injected: bool, tapped: bool) -> list[Stage]:
    def attend(x: Tensor, *injections: Tensor) -> list[Tensor]:
        x = sum(injections, x)
        return [x + block.attend(x)]

    inputs, output = [source, *[f"injection{number}"] * injected], f"tap{number}" if tapped else "tokens"
    return [
        Stage(f"attention{number}", "ViT", "gpu", _Graph(attend, block), inputs, ["attended"]),
        Stage(
            f"mlp{number}",
            "ViT",
            "neural_engine",
            _Graph(lambda x: [x + block.mlp(block.norm2(x))], block),
            ["attended"],
            [output],
        ),
    ]


def split_stages(model: MogeModel, grid: tuple[int, int], aspect: float) -> list[Stage]:
    """From `image` in 0–255 and the two resized prompts to `encoded`, `points` and `mask`."""
    encoder, vit, stem, pyramid = model.encoder, model.encoder.backbone, model.stem, model.pyramid
    # Bicubic resizing does not convert, so the table is made here.
    offsets = (vit.positions(*grid) + F.pad(vit.cls_token, (0, 0, 0, grid[0] * grid[1]))).detach()

    def embed(image: Tensor) -> list[Tensor]:
        return [_tokens(vit.patch_embed((image / 255 - encoder.image_mean) / encoder.image_std)) + offsets]

    def decode(encoded: Tensor, *injections: Tensor) -> list[Tensor]:
        maps = model.read_out(encoded, injections, aspect, prompted=False)
        return [maps["points"], maps["mask"]]

    stages = [Stage("embedding", "ViT", "neural_engine", _Graph(embed, encoder), ["image"], ["tokens"])]
    levels = [f"level{level}" for level in range(len(model.config.neck.widths))] if pyramid else []
    if stem:
        injections = _Graph(lambda prompt: [_tokens(x) for x in stem(prompt).values()], stem)
        stages.append(
            Stage("stem", "stem", "gpu", injections, ["stem_prompt"], [f"injection{b}" for b in stem.injections])
        )
    if pyramid:
        stages.append(
            Stage("pyramid", "pyramid", "neural_engine", _Graph(pyramid, pyramid), ["pyramid_prompt"], levels, True)
        )
    for number, block in enumerate(vit.blocks[: max(encoder.taps) + 1]):
        assert isinstance(block, Block)
        source = f"tap{number - 1}" if number - 1 in encoder.taps else "tokens"
        stages += _block_stages(
            number, block, source, bool(stem and str(number) in stem.injections), number in encoder.taps
        )
    head = _Graph(lambda *taps: [encoder.project([vit.norm(x) for x in taps], grid)], encoder)
    return [
        *stages,
        Stage(
            "encoder_head",
            "encoder head",
            "neural_engine",
            head,
            [f"tap{n}" for n in sorted(encoder.taps)],
            ["encoded"],
        ),
        Stage(
            "decoder",
            "neck and heads",
            "neural_engine",
            _Graph(decode, model),
            ["encoded", *levels],
            ["points", "mask"],
        ),
    ]
