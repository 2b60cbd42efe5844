"""S: guided depth upsampling and completion, by a U-Net that is tied to the sensor's grid.

It steers a hole fill, then moves the sensor's depth edges onto the photo's. Depth never passes through the
convolutions, only features of it and weights for it, so they can run in 16 bits at no cost in precision. Untrained, S
interpolates the sensor.

Sizes: the working grid is h×w, the fine grid 2h×2w, the guide photo 4h×4w, and the photo H×W.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.small import fill
from promptmoge.models.small.blocks import Block, Conv, Inject, Readout, as_features
from promptmoge.models.small.boundary_head import BoundaryHead, Evidence
from promptmoge.models.small.features import (
    COLOUR_FEATURES,
    DEPTH_FEATURES,
    DEPTH_NOISE,
    LOCAL_DEPTH_FEATURES,
    SIDE_FEATURES,
    colour_features,
    depth_features,
    side_features,
)
from promptmoge.models.small.layers import Layers, Pass
from promptmoge.models.small.resampling import crop_like, double
from promptmoge.models.small.uncertainty import ErrorHeads
from promptmoge.types.frame import ARKIT_GRID

GUIDE_SCALE = 4  # the network sees the photo at this multiple of its working grid
PHONE_CELLS = ARKIT_GRID[0] * ARKIT_GRID[1]
_MIN_SPLIT_RATIO = 11  # photo pixels across a cell; below this, a split guide would be little more than the photo
_GRID_FEATURES = DEPTH_FEATURES + 2  # and two that say how far the readings can be relied on
_CONTEXT_LEVEL = 3  # an extra block is cheap at an eighth of the grid, and sees far
_FILL_GAIN = 2.0
_MIN_RELATIVE_DEPTH = 1e-4  # keeps the logarithm of a gap finite


@dataclass(frozen=True)
class SmallConfig:
    widths: tuple[int, ...] = (32, 48, 64, 96, 128, 128)
    """Channels at twice the sensor's grid, at the grid, and at each halving of it."""
    review_width: int = 24
    """Hidden channels of the last block, where a channel costs most."""
    error_heads: bool = False
    sharpness: float = 1.5
    """Steepens depth edges after training, where the loss hedges, so that there are fewer flying pixels."""
    min_coverage: float = 0.015
    """The least share of cells with a reading. A sparser map is halved, which brings its readings closer."""
    halves_arkit: bool = True
    """Whether the weights were trained for ARKit's map at half its size."""


def can_split(photo: tuple[int, ...], sensor: tuple[int, ...]) -> bool:
    """Whether S may work on twice the sensor's grid: the photo is far finer, and it costs no more than a phone's."""
    return photo[1] >= _MIN_SPLIT_RATIO * sensor[1] and 4 * sensor[0] * sensor[1] <= PHONE_CELLS


def guide_of(photo: Tensor, grid: tuple[int, ...], split: bool) -> Tensor:
    """The uint8 photo as floats at `GUIDE_SCALE` times the working grid, which `split` makes twice the sensor's."""
    scale = 2 * GUIDE_SCALE if split else GUIDE_SCALE
    source = photo if photo.is_cpu else photo.float()  # only the CPU resizes bytes, and much faster than floats
    guide = F.interpolate(source, [scale * side for side in grid], mode="bilinear", antialias=True)
    return guide.contiguous().float()


def _split_cells(log_depth: Tensor, reliability: Tensor) -> tuple[Tensor, Tensor]:
    """Both on twice the grid. Depth is enlarged by normalised convolution, so that gaps do not leak into it."""
    fine_reliability = F.interpolate(reliability, scale_factor=2.0)
    total, weight = double(torch.cat([log_depth, reliability[:, :1]], 1), fine_reliability).split(1, 1)
    return fine_reliability[:, :1] * total / weight.clamp(min=0.5), fine_reliability


