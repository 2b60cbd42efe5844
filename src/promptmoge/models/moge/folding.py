"""Exact rewrites of a finished network: where linear layers meet with no activation between, they become one."""

import torch
from torch import Tensor, nn

from promptmoge.models.moge.conv_stack import ConvStack, convolution
from promptmoge.models.moge.gate import GatedProjection
from promptmoge.models.moge.network import MogeNetwork
from promptmoge.models.moge.vit import Block

# How the three taps of a convolution on a bilinearly doubled map fall on the coarse map, for even and odd outputs.
_COARSE_TAPS = (
    ((0.75, 0.25, 0), (0.25, 0.75, 0), (0, 0.75, 0.25)),
    ((0.25, 0.75, 0), (0, 0.75, 0.25), (0, 0.25, 0.75)),
)


def _weights(layer: nn.Module) -> tuple[Tensor, Tensor]:
    return layer.get_parameter("weight"), layer.get_parameter("bias")


def _convolution(weight: Tensor, bias: Tensor) -> nn.Conv2d:
    with torch.device("meta"):
        layer = convolution(weight.shape[1], weight.shape[0], weight.shape[2])
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


def _then_mix(layer: nn.Module, mix: Tensor) -> nn.Conv2d:
    """A convolution followed by an [out, in] mix of its channels."""
    weight, bias = _weights(layer)
    return _convolution(torch.tensordot(mix, weight, 1), mix @ bias)


def _scale_outputs(layer: nn.Module, scale: Tensor) -> None:
    weight, bias = _weights(layer)
    layer.weight = nn.Parameter(weight * scale.view(-1, *[1] * (weight.ndim - 1)))
    layer.bias = nn.Parameter(bias * scale)


def _fold_gates(network: MogeNetwork) -> None:
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, GatedProjection):
                _scale_outputs(child.projection, child.gate)
                parent.add_module(name, child.projection)


def _fold_layer_scales(block: Block) -> None:
    for branch in (block.attention_out, block.mlp):
        _scale_outputs(branch[-2], branch[-1].get_parameter("gamma"))
        del branch[-1]


def _fold_coarsest_input(head: ConvStack) -> None:
    """A head's widest 1×1 input feeds only its first transposed convolution."""
    doubling = head.get_submodule("resamplers.0.0")
    if list(head.blocks[0].children()) or not isinstance(doubling, nn.ConvTranspose2d):
        return
    mix, offset = _weights(head.inputs[0])
    weight, bias = _weights(doubling)
    phases = weight.flatten(1).T  # [4·out, in]: the doubling as a 1×1 convolution before a pixel shuffle
    folded = _convolution((phases @ mix.flatten(1))[..., None, None], phases @ offset + bias.repeat_interleave(4))
    head.inputs[0] = nn.Identity()
    head.resamplers[0] = nn.Sequential(folded, nn.PixelShuffle(2), head.get_submodule("resamplers.0.1"))


def _mixed_resampler(stack: ConvStack, mix: Tensor) -> nn.Sequential:
    """The last bilinear doubling, its 3×3 convolution and `mix`, computed at the coarser level."""
    weight, bias = _weights(_then_mix(stack.resamplers[-1].get_submodule("1"), mix))
    taps = weight.new_tensor(_COARSE_TAPS)  # [parity, fine tap, coarse tap]
    phases = torch.einsum("oiyx,pyv,qxu->opqivu", weight, taps, taps).flatten(0, 2)  # [4·out, in, 3, 3]
    return nn.Sequential(_convolution(phases, bias.repeat_interleave(4)), nn.PixelShuffle(2))


def _ends_linearly(stack: ConvStack) -> bool:
    return not list(stack.blocks[-1].children()) and isinstance(stack.resamplers[-1].get_submodule("0"), nn.Upsample)


def _fold_finest_level(network: MogeNetwork) -> None:
    """Narrows the finest level of the neck and of each head to the few channels that the heads put out."""
    neck = network.neck
    heads = [
        head for head in network.heads.values() if isinstance(head, ConvStack) and len(head.inputs) == len(neck.inputs)
    ]
    pointwise = all(head.outputs[-1].kernel_size == (1, 1) for head in heads)
    linear = all(_ends_linearly(stack) for stack in (neck, *heads))
    if not (pointwise and linear and isinstance(neck.outputs[-1], nn.Identity)):
        return
    readouts = [_then_mix(head.inputs[-1], _weights(head.outputs[-1])[0].flatten(1)) for head in heads]
    mix = torch.cat([readout.weight.flatten(1) for readout in readouts])  # [all heads' outputs, neck's width]
    neck.inputs[-1] = _then_mix(neck.inputs[-1], mix)
    neck.resamplers[-1] = _mixed_resampler(neck, mix)
    if network.pyramid is not None:
        network.pyramid.injections[-1] = _then_mix(network.pyramid.injections[-1], mix)
    selections = torch.eye(len(mix)).split([readout.out_channels for readout in readouts])
    for head, readout, selection in zip(heads, readouts, selections, strict=True):
        weight, bias = _weights(head.outputs[-1])
        head.inputs[-1] = _convolution(selection[..., None, None], _weights(readout)[1] + bias)
        head.resamplers[-1] = _mixed_resampler(head, weight.flatten(1))
        head.outputs[-1] = nn.Identity()


@torch.no_grad()
def fold(network: MogeNetwork) -> None:
    """Rewrites the network in place. Its outputs change only by rounding, but it can no longer be saved or trained."""
    _fold_gates(network)
    for module in list(network.modules()):
        if isinstance(module, Block):
            _fold_layer_scales(module)
    _fold_finest_level(network)
    for head in network.heads.values():
        assert isinstance(head, ConvStack)
        _fold_coarsest_input(head)
