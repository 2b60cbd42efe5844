"""S: a U-Net tied to the sensor's grid. It steers a hole fill, then moves the sensor's outlines onto the photo's.

Depth never passes through the convolutions, only cues about it and weights for it, so they can run
in 16 bits at no cost in precision. Untrained, S interpolates the sensor.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.small import cues, fill, registration
from promptmoge.models.small.blocks import Block, Conv, planes, stack
from promptmoge.models.small.boundary_head import Evidence, Outliner
from promptmoge.models.small.layers import Layers, Pass, compose
from promptmoge.models.small.resampling import double, halve
from promptmoge.models.small.uncertainty import ErrorHeads

GUIDE_SCALE = 4  # the network sees the photo at this multiple of the sensor's grid
_PHONE_CELLS = 256 * 192
_GRID_CUES = cues.DEPTH_CUES + 2


@dataclass(frozen=True)
class SmallConfig:
    widths: tuple[int, ...] = (32, 48, 64, 96, 128, 128)
    """Channels at twice the sensor's grid, at the grid, and at each halving of it."""
    review_width: int = 24
    """Hidden channels of the last block, where a channel costs most."""
    error_heads: bool = False
    sharpness: float = 1.5
    """Steepens outlines after training, where the loss hedges: fewer pixels hang between surfaces."""


def can_split(photo: tuple[int, ...], sensor: tuple[int, ...]) -> bool:
    """Whether S may work on twice the sensor's grid: the photo is far finer, and it costs no more than a phone's."""
    return photo[1] >= 11 * sensor[1] and 4 * sensor[0] * sensor[1] <= _PHONE_CELLS


