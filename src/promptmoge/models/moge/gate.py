"""The zero-initialised gate through which the prompt enters a pretrained network."""

import torch
from torch import Tensor, nn


class GatedProjection(nn.Module):
    """A 1×1 projection times a gate on each channel, closed at first.

    Zeroing the projection would start the same, but Adam then moves all its weights at once, and
    that random walk upsets a frozen backbone. A gate has few numbers and opens smoothly.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(inputs, outputs, 1)
        self.gate = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.projection(x) * self.gate[:, None, None]
