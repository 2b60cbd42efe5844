"""The metric attachment: ties any model's scale-free depth to a calibrated sensor."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.attachment.fit import MIN_FIT_PIXELS, Fit, trimmed_fit
from promptmoge.models.attachment.gauge import GAUGE_TERMS, fit_gauge, gauge_factor
from promptmoge.models.attachment.prompt import is_confident
from promptmoge.types.exceptions import FitError

_WHOLLY_COVERED, _MOSTLY_COVERED = 0.99, 0.5  # shares of a sensor cell that the mask keeps, for the fit and the gauge


class Attached(NamedTuple):
    depth: Tensor  # [B, 1, H, W] metres
    mask: Tensor  # [B, 1, H, W]
    fit: Fit
    gauge: Tensor  # [B, 6]


def on_grid_of(sensor: Tensor, x: Tensor) -> Tensor:
    """The means of `x` over the sensor's cells."""
    source = x.cpu() if x.is_mps else x  # Apple's GPUs pool only by whole factors
    return F.interpolate(source.float(), sensor.shape[-2:], mode="area").to(x.device)


def fit_to_sensor(relative: Tensor, mask: Tensor, sensor: Tensor, confidence: Tensor) -> Fit:
    """Fits [B, 1, H, W] depth on the [B, 1, h, w] sensor's own grid, over confident cells that the mask covers."""
    pooled, covered = on_grid_of(sensor, relative), on_grid_of(sensor, mask)
    usable = is_confident(sensor, confidence) & (pooled > 0) & (covered > _WHOLLY_COVERED)
    return trimmed_fit(pooled, sensor, usable)


def _require_metric(fit: Fit) -> None:
    for scale, pixels in zip(fit.scale.tolist(), fit.pixels.tolist(), strict=True):
        if pixels < MIN_FIT_PIXELS:
            raise FitError(
                f"the fit to metres failed: it needs {MIN_FIT_PIXELS} high-confidence readings on visible surfaces "
                f"and has {pixels}"
            )
        if not scale > 0:
            raise FitError(
                f"the fit to metres has a negative or zero scale ({scale:.3g}): the readings do not match the photo. "
                "Are they disparities, turned, or from another frame?"
            )


def attach(relative: Tensor, mask: Tensor, sensor: Tensor, confidence: Tensor, gauge_degree: int) -> Attached:
    """The scale and shift, then the gauge. Raises `FitError` rather than return depth that is not in metres."""
    fit = fit_to_sensor(relative, mask, sensor, confidence)
    _require_metric(fit)
    depth = fit.apply(relative)
    mask = mask & (depth > 0) & depth.isfinite()
    if gauge_degree <= 0:
        return Attached(depth, mask, fit, depth.new_zeros(len(depth), GAUGE_TERMS))
    covered = on_grid_of(sensor, mask)
    pooled = on_grid_of(sensor, torch.where(mask, depth, 0.0)) / covered.clamp(min=_MOSTLY_COVERED)
    usable = is_confident(sensor, confidence) & (covered > _MOSTLY_COVERED)
    gauge = fit_gauge(pooled, sensor, usable, gauge_degree)
    return Attached(depth * gauge_factor(gauge, depth.shape[-2:]), mask, fit, gauge)
