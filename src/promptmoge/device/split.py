"""A and B as the report's stages: attention suits the GPU, and all else that is dense suits the Neural Engine."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge import int8
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.stem import PromptStem
from promptmoge.models.moge.vit import PATCH, Block, Encoder

Processor = Literal["gpu", "neural_engine"]
MIN_INT8_WEIGHTS = 2048  # a layer with no more stays in float16: it would save nothing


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
    """[1, width, R, C] as [1, 1 + R·C, width] tokens, with a zero for the class token."""
    return F.pad(maps.flatten(2).mT, (0, 0, 1, 0))


def _embedding_stage(encoder: Encoder, grid: tuple[int, int]) -> Stage:
    vit = encoder.backbone
    # Bicubic resizing does not convert, so the table of positions is made here.
    offsets = (vit.positions(*grid) + F.pad(vit.cls_token, (0, 0, 0, grid[0] * grid[1]))).detach()
    kernel = vit.patch_embed.weight.detach().flatten(1)[..., None, None]  # [width, 3·14·14, 1, 1]

    def embed(image: Tensor) -> list[Tensor]:
        # A pixel unshuffle and a 1×1 convolution, which the report's exporter found 18 times faster on the Neural
        # Engine than the same sums as a 14×14 convolution.
        patches = F.pixel_unshuffle((image / 255 - encoder.image_mean) / encoder.image_std, PATCH)
        return [_tokens(F.conv2d(patches, kernel, vit.patch_embed.bias)) + offsets]

    return Stage("embedding", "ViT", "neural_engine", _Graph(embed, encoder), ["image"], ["tokens"])


def _stem_stage(stem: PromptStem) -> Stage:
    def inject(prompt: Tensor) -> list[Tensor]:
        return [_tokens(injection) for injection in stem(prompt).values()]

    outputs = [f"injection{block}" for block in stem.injections]
    return Stage("stem", "stem", "gpu", _Graph(inject, stem), ["stem_prompt"], outputs)


def _block_stages(model: MogeModel, number: int) -> list[Stage]:
    block, taps = model.encoder.backbone.blocks[number], model.encoder.taps
    assert isinstance(block, Block)

    def attend(x: Tensor, *injections: Tensor) -> list[Tensor]:
        x = sum(injections, x)
        return [x + block.attend(x)]

    def mlp(x: Tensor) -> list[Tensor]:
        return [x + block.mlp(block.norm2(x))]

    def output_of(number: int) -> str:
        """A tapped block's tokens are kept, and the others share one tensor."""
        return f"tap{number}" if number in taps else "tokens"

    inputs = [output_of(number - 1)]
    if model.stem and str(number) in model.stem.injections:
        inputs.append(f"injection{number}")
    return [
        Stage(f"attention{number}", "ViT", "gpu", _Graph(attend, block), inputs, ["attended"]),
        Stage(f"mlp{number}", "ViT", "neural_engine", _Graph(mlp, block), ["attended"], [output_of(number)]),
    ]


def _encoder_head_stage(encoder: Encoder, grid: tuple[int, int]) -> Stage:
    def project(*tapped: Tensor) -> list[Tensor]:
        return [encoder.project([encoder.backbone.norm(tokens) for tokens in tapped], grid)]

    inputs = [f"tap{number}" for number in sorted(encoder.taps)]
    return Stage("encoder_head", "encoder head", "neural_engine", _Graph(project, encoder), inputs, ["encoded"])


def _decoder_stage(model: MogeModel, levels: list[str], aspect: float) -> Stage:
    def decode(encoded: Tensor, *injections: Tensor) -> list[Tensor]:
        maps = model.read_out(encoded, injections, aspect, prompted=False)
        return [maps["points"], maps["mask"]]

    inputs = ["encoded", *levels]
    return Stage("decoder", "neck and heads", "neural_engine", _Graph(decode, model), inputs, ["points", "mask"])


def split_stages(model: MogeModel, grid: tuple[int, int], aspect: float) -> list[Stage]:
    """From `image` in 0–255 and the two resized prompts to `encoded`, `points` and `mask`."""
    stages = [_embedding_stage(model.encoder, grid)]
    if model.stem:
        stages.append(_stem_stage(model.stem))
    levels = []
    if model.pyramid:
        levels = [f"level{level}" for level in range(len(model.config.neck.widths))]
        pyramid = _Graph(model.pyramid, model.pyramid)
        stages.append(
            Stage("pyramid", "pyramid", "neural_engine", pyramid, ["pyramid_prompt"], levels, overlapped=True)
        )
    for number in range(max(model.encoder.taps) + 1):
        stages += _block_stages(model, number)
    return [*stages, _encoder_head_stage(model.encoder, grid), _decoder_stage(model, levels, aspect)]


def round_engine_weights(model: MogeModel) -> dict[nn.Module, Tensor]:
    """Gives the weights of the Neural Engine's stages the values that int8 can hold, with a scale for each output.

    Returns each layer's former weight.
    """
    vit = model.encoder.backbone
    mlps = [block.get_submodule("mlp") for block in vit.blocks]
    parts = nn.ModuleList([vit.patch_embed, *mlps, model.encoder.projections, model.neck, model.heads])
    if model.pyramid:
        parts.append(model.pyramid)
    former: dict[nn.Module, Tensor] = {}
    for layer in parts.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d) and layer.weight.numel() > MIN_INT8_WEIGHTS:
            former[layer] = layer.weight
            output_axis = 1 if isinstance(layer, nn.ConvTranspose2d) else 0
            weight = layer.weight.detach().movedim(output_axis, 0)
            matrix = weight.flatten(1)
            rounded = int8.simulate(matrix, int8.weight_steps(matrix)).reshape(weight.shape)
            layer.weight = nn.Parameter(rounded.movedim(0, output_axis).contiguous(), requires_grad=False)
    return former
