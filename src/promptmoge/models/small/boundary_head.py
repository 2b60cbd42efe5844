"""S's boundary head. It proposes two layers, compares them with the sensor as the report's refiner does, and corrects.

The network never gives depth itself, only coefficients of a residual basis that vanishes where the sensor is flat.
So a print on a wall cannot become relief.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.small.blocks import Block, Conv, Inject, Readout, as_features
from promptmoge.models.small.features import BASIS_MAPS, DEPTH_NOISE, SIDE_FEATURES, Colour, side_features
from promptmoge.models.small.layers import Layers, compose
from promptmoge.models.small.resampling import double, halve, resize
from promptmoge.models.small.stencils import dot

_BASIS_MAPS = BASIS_MAPS + 1  # the change that the fill would make to a reading is one more
# Coefficients of the middle and of the gap, colour gains, a logit for each of 2×2 pixels, and the regression's share.
_CONTROLS = [_BASIS_MAPS, _BASIS_MAPS, 3, 4, 1]
_REVIEW_FEATURES = 8
_COLOUR_GAIN, _LOGIT_GAIN = 2.0, 4.0  # outputs near one then make a sharp edge
_RESIDUAL_GAIN = 4.0


class Evidence(NamedTuple):
    """What the layers are built from, on the fine grid."""

    filled: Tensor  # [B, 1, 2h, 2w] the completed sensor's log depth
    span: Tensor  # [B, 1, 2h, 2w] its range nearby
    basis: Tensor  # [B, _BASIS_MAPS, 2h, 2w] changes of log depth
    colour: Colour
    side_gains: Tensor  # [B, 3, 2h, 2w] from regressing colour on the filled depth


def _layers(controls: Tensor, evidence: Evidence, more_gains: Tensor | None = None) -> Layers:
    """Controls of zero give the filled sensor back."""
    middle, gap, gains, logits, regression_share = controls.split(_CONTROLS, 1)
    gains = torch.addcmul(gains / evidence.colour.contrast, regression_share, evidence.side_gains)
    if more_gains is not None:
        gains = gains + more_gains
    logit_of_mean = _COLOUR_GAIN * dot(gains, evidence.colour.mean)  # the gains apply to a pixel less the local mean
    logits = _LOGIT_GAIN * F.pixel_shuffle(logits, 2)  # [B, 1, 4h, 4w]
    return Layers(
        middle=evidence.filled + dot(middle, evidence.basis) / 2,
        gap=evidence.span + dot(gap, evidence.basis),
        colour_gains=gains * (_COLOUR_GAIN / 255),
        bias=logits - double(logit_of_mean, logits),
    )


def _sensor_residual(log_depth: Tensor, measured: Tensor, valid: Tensor) -> Tensor:
    """[B, 1, h, w] the readings less what a sensor that averages each cell would read of `log_depth`; 0 in gaps."""
    pooled = log_depth.exp()
    while pooled.shape[3] > valid.shape[3]:
        pooled = halve(pooled)
    return measured - valid * pooled.log()


class BoundaryHead(nn.Module):
    def __init__(self, width: int, review_width: int) -> None:
        super().__init__()
        self.propose = Readout(width, sum(_CONTROLS))
        self.review_in = Conv(_REVIEW_FEATURES, width, gain=0.5)
        self.review = Block(width, review_width)
        self.sides_in = Inject(SIDE_FEATURES, width)
        self.correct = Readout(width, sum(_CONTROLS) + 3)

    def forward(
        self,
        x: Tensor,  # [B, C, 2h, 2w]
        guide: Tensor,  # [B, 3, 4h, 4w]
        evidence: Evidence,
        measured: Tensor,  # [B, 1, ·, ·] log depth on the sensor's own grid; 0 in gaps
        valid: Tensor,  # [B, 1, ·, ·]
    ) -> tuple[Layers, Tensor]:
        """The layers, and the features that gave them."""
        proposal = self.propose(x)
        with torch.no_grad():
            draft = compose(_layers(proposal, evidence), guide)  # [B, 1, 4h, 4w]
            residual = _sensor_residual(draft, measured, valid)
            smooth_residual = resize(residual, x.shape[2:])
            residuals = torch.cat([F.interpolate(residual, x.shape[2:]), smooth_residual], 1)
            span = evidence.span + DEPTH_NOISE
            changes = torch.cat([_RESIDUAL_GAIN * residuals, F.pixel_unshuffle(draft, 2) - evidence.filled], 1)
            relative_changes = changes.div_(span / 4).clamp_(-4, 4)
            soft_signs = residuals / (residuals.abs() + DEPTH_NOISE)
            sides = side_features(halve(draft), span, evidence.colour)

        x = self.review_in(as_features(relative_changes, soft_signs)).add_(x)
        x = self.review(self.sides_in.add_to(x, *sides.features))
        correction, to_middle, to_gap, regression_share = self.correct(x).split([sum(_CONTROLS), 1, 1, 1], 1)
        layers = _layers(correction + proposal, evidence, regression_share * sides.gains)
        middle = torch.addcmul(layers.middle, to_middle, smooth_residual)
        gap = torch.addcmul(layers.gap, to_gap, smooth_residual)
        return layers._replace(middle=middle, gap=gap), x
