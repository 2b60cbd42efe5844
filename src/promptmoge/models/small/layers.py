"""S's last step, the only one at the photo's size: each pixel picks between two surfaces."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from promptmoge.models.small.resampling import double, resize


class Layers(NamedTuple):
    """Two smooth surfaces, and a rule that says from a pixel's position and colour which one it lies on.

    All vary slowly, so they can be enlarged to any size; the outline between them stays sharp.
    """

    middle: Tensor  # [B, 1, 2h, 2w] log depth half-way between the surfaces
    gap: Tensor  # [B, 1, 2h, 2w] log depth from one to the other
    colour_rule: Tensor  # [B, 4, 2h, 2w] logit per byte of red, green and blue, and a constant
    outline: Tensor  # [B, 1, 4h, 4w] logit


class Pass(NamedTuple):
    """The network's result, and what its error heads read."""

    layers: Layers
    guide: Tensor
    start: Tensor  # [B, 1, 2h, 2w] the filled sensor's log depth
    span: Tensor  # [B, 1, 2h, 2w] its range nearby
    grid_features: Tensor
    fine_features: Tensor


def compose(layers: Layers, photo: Tensor) -> Tensor:
    """Log depth [B, 1, H, W] for a [B, 3, H, W] photo in 0–255."""

    enlarge = partial(resize, size=photo.shape[2:])
    *gains, constant = layers.colour_rule.split(1, 1)
    logit = enlarge(layers.outline + double(constant, layers.outline))
    for gain, channel in zip(gains, photo.split(1, 1), strict=True):
        logit.addcmul_(enlarge(gain), channel.float())
    return enlarge(layers.middle - layers.gap / 2).addcmul_(enlarge(layers.gap), torch.sigmoid_(logit))
