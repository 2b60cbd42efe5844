"""S's two error heads. They only read the finished network's features, so they change no depth."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.small.blocks import Conv, Inject, Readout, as_features
from promptmoge.models.small.layers import Pass, compose
from promptmoge.models.small.resampling import halve, resize
from promptmoge.models.small.sensor_error import sensor_bound
from promptmoge.models.small.stencils import blur, gradient

_MAGNITUDES, _GRID_WIDTH, _FINE_WIDTH = 12, 16, 24
_TYPICAL_LOG_ERROR = -5.0  # 0.7 %, where the heads start
_MIN_MAGNITUDE = 5e-4
_LAPLACE_90 = 0.83  # the log of a Laplace distribution's 90 % bound over its mean size


class Errors(NamedTuple):
    """Logs of expected relative errors."""

    model: Tensor  # [B, 1, 4h, 4w]
    sensor: Tensor  # [B, 1, h, w]


class Estimate(NamedTuple):
    """Errors as shares of the depth."""

    bound: Tensor  # [B, 1, ·, ·] that S's stays within on 90 % of pixels
    sensor: Tensor  # [B, 1, h, w] the mean of the sensor's

    def uncertainty(self, depth: Tensor) -> Tensor:
        """The bound in metres, for [B, 1, H, W] depth."""
        return resize(self.bound, depth.shape[2:]).mul_(depth)


def estimate_as_measured(prompt_depth: Tensor, sensor_grid: tuple[int, ...]) -> Estimate:
    """For [B, 1, h, w] gapless, confident readings that S leaves as they are: the sensor's own error alone."""
    scale = prompt_depth.mean((2, 3), keepdim=True)
    bound = sensor_bound((prompt_depth / scale).log(), scale, torch.zeros_like(prompt_depth), sensor_grid) / 100
    return Estimate(bound, bound / math.exp(_LAPLACE_90))


def _quadrature(first: Tensor, second: Tensor) -> Tensor:
    """`torch.hypot`, which the exporters lack."""
    return torch.addcmul(first * first, second, second).sqrt_()


@torch.no_grad()
def _log_magnitudes(result: Pass) -> Tensor:
    """[B, _MAGNITUDES, 2h, 2w] how steep the depth is and how far it moved, since the features are blind to scale."""
    log_depth = compose(result.layers, result.guide)  # [B, 1, 4h, 4w]
    steepness = F.pixel_unshuffle(gradient(log_depth).abs_().sum(1, keepdim=True), 2)
    moved = (F.pixel_unshuffle(log_depth, 2) - result.filled).abs_()
    nearby = blur(torch.cat([steepness.mean(1, keepdim=True), moved.mean(1, keepdim=True)], 1))
    magnitudes = torch.cat([steepness, moved, nearby, result.layers.gap.abs(), result.span], 1)
    return magnitudes.add_(_MIN_MAGNITUDE).log_().div_(2).add_(2)


class ErrorHeads(nn.Module):
    calibration: Tensor  # slope and offset from the log of the expected error to the log of the 90 % bound

    def __init__(self, fine: int, grid: int) -> None:
        super().__init__()
        self.grid_in = Conv(grid + _MAGNITUDES, _GRID_WIDTH, 1, gain=0.5)
        self.surroundings = nn.Sequential(
            Conv(_GRID_WIDTH, _GRID_WIDTH, stride=2), nn.ReLU(), Conv(_GRID_WIDTH, _FINE_WIDTH)
        )
        self.features_in = Conv(fine, _FINE_WIDTH, 1, gain=0.4)
        self.sizes_in = Inject(_MAGNITUDES, _FINE_WIDTH)
        self.model_out = Readout(_FINE_WIDTH, 4)
        self.sizes_out = Readout(_MAGNITUDES, 4)
        self.sensor_out = Readout(_GRID_WIDTH, 1)
        self.register_buffer("calibration", torch.tensor([1.0, _LAPLACE_90]))

    def forward(self, result: Pass) -> Errors:
        magnitudes = _log_magnitudes(result)
        grid = torch.cat([result.grid_features.detach(), as_features(halve(magnitudes))], 1)
        grid = self.grid_in(grid).relu_()  # [B, _GRID_WIDTH, h, w]
        context = F.interpolate(self.surroundings(grid), magnitudes.shape[2:], mode="bilinear")
        fine = self.features_in(result.fine_features.detach()).add_(context)
        fine = self.sizes_in.add_to(fine, magnitudes).relu_()  # [B, _FINE_WIDTH, 2h, 2w]
        model = F.pixel_shuffle(self.model_out(fine) + self.sizes_out(magnitudes), 2)
        return Errors(model + _TYPICAL_LOG_ERROR, self.sensor_out(grid) + _TYPICAL_LOG_ERROR)

    def estimate(self, result: Pass, sensor_grid: tuple[int, ...]) -> Estimate:
        """The heads' calibrated answers, with the real sensor's error that they cannot know."""
        learned = self(result)
        slope, offset = self.calibration
        local = torch.addcmul(offset, slope, learned.model).clamp_(max=0).exp_().mul_(100)  # per cent, as the next
        inherited = sensor_bound(result.grid_filled, result.scale, result.low_confidence, sensor_grid)
        bound = _quadrature(local, resize(inherited, local.shape[2:]))
        sensor = _quadrature(100 * learned.sensor.exp(), inherited / math.exp(_LAPLACE_90))
        return Estimate(bound / 100, sensor / 100)
