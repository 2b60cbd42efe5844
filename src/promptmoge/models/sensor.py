"""The learned sensor simulator's network: from a depth map and its photo, the distribution of a sensor's answer."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.geometry.edges import dilate
from promptmoge.models.small import stencils
from promptmoge.models.small.blocks import Block, Conv
from promptmoge.models.small.resampling import double

_LEVELS = 4
_EDGE_REACH = 2  # cells within which the other side of a depth edge is looked for
_MIN_SCALE = 3e-4  # of a Laplace part: readings are whole millimetres
# What the untrained network answers.
_CORE_SCALE, _OUTLIER_SCALE, _OUTLIER_SHIFT, _OUTLIER_ODDS = 0.018, 0.22, 0.05, 0.05
# Bring the outputs, of about unit size, to the size of the errors that they describe.
_SHIFT_GAIN, _BLEND_GAIN = 0.01, 0.3


@dataclass(frozen=True)
class SensorConfig:
    form: Literal["dense", "beams"] = "dense"  # what it starts from: the truth, or the truth at a lattice of beams
    width: int = 32
    noise_blur: float = 6.0  # cells; training measures this and the next
    confidence_blur: float = 4.0


class Answer(NamedTuple):
    """A mixture of two Laplace distributions of ln(sensor / start), for each confidence level."""

    confidence: Tensor  # [B, 3, h, w] logits
    shifts: Tensor  # [B, 2, h, w] the core, then the outliers
    log_scales: Tensor  # [B, 4, h, w] the core at each confidence level, then the outliers
    outlier: Tensor  # [B, 3, h, w] logit, at each confidence level

    def given(self, confidence: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each part's log weight, shift and scale, [B, 2, h, w], for [B, 1, h, w] whole-number levels."""
        logit = self.outlier.gather(1, confidence)
        core = self.log_scales.gather(1, confidence)
        scales = torch.cat([core, self.log_scales[:, 3:]], 1).exp() + _MIN_SCALE
        return F.logsigmoid(torch.cat([-logit, logit], 1)), self.shifts, scales


class SensorModel(nn.Module):
    def __init__(self, config: SensorConfig) -> None:
        super().__init__()
        self.config = config
        widths = [config.width << level for level in range(_LEVELS)]
        self.entry = Conv(10, widths[0])
        self.encoders = nn.ModuleList(Block(width) for width in widths)
        self.decoders = nn.ModuleList(Block(width) for width in widths[:-1])
        self.downs = nn.ModuleList(Conv(finer, coarser, stride=2) for finer, coarser in pairwise(widths))
        self.ups = nn.ModuleList(Conv(coarser, finer, 1) for finer, coarser in pairwise(widths))
        self.out = Conv(widths[0], 18, 1, gain=0)

    def _unet(self, features: Tensor) -> Tensor:
        x = self.entry(features)
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(x))
            x = down(skips[-1])
        x = self.encoders[-1](x)
        for skip, up, decoder in reversed(list(zip(skips, self.ups, self.decoders, strict=True))):
            x = decoder(double(up(x), skip) + skip)
        return self.out(x).float()

    def forward(self, start: Tensor, known: Tensor, photo: Tensor) -> Answer:
        """On the sensor's grid: metres with no gaps, where those were measured, and the photo in 0–1."""
        log_depth = start.log()
        to_farthest = dilate(log_depth, _EDGE_REACH) - log_depth
        to_nearest = log_depth + dilate(-log_depth, _EDGE_REACH)
        # Each feature is brought to about unit size.
        differences = torch.tanh(5 * torch.cat([to_farthest, to_nearest, stencils.gradient(log_depth)], 1))
        log_span = (to_farthest + to_nearest + 0.005).log() / 2 + 1
        features = torch.cat([log_depth, known, differences, log_span, 4 * photo - 2], 1)  # [B, 10, h, w]
        confidence, shifts, blends, log_scales, outlier = self._unet(features).split([3, 2, 6, 4, 3], 1)

        # Most of the error at an edge is a flying pixel: a share of the way to the other side.
        basis = torch.cat([to_farthest, to_nearest, stencils.blur(log_depth) - log_depth], 1)  # [B, 3, h, w]
        blended = (blends.unflatten(1, (2, 3)) * basis[:, None]).sum(2)  # [B, 2, h, w]
        core_shift, outlier_shift = (_SHIFT_GAIN * shifts + _BLEND_GAIN * blended).split(1, 1)
        initial_scales = log_scales.new_tensor([_CORE_SCALE] * 3 + [_OUTLIER_SCALE])[:, None, None]
        return Answer(
            confidence,
            shifts=torch.cat([core_shift, outlier_shift + _OUTLIER_SHIFT], 1),
            log_scales=log_scales + initial_scales.log(),
            outlier=outlier + math.log(_OUTLIER_ODDS),
        )
