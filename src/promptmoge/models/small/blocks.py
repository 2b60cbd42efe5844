"""The pieces that S's convolutional parts are made of."""

import torch
from torch import Tensor, nn


class Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2)
        nn.init.normal_(self.weight, std=gain / kernel / inputs**0.5)
        nn.init.zeros_(self.get_parameter("bias"))


class Block(nn.Module):
    def __init__(self, width: int, hidden: int | None = None) -> None:
        super().__init__()
        self.first, self.second = Conv(width, hidden or width, gain=1.4), Conv(hidden or width, width, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


def stack(*maps: Tensor) -> Tensor:
    """Concatenates in the type and layout that the convolutions run in."""
    device = maps[0].device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else maps[0].dtype
    return torch.cat([x.detach().to(dtype) for x in maps], 1).contiguous(memory_format=torch.channels_last)


def planes(x: Tensor) -> Tensor:
    """A convolution's result in the type and layout that depth is worked on in. Turning it first moves fewer bytes."""
    return x.contiguous().float()
