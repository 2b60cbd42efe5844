"""The coarse-to-fine convolution stack that the neck and every head are made of. It has no normalisation."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from promptmoge.models.moge.config import ConvStackConfig


def convolution(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, padding_mode="replicate" if kernel > 1 else "zeros")


class Residual(nn.Module):
    """A pre-activation residual block."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.first = convolution(width, hidden)
        self.second = convolution(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x.relu()).relu_()).add_(x)


def _resampler(kind: str, inputs: int, outputs: int) -> nn.Sequential:
    if kind == "bilinear":
        return nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), convolution(inputs, outputs))
    return nn.Sequential(nn.ConvTranspose2d(inputs, outputs, 2, 2), convolution(outputs, outputs))


class ConvStack(nn.Module):
    def __init__(self, config: ConvStackConfig) -> None:
        super().__init__()
        widths = config.widths
        self.inputs = nn.ModuleList(convolution(*pair, 1) for pair in zip(config.inputs, widths, strict=True))
        self.blocks = nn.ModuleList(
            nn.Sequential(*(Residual(width, config.expansion * width) for _ in range(count)))
            for width, count in zip(widths, config.blocks, strict=True)
        )
        self.outputs = nn.ModuleList(
            convolution(width, channels, config.output_kernel) if channels else nn.Identity()
            for width, channels in zip(widths, config.outputs, strict=True)
        )
        self.resamplers = nn.ModuleList(
            _resampler(kind, *pair) for kind, pair in zip(config.resamplers, pairwise(widths), strict=True)
        )

    def forward(self, inputs: Sequence[Tensor], injections: Sequence[Tensor] = ()) -> list[Tensor]:
        """Each level's [B, ·, R·2^level, C·2^level] output, coarse to fine. Computes in its weights' type."""
        dtype = next(self.parameters()).dtype
        outputs = []
        x = self.inputs[0](inputs[0].to(dtype))
        for level in range(len(self.inputs)):
            if level:
                x = self.resamplers[level - 1](x)
                x = x.add_(self.inputs[level](inputs[level].to(dtype)))
            if injections:
                x = x.add_(injections[level])
            x = self.blocks[level](x)
            outputs.append(self.outputs[level](x))
        return outputs
