"""S's convolutions, and the two layouts that they join.

Hidden features are channels-last, in the type that autocast chooses, as fast convolutions need. Depth and all that is
derived from it is planar float32. Converting between the two costs as much as a convolution, so a 1×1 convolution that
joins them runs as a matrix product, which reads and writes either layout for free.
"""

import cv2
import torch
from torch import Tensor, nn


def _feature_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def _runs_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def as_features(*maps: Tensor) -> Tensor:
    """Planar maps, detached and concatenated in the type and layout of hidden features."""
    dtype = _feature_dtype(maps[0])
    planar = torch.cat([x.detach().to(dtype) for x in maps], 1)  # [B, C, H, W]
    if not _runs_on_cpu(planar):
        return planar.contiguous(memory_format=torch.channels_last)
    features = torch.empty_like(planar, memory_format=torch.channels_last)
    bits = torch.int16 if planar.element_size() == 2 else planar.dtype  # NumPy has no bfloat16
    sources = planar.flatten(2).contiguous().view(bits).numpy()  # [B, C, HW]
    targets = features.permute(0, 2, 3, 1).flatten(1, 2).view(bits).numpy()  # [B, HW, C]
    for source, target in zip(sources, targets, strict=True):
        cv2.transpose(source, target)  # tiled, and three times as fast as PyTorch's copy
    return features


class Conv(nn.Conv2d):
    """A convolution that keeps the size, with weights of variance `gain`² / fan-in."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2)
        nn.init.normal_(self.weight, std=gain / kernel / inputs**0.5)
        nn.init.zeros_(self.get_parameter("bias"))


class Inject(Conv):
    """Adds a 1×1 convolution of planar maps to hidden features. No gradient flows back to the maps."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, 1, gain=0.5)

    def add_to(self, features: Tensor, *maps: Tensor) -> Tensor:
        """Without gradients, this overwrites `features`."""
        if torch.is_grad_enabled() or not _runs_on_cpu(features):
            return self(as_features(*maps)).add_(features)
        features = features.contiguous(memory_format=torch.channels_last)
        ones = torch.ones_like(maps[0][:, :1])  # carries the bias, which saves a pass over the features
        planar = torch.cat([x.to(features.dtype) for x in (*maps, ones)], 1)  # [B, inputs + 1, H, W]
        weight = torch.column_stack([self.weight.flatten(1), self.get_parameter("bias")]).to(features.dtype)
        for pixels, inputs in zip(features.flatten(2).mT, planar.flatten(2).mT, strict=True):
            pixels.addmm_(inputs, weight.T)
        return features


class Readout(Conv):
    """A 1×1 convolution from hidden features to planar float32 maps. It starts at zero."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs, 1, gain=0)

    def forward(self, features: Tensor) -> Tensor:
        if not _runs_on_cpu(features):
            return super().forward(features).contiguous().float()
        weight = self.weight.flatten(1).expand(len(features), -1, -1)  # [B, outputs, width]
        maps = torch.baddbmm(self.get_parameter("bias")[:, None], weight, features.flatten(2))
        return maps.unflatten(2, features.shape[2:]).float()


class Block(nn.Module):
    """A residual block of two 3×3 convolutions, with no normalisation."""

    def __init__(self, width: int, hidden: int | None = None) -> None:
        super().__init__()
        self.first = Conv(width, hidden or width, gain=1.4)
        self.second = Conv(hidden or width, width, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)