class Up(nn.Module):
    """One decoder level: the coarser level's features, the encoder's, and features of the depth so far."""

    def __init__(self, coarser: int, width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(coarser, width, 2, 2, bias=False)
        self.depth_in = Inject(_GRID_FEATURES, width)
        self.block = Block(width)

    def forward(self, coarser: Tensor, skip: Tensor, *depth_maps: Tensor) -> Tensor:
        x = crop_like(self.enlarge(coarser), skip).add_(skip)
        return self.block(self.depth_in.add_to(x, *depth_maps))


class SmallNetwork(nn.Module):
    def __init__(self, config: SmallConfig) -> None:
        super().__init__()
        self.config = config
        fine, *widths = config.widths
        self._context_level = min(_CONTEXT_LEVEL, len(widths) - 1)
        # Checkpoints know parameters by their order here, so new ones go last.
        self.stem = Conv(COLOUR_FEATURES + LOCAL_DEPTH_FEATURES, fine, gain=1.4)
        self.split_marker = nn.Parameter(torch.zeros(fine))  # tells the network that cells were split
        self.sensor_in = Conv(_GRID_FEATURES, widths[0])
        self.filled_in = Conv(_GRID_FEATURES, widths[0], gain=0.5)
        self.downs = nn.ModuleList(Conv(finer, width, stride=2) for finer, width in pairwise(config.widths))
        self.encoders = nn.ModuleList(Block(width) for width in widths)
        self.bottom = Block(widths[-1])
        self.ups = nn.ModuleList(Up(coarser, width) for width, coarser in pairwise(widths))
        self.fill_heads = nn.ModuleList(Readout(width, fill.CONTROLS) for width in widths)
        self.fine_up = Up(widths[0], fine)
        self.boundary_head = BoundaryHead(fine, config.review_width)
        self.context = Block(widths[self._context_level])
        self.outlier_gate = Readout(widths[0], 1)
        self.sides_in = Inject(SIDE_FEATURES, fine)
        self.errors = ErrorHeads(fine, widths[0]) if config.error_heads else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, photo: Tensor, depth: Tensor, confidence: Tensor, split: bool = False) -> Tensor:
        """Log metres [B, 1, H, W] from a [B, 3, H, W] uint8 photo and [B, 1, h, w] metres (0 = none) and 0/1/2.

        With `split`, each sensor cell counts as four, so edges are found at twice the resolution.
        """
        return self.run(guide_of(photo, depth.shape[2:], split), depth, confidence).log_depth(photo)

    def run(self, guide: Tensor, depth: Tensor, confidence: Tensor) -> Pass:
        """All but the last step, for a photo from `guide_of`."""
        # 1. Normalise the readings, and pool them into a pyramid.
        valid = (depth > 0).float()
        scale = depth.mean((2, 3), keepdim=True) / valid.mean((2, 3), keepdim=True)
        measured = valid * (depth / scale).clamp(min=_MIN_RELATIVE_DEPTH).log()
        log_depth, reliability = measured, torch.cat([valid, valid * confidence / 2], 1)
        split = guide.shape[3] > GUIDE_SCALE * depth.shape[3]
        if split:
            log_depth, reliability = _split_cells(log_depth, reliability)
        has_reading = reliability[:, :1] if split else valid  # [B, 1, h, w]
        levels = fill.pool_readings(has_reading * torch.exp(-log_depth), has_reading, len(self.encoders) + 1)

        # 2. Encode the photo beside a first, smooth fill.
        colour = colour_features(guide)
        first_look = depth_features(-fill.smooth_fill(levels).log()).normalised()
        local_shape = double(first_look[:, :LOCAL_DEPTH_FEATURES], colour.mean)
        fine = self.stem(as_features(*colour.normalised(), local_shape))  # [B, C, 2h, 2w]
        if split:
            fine = fine.add_(self.split_marker[:, None, None])
        fine = fine.relu_()
        skips = self._encode(fine, as_features(first_look, reliability))

        # 3. Decode, steering the fill. It takes the gaps, and the readings that the gate calls outliers.
        x, diffused = self._decode(skips, fill.PlaneField(levels))
        reading_weight = has_reading * (1 - torch.tanh(self.outlier_gate(x)))
        grid_filled = torch.lerp(diffused, log_depth, reading_weight)  # [B, 1, h, w]

        # 4. Describe the filled depth on the fine grid.
        shape = depth_features(grid_filled)
        grid_features = torch.cat([shape.normalised(), reliability], 1).detach()
        basis = double(torch.cat([*shape.residual_basis(), diffused - grid_filled], 1), fine)
        span = basis[:, :1]
        filled = double(grid_filled, fine)
        sides = side_features(filled.detach(), span.detach() + DEPTH_NOISE, colour)
        x = self.filled_in(as_features(grid_features)).add_(x).relu_()
        fine = self.sides_in.add_to(fine, *sides.features)
        fine = self.fine_up(x, fine, double(grid_features, fine))

        # 5. Part it into two layers, with a rule that picks between them.
        evidence = Evidence(filled, span, basis, colour, sides.gains)
        layers, fine = self.boundary_head(fine, guide, evidence, measured, valid)
        if not self.training:
            sharpness = self.config.sharpness
            layers = Layers(layers.middle, layers.gap, sharpness * layers.colour_gains, sharpness * layers.bias)
        low_confidence = has_reading - reliability[:, 1:]
        return Pass(layers, scale, guide, low_confidence, grid_filled, filled, span, x, fine)

    def _encode(self, x: Tensor, sensor_features: Tensor) -> list[Tensor]:
        """Features on the working grid and each halving of it, from those on the fine grid."""
        skips = []
        for number, (down, encoder) in enumerate(zip(self.downs, self.encoders, strict=True)):
            x = down(x)
            if number == 0:
                x = x.add_(self.sensor_in(sensor_features))
            x = encoder(x)
            if number == self._context_level:
                x = self.context(x)
            skips.append(x)
        return skips

    def _decode(self, skips: list[Tensor], field: fill.PlaneField) -> tuple[Tensor, Tensor]:
        """Features and filled log depth on the working grid. Each level sees the fill so far and steers the next."""
        x = self.bottom(skips[-1])
        for number in reversed(range(len(skips))):
            field.descend_to(number)
            if number < len(self.ups):
                so_far = depth_features(field.log_depth().detach()).normalised()
                x = self.ups[number](x, skips[number], so_far, field.level.coverage, field.level.slope_coverage)
            field.relax(_FILL_GAIN * self.fill_heads[number](x))
        return x, field.log_depth()
