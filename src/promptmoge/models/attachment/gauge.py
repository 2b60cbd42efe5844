"""Stage 3 of the metric attachment: a low-order surface that takes out what tilt or bow the fit has left."""

import torch
from torch import Tensor

from promptmoge.models.attachment.selection import masked_median

# With fewer readings, or ones bunched in a corner, the surface would follow the sensor's own distortion.
_MIN_PIXELS, _MIN_SHARE, _MIN_SPREAD = 200, 0.02, 1e-4
_TERMS = {1: 3, 2: 6}


def _axes(size: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    y, x = (torch.linspace(-1, 1, side, device=device) for side in size)
    return x[None], y[:, None]


def fit_gauge(depth: Tensor, sensor: Tensor, usable: Tensor, degree: int) -> Tensor:
    """[B, 6] factors of 1, x, y, x², xy and y² in ln(sensor / depth); all zero where the sensor is too sparse.

    The maps are [B, 1, h, w].
    """
    home = depth.device
    # The normal equations need float64, which Apple's GPUs lack.
    depth, sensor, usable = (x.cpu() if home.type == "mps" else x for x in (depth, sensor, usable))
    x, y = torch.broadcast_tensors(*_axes(depth.shape[-2:], depth.device))
    terms = _TERMS[min(degree, 2)]
    basis = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y][:terms]).flatten(1).double()
    target = torch.where(usable, sensor.clamp(min=1e-3).log() - depth.clamp(min=1e-3).log(), 0.0).flatten(1).double()
    usable = usable.flatten(1)
    pixels, weight = usable.sum(1, keepdim=True), usable.double()
    dense = pixels >= max(_MIN_PIXELS, _MIN_SHARE * usable.shape[1])
    dense &= torch.linalg.eigvalsh((basis * weight[:, None]) @ basis.T)[:, :1] > _MIN_SPREAD * pixels
    for _ in range(3):
        weighted = basis * weight.square()[:, None]
        factors = torch.linalg.solve_ex(weighted @ basis.T, weighted @ target[..., None]).result[..., 0]
        residual = (target - factors @ basis).abs()
        sigma = 1.4826 * masked_median(residual, usable) + 1e-4
        weight = usable * (2 * sigma / residual.clamp(min=1e-6)).clamp(max=1)
    return torch.nn.functional.pad(torch.where(dense, factors, 0.0), (0, 6 - terms)).float().to(home)


def gauge_factor(factors: Tensor, size: tuple[int, ...]) -> Tensor:
    """[B, 1, H, W]: what to multiply depth by."""
    x, y = _axes(size, factors.device)
    one, of_x, of_y, of_xx, of_xy, of_yy = factors.T[..., None, None, None]
    return torch.addcmul(one + (of_x + of_xx * x) * x, of_y + of_yy * y + of_xy * x, y).exp_()
