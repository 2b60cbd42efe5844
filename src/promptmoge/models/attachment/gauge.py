"""Stage 3 of the metric attachment: a low-order surface that takes out what tilt or bow the fit has left."""

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.attachment.selection import masked_median

GAUGE_TERMS = 6  # 1, x, y, x², xy and y²
_PLANE_TERMS = 3

# With fewer readings, or ones bunched in a corner, the surface would follow the sensor's own distortion.
_MIN_PIXELS = 200
_MIN_SHARE = 0.02  # of the sensor's grid
_MIN_EIGENVALUE = 1e-4  # of the basis's Gram matrix, for each reading

# Iteratively reweighted least squares, as published.
_SOLVES = 3
_MAD_TO_SIGMA = 1.4826  # for Gaussian residuals
_MIN_SIGMA = 1e-4
_FULL_WEIGHT_SIGMAS = 2  # a larger residual is weighted down in proportion


def _axes(size: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """[1, W] x and [H, 1] y, from -1 at the first pixel to 1 at the last."""
    x = torch.linspace(-1, 1, size[1], device=device)
    y = torch.linspace(-1, 1, size[0], device=device)
    return x[None], y[:, None]


def _is_well_spread(basis: Tensor, usable: Tensor) -> Tensor:
    """[B, 1]: whether the [B, N] usable readings determine the surface over the whole picture."""
    pixels = usable.sum(1, keepdim=True)
    gram = (basis * usable[:, None]) @ basis.T  # [B, T, T]
    enough = pixels >= max(_MIN_PIXELS, _MIN_SHARE * usable.shape[1])
    return enough & (torch.linalg.eigvalsh(gram)[:, :1] > _MIN_EIGENVALUE * pixels)


def fit_gauge(depth: Tensor, sensor: Tensor, usable: Tensor, degree: int) -> Tensor:
    """[B, 6] coefficients of a robust polynomial fit to ln(sensor / depth); all zero where the sensor is too sparse.

    The maps are [B, 1, h, w].
    """
    device = depth.device
    if depth.is_mps:  # the normal equations need float64, which Apple's GPUs lack
        depth, sensor, usable = depth.cpu(), sensor.cpu(), usable.cpu()
    x, y = torch.broadcast_tensors(*_axes(depth.shape[-2:], depth.device))
    terms = _PLANE_TERMS if degree == 1 else GAUGE_TERMS
    basis = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y][:terms]).flatten(1).double()  # [T, N]
    log_ratio = sensor.clamp(min=1e-3).log() - depth.clamp(min=1e-3).log()
    target = torch.where(usable, log_ratio, 0.0).flatten(1).double()  # [B, N]
    usable = usable.flatten(1)

    weight = usable.double()
    for _ in range(_SOLVES):
        weighted = basis * weight.square()[:, None]  # [B, T, N]
        coefficients = torch.linalg.solve_ex(weighted @ basis.T, weighted @ target[..., None]).result[..., 0]
        residual = (target - coefficients @ basis).abs()
        sigma = _MAD_TO_SIGMA * masked_median(residual, usable) + _MIN_SIGMA
        weight = usable * (_FULL_WEIGHT_SIGMAS * sigma / residual.clamp(min=1e-6)).clamp(max=1)
    coefficients = torch.where(_is_well_spread(basis, usable), coefficients, 0.0)
    return F.pad(coefficients, (0, GAUGE_TERMS - terms)).float().to(device)


def gauge_factor(coefficients: Tensor, size: tuple[int, ...]) -> Tensor:
    """[B, 1, H, W]: what to multiply depth by. Horner's form needs no full-size basis."""
    x, y = _axes(size, coefficients.device)
    one, of_x, of_y, of_xx, of_xy, of_yy = coefficients.T[..., None, None, None]
    along_row = one + (of_x + of_xx * x) * x  # [B, 1, 1, W]
    slope_in_y = of_y + of_yy * y + of_xy * x  # [B, 1, H, W]
    return torch.addcmul(along_row, slope_in_y, y).exp_()
