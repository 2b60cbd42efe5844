"""Stage 2 of the metric attachment: the trimmed scale and shift. Training differentiates this same fit."""

from typing import NamedTuple

import torch
from torch import Tensor

from promptmoge.models.attachment.selection import kth_smallest

MIN_FIT_PIXELS = 32
_TRIMS = 4  # as published: five solves, with a trim between each two
_MIN_VARIANCE = 1e-12  # below this the input is one depth, and only a shift can be fitted
_MIN_METRES = 1e-3  # guards the division in a relative residual


class Fit(NamedTuple):
    """metres = scale × relative depth + shift. Each field is [B]."""

    scale: Tensor
    shift: Tensor
    pixels: Tensor  # usable ones; below MIN_FIT_PIXELS there was no fit, and (scale, shift) is (1, 0)

    def apply(self, relative: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (relative.ndim - 1)
        return torch.addcmul(self.shift.view(shape), self.scale.view(shape), relative)


def _least_squares(relative: Tensor, metres: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """[B, 1] scale and shift, over the kept entries of [B, N] rows."""
    weight = kept.to(relative.dtype)
    count = weight.sum(1, keepdim=True).clamp(min=1)
    relative_mean = (relative * weight).sum(1, keepdim=True) / count
    metres_mean = (metres * weight).sum(1, keepdim=True) / count
    # Centring first keeps float32 accurate on a flat wall, where the raw sums cancel.
    centred = (relative - relative_mean) * weight
    variance = centred.square().sum(1, keepdim=True)
    varies = count * variance > _MIN_VARIANCE
    covariance = (centred * (metres - metres_mean)).sum(1, keepdim=True)
    scale = torch.where(varies, covariance / torch.where(varies, variance, 1.0), 1.0)
    return scale, metres_mean - scale * relative_mean


def trimmed_fit(relative: Tensor, metres: Tensor, usable: Tensor) -> Fit:
    """Least trimmed squares over the usable pixels of [B, ...] maps: each solve drops the worst fifth of them.

    Gradients pass through the last solve. A loss on the result is then blind to the scale and shift
    of `relative`; with the fit held constant, the network would chase them for ever.
    """
    usable = (usable & relative.isfinite() & metres.isfinite()).flatten(1)  # [B, N]
    relative = torch.where(usable, relative.flatten(1), 0.0)
    metres = torch.where(usable, metres.flatten(1), 0.0)
    pixels = usable.sum(1, keepdim=True)  # [B, 1]
    inlier_count = (4 * pixels // 5).clamp(min=MIN_FIT_PIXELS)
    kept = usable
    with torch.no_grad():
        for _ in range(_TRIMS):
            scale, shift = _least_squares(relative, metres, kept)
            residual = (scale * relative + shift - metres).abs() / metres.clamp(min=_MIN_METRES)
            kept = usable & (residual <= kth_smallest(residual, usable, inlier_count))
    scale, shift = _least_squares(relative, metres, kept)
    enough = pixels >= MIN_FIT_PIXELS
    return Fit(torch.where(enough, scale, 1.0)[:, 0], torch.where(enough, shift, 0.0)[:, 0], pixels[:, 0])
