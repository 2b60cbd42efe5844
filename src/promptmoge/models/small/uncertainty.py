"""S's two error heads. They only read the finished network's features, so they change no depth."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.small import cues
from promptmoge.models.small.blocks import Conv, planes, stack
from promptmoge.models.small.layers import Pass, compose
from promptmoge.models.small.resampling import resize

_SIZES, _HIDDEN = 12, 24
_USUAL = -5.0  # log of a usual relative error


class Errors(NamedTuple):
    """Logs of expected relative errors."""

    model: Tensor  # [B, 1, 4h, 4w]
    sensor: Tensor  # [B, 1, h, w]


class ErrorHeads(nn.Module):
    calibration: Tensor

    def __init__(self, fine: int, grid: int) -> None:
        super().__init__()
        self.grid_in = Conv(grid + _SIZES, 16, 1, gain=0.5)
        self.surroundings = nn.Sequential(Conv(16, 16, stride=2), nn.ReLU(), Conv(16, _HIDDEN))
        self.features_in, self.sizes_in = Conv(fine, _HIDDEN, 1, gain=0.4), Conv(_SIZES, _HIDDEN, 1, gain=0.5)
        self.model_out, self.sizes_out = Conv(_HIDDEN, 4, 1, gain=0), Conv(_SIZES, 4, 1, gain=0)
        self.sensor_out = Conv(16, 1, 1, gain=0)
        # From the log of the expected error to the log of the 90 % bound, as slope and offset.
        self.register_buffer("calibration", torch.tensor([1.0, 0.83]))

    def forward(self, result: Pass) -> Errors:
        with torch.no_grad():  # the features are blind to scale, so the heads are told how large things are
            log_depth, layers = compose(result.layers, result.guide), result.layers
            steepness = F.pixel_unshuffle(cues.slopes(log_depth).abs().sum(1, keepdim=True), 2)
            moved = F.pixel_unshuffle(log_depth, 2) - result.start
            around = cues.blur(torch.cat([steepness.mean(1, keepdim=True), moved.abs().mean(1, keepdim=True)], 1))
            sizes = stack(steepness, moved, around, layers.gap, result.span).abs_().add_(5e-4).log_().div_(2).add_(2)
        grid = self.grid_in(stack(result.grid_features, F.avg_pool2d(sizes, 2))).relu_()
        context = F.interpolate(self.surroundings(grid), sizes.shape[2:], mode="bilinear")
        hidden = self.features_in(result.fine_features.detach()).add_(self.sizes_in(sizes)).add_(context).relu_()
        model = F.pixel_shuffle(planes(self.model_out(hidden).add_(self.sizes_out(sizes))), 2)
        return Errors(model + _USUAL, planes(self.sensor_out(grid)) + _USUAL)

    def bound(self, errors: Errors, depth: Tensor) -> Tensor:
        """[B, 1, H, W] metres that the error of `depth` stays within on 90 % of pixels."""
        relative = torch.addcmul(self.calibration[1], self.calibration[0], errors.model).clamp_(max=0).exp_()
        return resize(relative, depth.shape[2:]).mul_(depth)
