"""Shrinks the activations of the neck and the heads, so that they suit 16-bit arithmetic, with no change in the result.

ReLU commutes with a positive factor. So dividing a stack's input weights and all its biases by α, and
multiplying whatever reads it by α, leaves the outputs as they were. A power of two leaves them so to the bit.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from promptmoge.models.moge.conv_stack import ConvStack, Residual
from promptmoge.models.moge.model import MogeModel
from promptmoge.types.exceptions import InputError

PEAK = 8.0  # the report's
_MAX_SUM = 32768.0  # half of float16's range
Convolution = nn.Conv2d | nn.ConvTranspose2d


class Ranges(NamedTuple):
    peaks: dict[str, float]  # the largest activation inside each stack
    worst_sums: dict[str, float]  # of each layer, if every input were at its peak with the worst sign


def _stacks(model: MogeModel) -> dict[str, ConvStack]:
    return {name: part for name, part in model.named_modules() if isinstance(part, ConvStack)}


def _peak(x: Tensor) -> float:
    return float(torch.stack(x.aminmax()).abs().max())


def _worst_sum(layer: Convolution, input_peak: float) -> float:
    weight = layer.weight.abs()
    # A transposed convolution's weight is [in, out, 2, 2], and each of its outputs meets one of the four taps.
    gain = weight.sum(0).amax((1, 2)) if isinstance(layer, nn.ConvTranspose2d) else weight.sum((1, 2, 3))
    return float((gain * input_peak + layer.get_parameter("bias").abs()).max())


@torch.no_grad()
def measure(model: MogeModel, run: Callable[[], object]) -> Ranges:
    """`run` takes the model through some typical frames."""
    peaks, sums = defaultdict[str, float](float), defaultdict[str, float](float)

    def watch(stack: str, name: str) -> Callable[..., None]:
        def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            entering = _peak(inputs[0])
            if not name.startswith("inputs"):  # what comes from outside the stack is not rescaled with it
                peaks[stack] = max(peaks[stack], entering)
            if not name.startswith("outputs"):
                peaks[stack] = max(peaks[stack], _peak(output))
            if isinstance(layer, Convolution):
                sums[f"{stack}.{name}"] = max(sums[f"{stack}.{name}"], _worst_sum(layer, entering))

        return note

    with ExitStack() as hooks:
        for stack_name, stack in _stacks(model).items():
            for name, layer in stack.named_modules():
                # An empty stage passes on the stream after the injection, which no convolution may see.
                if isinstance(layer, Convolution | Residual) or layer in stack.blocks:
                    hooks.enter_context(layer.register_forward_hook(watch(stack_name, name)))
        run()
    return Ranges(dict(peaks), dict(sums))


@torch.no_grad()
def _divide(stack: ConvStack, alpha: float, inputs_divided_by: float) -> None:
    for name, parameter in stack.named_parameters():
        if name.startswith("outputs"):
            if name.endswith("weight"):
                parameter.data *= alpha
        elif name.endswith("bias"):
            parameter.data /= alpha
        elif name.startswith("inputs"):
            parameter.data *= inputs_divided_by / alpha


def rescale(model: MogeModel, run: Callable[[], object]) -> tuple[Ranges, Ranges]:
    """In place. Returns the ranges before and after, and raises `InputError` if a sum could still overflow."""
    before = measure(model, run)
    if not all(map(math.isfinite, before.peaks.values())):
        raise InputError("the model's activations are not finite")
    alphas = {name: 2.0 ** math.ceil(math.log2(max(peak / PEAK, 1))) for name, peak in before.peaks.items()}
    for name, stack in _stacks(model).items():
        _divide(stack, alphas[name], 1 if stack is model.neck else alphas["neck"])
    if model.pyramid is not None:  # it adds into the neck's stream
        for injection in model.pyramid.injections:
            injection.get_parameter("gate").data /= alphas["neck"]
    after = measure(model, run)
    layer, worst = max(after.worst_sums.items(), key=lambda item: item[1])
    if worst >= _MAX_SUM:
        raise InputError(f"even rescaled, the sums of {layer} could reach {worst:.0f}, which float16 cannot hold")
    return before, after
