"""What S is shown of the depth and the photo: local, normalised features that are blind to scale and exposure.

Constant factors bring each feature to about unit size, since the network has no normalisation layers.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.constants import per_channel
from promptmoge.models.small.resampling import double, halve
from promptmoge.models.small.stencils import blur, derivatives, dilate, dot, local_mean

DEPTH_FEATURES = 14
LOCAL_DEPTH_FEATURES = 8  # the first of those, which look no further than two cells
BASIS_MAPS = 10
COLOUR_FEATURES = 24
SIDE_FEATURES = 8
DEPTH_NOISE = 0.003  # log-depth ranges below this are noise, and are not magnified further
_COLOUR_NOISE = 0.03  # likewise for colour contrast
_RIDGE = 0.01  # keeps the regression of colour on depth at zero where depth is flat
_DEPTH_GAINS = (2.0,) * 10 + (1.0,) * 2 + (0.5,) * 2
_DEPTH_OFFSETS = (0.0,) * 12 + (2.0,) * 2


class DepthFeatures(NamedTuple):
    """Each cell of a log-depth map against its 3×3, 5×5 and 9×9 windows."""

    extents: tuple[Tensor, ...]  # [B, 2, h, w] for each window: how far its depth reaches behind and before the cell
    span: Tensor  # [B, 1, h, w] the range within 5×5
    wide_span: Tensor  # [B, 1, h, w] within 9×9
    slope: Tensor  # [B, 2, h, w]
    curvature: Tensor  # [B, 2, h, w]

    def normalised(self) -> Tensor:
        """[B, DEPTH_FEATURES, h, w]: the local shape divided by its own size, and the logs of two sizes."""
        span = self.span + DEPTH_NOISE
        bend = self.curvature.abs().sum(1, keepdim=True) + DEPTH_NOISE / 4
        near = torch.cat([*self.extents[:2], self.slope, self.curvature], 1) / span
        far = self.extents[2] / (self.wide_span + DEPTH_NOISE)
        features = torch.cat([near, far, self.curvature / bend, span.log(), bend.log()], 1)
        return features.mul_(per_channel(_DEPTH_GAINS, features)).add_(per_channel(_DEPTH_OFFSETS, features))

    def residual_basis(self) -> list[Tensor]:
        """`BASIS_MAPS` changes of log depth that reach the surfaces nearby. All vanish where the depth is flat."""
        return [self.span, *self.extents, self.curvature, self.wide_span / 4]


def depth_features(log_depth: Tensor) -> DepthFeatures:
    signed = log_depth * per_channel((1, -1), log_depth)  # so that one dilation finds the farthest and the nearest
    extents = tuple(dilate(signed, side) - signed for side in (3, 5, 9))
    span = extents[1].sum(1, keepdim=True)
    wide_span = extents[2].sum(1, keepdim=True)
    return DepthFeatures(extents, span, wide_span, *derivatives(log_depth))


class Colour(NamedTuple):
    """The guide photo on the fine grid, where each cell holds 2×2 of its pixels."""

    pixels: Tensor  # [B, 12, 2h, 2w] in 0–1: four of red, of green and of blue
    mean: Tensor  # [B, 3, 2h, 2w] over about seven cells
    detail: Tensor  # [B, 12, 2h, 2w] each pixel less that mean
    cell_detail: Tensor  # [B, 3, 2h, 2w] the mean of a cell's four
    contrast: Tensor  # [B, 1, 2h, 2w] the detail's local size

    def normalised(self) -> list[Tensor]:
        """`COLOUR_FEATURES` maps: the pixels, and their detail after local contrast normalisation."""
        return [self.pixels.mul(3).sub_(1.5), self.detail / self.contrast]


def colour_features(guide: Tensor) -> Colour:
    """From a [B, 3, 4h, 4w] photo in 0–255."""
    picture = guide / 255
    pixels = F.pixel_unshuffle(picture, 2)
    cells = halve(picture)
    mean = local_mean(cells)
    size = cells.shape[2:]
    detail = (pixels.reshape(-1, 4, *size) - mean.reshape(-1, 1, *size)).view(pixels.shape)
    contrast = local_mean(detail.abs().mean(1, keepdim=True)) + _COLOUR_NOISE
    return Colour(pixels, mean, detail, cells - mean, contrast)


class Sides(NamedTuple):
    features: list[Tensor]  # `SIDE_FEATURES` maps on the fine grid
    gains: Tensor  # [B, 3, 2h, 2w] times a pixel's detail: about -1 on the near side's colour, and 1 on the far side's


def side_features(log_depth: Tensor, span: Tensor, colour: Colour) -> Sides:
    """Which side of a depth edge each pixel looks like, by local regression of colour on depth as in a guided filter.

    That takes products of the two, which convolutions learn slowly. Depth and its range are [B, 1, 2h, 2w].
    """
    behind = 4 * (log_depth - local_mean(log_depth)) / span
    moments = torch.cat([behind, colour.cell_detail], 1).mul_(behind)
    variance, covariance = blur(halve(moments)).split([1, 3], 1)  # on the sensor's grid
    axis = covariance / (variance + _RIDGE).sqrt()  # the change of colour from near to far
    squared_length = dot(axis, axis)
    coarse = torch.cat([axis / (squared_length + _COLOUR_NOISE**2), squared_length.sqrt()], 1)
    gains, strength = double(coarse, behind).split([3, 1], 1)

    details, channel_gains = colour.detail.split(4, 1), gains.split(1, 1)
    side = details[0] * channel_gains[0]  # [B, 4, 2h, 2w]
    side.addcmul_(details[1], channel_gains[1])
    side.addcmul_(details[2], channel_gains[2])
    return Sides([side.clamp_(-3, 3), gains * strength, strength / colour.contrast], gains)
