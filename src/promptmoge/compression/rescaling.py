"""Shrinks the activations of the neck and the heads, so that they suit 16-bit arithmetic, with no change in the result.

ReLU commutes with a positive factor. So dividing a ladder's input weights and all its biases by α, and
multiplying whatever reads it by α, leaves the outputs as they were. A power of two leaves them so to the bit.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from promptmoge.models.moge.ladder import Ladder, Residual
from promptmoge.models.moge.model import MogeModel
from promptmoge.types.exceptions import InputError

PEAK = 8.0
_LARGEST_SUM = 32768.0
Convolution = nn.Conv2d | nn.ConvTranspose2d


class Ranges(NamedTuple):
    peaks: dict[str, float]  # the largest activation inside each ladder
    worst_sums: dict[str, float]  # of each layer, if every input were at its peak with the worst sign


def _ladders(model: MogeModel) -> dict[str, Ladder]:
    return {name: part for name, part in model.named_modules() if isinstance(part, Ladder)}


@torch.no_grad()
def measure(model: MogeModel, run: Callable[[], object]) -> Ranges:
    """`run` takes the model through some typical frames."""
    peaks, sums = defaultdict[str, float](float), defaultdict[str, float](float)

    def watch(ladder: str, name: str) -> Callable[..., None]:
        def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            entering, leaving = (float(torch.stack(x.aminmax()).abs().max()) for x in (inputs[0], output))
            inside = [entering] * (not name.startswith("inputs")) + [leaving] * (not name.startswith("outputs"))
            peaks[ladder] = max(peaks[ladder], *inside)
            if isinstance(layer, Convolution):
                weight = layer.weight.abs()
                gain = weight.sum(0).amax((1, 2)) if isinstance(layer, nn.ConvTranspose2d) else weight.sum((1, 2, 3))
                worst = float((gain * entering + layer.get_parameter("bias").abs()).max())
                sums[f"{ladder}.{name}"] = max(sums[f"{ladder}.{name}"], worst)

        return note

    with ExitStack() as hooks:
        for ladder_name, ladder in _ladders(model).items():
            for name, layer in ladder.named_modules():
                # An empty stage passes on the stream after the injection, which no convolution may see.
                if isinstance(layer, Convolution | Residual) or layer in ladder.blocks:
                    hooks.enter_context(layer.register_forward_hook(watch(ladder_name, name)))
        run()
    return Ranges(dict(peaks), dict(sums))


@torch.no_grad()
def _divide(ladder: Ladder, alpha: float, inputs_divided_by: float) -> None:
    for name, parameter in ladder.named_parameters():
        if name.startswith("outputs"):
            parameter.data *= alpha if name.endswith("weight") else 1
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
    for name, ladder in _ladders(model).items():
        _divide(ladder, alphas[name], 1 if ladder is model.neck else alphas["neck"])
    for name, parameter in model.pyramid.named_parameters() if model.pyramid else ():
        if name.endswith(".gate"):  # the pyramid adds into the neck's stream
            parameter.data /= alphas["neck"]
    after = measure(model, run)
    layer, worst = max(after.worst_sums.items(), key=lambda item: item[1])
    if worst >= _LARGEST_SUM:
        raise InputError(f"even rescaled, the sums of {layer} could reach {worst:.0f}, which float16 cannot hold")
    return before, after