class Up(nn.Module):
    """One decoder level: the coarser level's features, the encoder's, and cues about the depth so far."""

    def __init__(self, coarser: int, width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(coarser, width, 2, 2, bias=False)
        self.depth_in, self.block = Conv(_GRID_CUES, width, 1, gain=0.5), Block(width)

    def forward(self, coarser: Tensor, skip: Tensor, depth_cues: Tensor) -> Tensor:
        enlarged = self.enlarge(coarser)[..., : skip.shape[-2], : skip.shape[-1]]
        return self.block(self.depth_in(depth_cues).add_(skip).add_(enlarged))


class SmallNetwork(nn.Module):
    def __init__(self, config: SmallConfig) -> None:
        super().__init__()
        self.config = config
        fine, *widths = config.widths
        self.stem = Conv(24 + 8, fine, gain=1.4)
        self.split_marker = nn.Parameter(torch.zeros(fine))  # tells the network that cells were split
        self.sensor_in, self.filled_in = Conv(_GRID_CUES, widths[0]), Conv(_GRID_CUES, widths[0], gain=0.5)
        self.downs = nn.ModuleList(Conv(finer, width, stride=2) for finer, width in pairwise(config.widths))
        self.encoders = nn.ModuleList(Block(width) for width in widths)
        self.bottom = Block(widths[-1])
        self.ups = nn.ModuleList(Up(coarser, width) for width, coarser in pairwise(widths))
        self.fill_heads = nn.ModuleList(Conv(width, fill.CONTROLS, 1, gain=0) for width in widths)
        self.fine_up = Up(widths[0], fine)
        self.outliner = Outliner(fine, config.review_width)
        self._context_level = min(3, len(widths) - 1)
        self.context = Block(widths[self._context_level])
        self.doubt = Conv(widths[0], 1, 1, gain=0)
        self.sides_in = Conv(cues.SIDE_CUES, fine, 1, gain=0.5)
        self.errors = ErrorHeads(fine, widths[0]) if config.error_heads else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, photo: Tensor, depth: Tensor, confidence: Tensor, split: bool = False) -> Tensor:
        """Log metres [B, 1, H, W] from a [B, 3, H, W] uint8 photo and [B, 1, h, w] metres (0 = none) and 0/1/2."""
        return compose(self.run(photo, depth, confidence, split).layers, photo)

    def run(self, photo: Tensor, depth: Tensor, confidence: Tensor, split: bool) -> Pass:
        """With `split`, each sensor cell counts as four, so outlines are found at twice the resolution."""
        size = [GUIDE_SCALE * (1 + split) * side for side in depth.shape[-2:]]
        # Only the CPU resizes bytes, and it does so much faster than floats.
        guide = F.interpolate(photo if photo.is_cpu else photo.float(), size, mode="bilinear", antialias=True)
        return self.run_on_guide(guide.contiguous().float(), depth, confidence)

    def run_on_guide(self, guide: Tensor, depth: Tensor, confidence: Tensor) -> Pass:
        """`guide` is the photo in 0–255, at `GUIDE_SCALE` times the sensor's grid, or twice that to split cells."""
        picture, split = guide / 255, guide.shape[3] > GUIDE_SCALE * depth.shape[3]
        if not self.training:  # a crop holds too little evidence
            depth, confidence = registration.register(depth, confidence, halve(halve(picture) if split else picture))
        valid = (depth > 0).float()
        typical = (depth.mean((2, 3), keepdim=True) / valid.mean((2, 3), keepdim=True)).log()
        measured = valid * (depth.clamp(min=1e-4).log() - typical)
        readings, quality = torch.cat([measured, valid], 1), torch.cat([valid, valid * confidence / 2], 1)
        if split:
            quality = F.interpolate(quality, scale_factor=2.0)
            (total, weight), valid = double(readings, quality).split(1, 1), quality[:, :1]
            measured = valid * total / weight.clamp(min=0.5)
        levels = fill.pool_readings(valid * torch.exp(-measured), valid, len(self.encoders) + 1)

        colour = cues.colour(picture)
        first_look = cues.relief(-fill.smooth_fill(levels).log()).cues
        fine = self.stem(stack(colour.cues, double(first_look[:, :8], colour.cues)))
        fine = (fine.add_(self.split_marker[:, None, None]) if split else fine).relu_()
        x, spread = self._decode(self._encode(fine, stack(first_look, quality)), fill.PlaneField(levels))

        filled = torch.lerp(spread, measured, valid * (1 - torch.tanh(planes(self.doubt(x)))))
        relief = cues.relief(filled)
        grid_cues = stack(relief.cues, quality)
        start, moves = double(filled, fine), double(torch.cat([relief.moves, spread - filled], 1), fine)
        sides = cues.sides(start.detach(), moves[:, :1].detach() + cues.FLAT, colour)
        x, fine = self.filled_in(grid_cues).add_(x).relu_(), self.sides_in(stack(sides.cues)).add_(fine)
        fine = self.fine_up(x, fine, double(grid_cues, fine))
        layers, fine = self.outliner(fine, guide, Evidence(start, moves, colour, sides.gains), readings)
        steep = 1 if self.training else self.config.sharpness
        layers = Layers(layers.middle + typical, layers.gap, steep * layers.colour_rule, steep * layers.outline)
        return Pass(layers, guide, start + typical, moves[:, :1], x, fine)

    def _encode(self, x: Tensor, sensor_cues: Tensor) -> list[Tensor]:
        skips: list[Tensor] = []
        for number, (down, encoder) in enumerate(zip(self.downs, self.encoders, strict=True)):
            x = encoder(down(x) if skips else down(x).add_(self.sensor_in(sensor_cues)))
            x = self.context(x) if number == self._context_level else x
            skips.append(x)
        return skips

    def _decode(self, skips: list[Tensor], field: fill.PlaneField) -> tuple[Tensor, Tensor]:
        """Features and filled log depth on the sensor's grid. Each level sees the fill so far and steers the next."""
        x = self.bottom(skips[-1])
        for number in reversed(range(len(skips))):
            field.descend_to(number)
            if number < len(self.ups):
                so_far = cues.relief(field.log_depth().detach()).cues
                x = self.ups[number](x, skips[number], stack(so_far, field.level.cover, field.level.support))
            field.relax(2 * planes(self.fill_heads[number](x)))
        return x, field.log_depth()
