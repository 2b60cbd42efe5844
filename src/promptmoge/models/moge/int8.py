"""The refiner's int8 arithmetic: one scale for each output channel's weights and one for a layer's whole input."""

import torch
from torch import Tensor, nn

_MAX_LEVEL = 127  # symmetric, so -128 is unused
# The report's calibration of a range: a moving average of a high quantile, taken on a sample of the input.
_QUANTILE, _SAMPLES, _AVERAGING_RATE = 0.9995, 2**18, 0.02


def step_size(clip: Tensor) -> Tensor:
    return (clip / _MAX_LEVEL).clamp(min=1e-12)


def weight_steps(weight: Tensor) -> Tensor:
    """[out, 1] for a weight flattened to [out, in]."""
    return step_size(weight.detach().abs().amax(1, keepdim=True))


def to_levels(x: Tensor, step: Tensor) -> Tensor:
    """Whole numbers from -127 to 127, still as floats."""
    return (x.detach().float() / step).clamp_(-_MAX_LEVEL, _MAX_LEVEL).round_()


def simulate(x: Tensor, step: Tensor) -> Tensor:
    """Fake quantisation: `x` as int8 would hold it, with a straight-through gradient."""
    return to_levels(x, step) * step + (x - x.detach())


class InputRange(nn.Module):
    """The magnitude at which a layer's input saturates. It changes only while `observing` is set.

    Otherwise a later run that merely used a frozen refiner would move its ranges, and silently spoil it.
    """

    clip: Tensor
    observed: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("clip", torch.ones(()))
        self.register_buffer("observed", torch.zeros((), dtype=torch.int64))
        self.observing = False

    def forward(self, x: Tensor) -> Tensor:
        if self.observing:
            stride = (x.numel() // _SAMPLES) | 1  # odd, to visit every channel
            sample = x.detach().flatten()[::stride].abs().float()
            self.clip.lerp_(sample.quantile(_QUANTILE), _AVERAGING_RATE if self.observed else 1.0)
            self.observed += 1
        return simulate(x, step_size(self.clip))
