"""The learned sensor simulator's network: from a depth map and its photo, the distribution of a sensor's answer."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.geometry.edges import dilate
from promptmoge.models.small import cues
from promptmoge.models.small.blocks import Block, Conv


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
        logit, core = self.outlier.gather(1, confidence), self.log_scales.gather(1, confidence)
        scales = torch.cat([core, self.log_scales[:, 3:]], 1).exp() + 3e-4  # readings are whole millimetres
        return F.logsigmoid(torch.cat([-logit, logit], 1)), self.shifts, scales


class SensorModel(nn.Module):
    def __init__(self, config: SensorConfig) -> None:
        super().__init__()
        self.config = config
        widths = [config.width << level for level in range(4)]
        self.entry = Conv(10, widths[0])
        self.encoders, self.decoders = (nn.ModuleList(map(Block, some)) for some in (widths, widths[:-1]))
        self.downs = nn.ModuleList(Conv(finer, coarser, stride=2) for finer, coarser in pairwise(widths))
        self.ups = nn.ModuleList(Conv(coarser, finer, 1) for finer, coarser in pairwise(widths))
        self.out = Conv(widths[0], 18, 1, gain=0)

    def forward(self, start: Tensor, known: Tensor, photo: Tensor) -> Answer:
        """All on the sensor's grid: metres with no gaps, where those were measured, and the photo in 0–1."""
        log_depth = start.log()
        behind, ahead = dilate(log_depth, 2) - log_depth, log_depth + dilate(-log_depth, 2)
        steps = torch.cat([behind, ahead, cues.slopes(log_depth)], 1)
        span = (behind + ahead + 0.005).log() / 2 + 1
        x, skips = self.entry(torch.cat([log_depth, known, torch.tanh(5 * steps), span, 4 * photo - 2], 1)), []
        for encoder, down in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(x))
            x = down(skips[-1])
        x = self.encoders[-1](x)
        for skip, up, decoder in reversed(list(zip(skips, self.ups, self.decoders, strict=True))):
            x = decoder(cues.double(up(x), skip) + skip)
        confidence, shifts, sides, log_scales, outlier = self.out(x).float().split([3, 2, 6, 4, 3], 1)
        # Most of the error at an edge is a share of the way to its other side.
        ways = torch.cat([behind, ahead, cues.blur(log_depth) - log_depth], 1)
        towards = (sides.unflatten(1, (2, 3)) * ways[:, None]).sum(2)
        core, stray = (0.01 * shifts + 0.3 * towards).split(1, 1)
        starts = log_scales.new_tensor([0.018, 0.018, 0.018, 0.22]).log()[:, None, None]
        return Answer(confidence, torch.cat([core, stray + 0.05], 1), log_scales + starts, outlier + math.log(0.05))
