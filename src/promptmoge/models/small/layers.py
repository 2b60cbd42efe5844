"""S's last step, the only one at the photo's size: each pixel picks between two surfaces."""

from typing import NamedTuple

import torch
from torch import Tensor

from promptmoge.models.small.resampling import resize


class Layers(NamedTuple):
    """Two smooth surfaces, and a logistic classifier that says from a pixel's position and colour which it lies on.

    All vary slowly, so they can be enlarged to any size while the edge between them stays sharp.
    """

    middle: Tensor  # [B, 1, 2h, 2w] log depth half-way between the surfaces
    gap: Tensor  # [B, 1, 2h, 2w] log depth from the near one to the far one
    colour_gains: Tensor  # [B, 3, 2h, 2w] the far surface's logit per byte of red, green and blue
    bias: Tensor  # [B, 1, 4h, 4w] its logit for black


class Pass(NamedTuple):
    """The network's result, and what its error heads read.

    Log depth is relative to `scale` throughout. In float16, absolute log depth would make 3 mm terraces at 3 m.
    """

    layers: Layers
    scale: Tensor  # [B, 1, 1, 1] the mean reading, in metres
    guide: Tensor  # [B, 3, 4h, 4w] the photo in 0–255
    low_confidence: Tensor  # [B, 1, h, w] 1, 0.5 and 0 for a reading of confidence 0, 1 and 2; 0 in a gap
    grid_filled: Tensor  # [B, 1, h, w] the completed sensor's log depth
    filled: Tensor  # [B, 1, 2h, 2w] the same, enlarged
    span: Tensor  # [B, 1, 2h, 2w] its range nearby
    grid_features: Tensor  # [B, C, h, w]
    fine_features: Tensor  # [B, C, 2h, 2w]

    def depth(self, photo: Tensor) -> Tensor:
        """[B, 1, H, W] metres. It works in place, so training takes `log_depth`."""
        return compose(self.layers, photo).exp_().mul_(self.scale)

    def log_depth(self, photo: Tensor) -> Tensor:
        """[B, 1, H, W] log metres."""
        return compose(self.layers, photo) + self.scale.log()


def compose(layers: Layers, photo: Tensor) -> Tensor:
    """[B, 1, H, W] relative log depth for a [B, 3, H, W] photo in 0–255."""
    size = photo.shape[2:]
    logit = resize(layers.bias, size)
    if torch.compiler.is_compiling():
        logit = logit + (resize(layers.colour_gains, size) * photo).sum(1, keepdim=True)
    else:  # a channel at a time takes a third of the memory, which a large photo needs
        for gain, channel in zip(layers.colour_gains.split(1, 1), photo.split(1, 1), strict=True):
            logit.addcmul_(resize(gain, size), channel.float())
    near = resize(layers.middle - layers.gap / 2, size)
    return near.addcmul_(resize(layers.gap, size), logit.sigmoid_())
