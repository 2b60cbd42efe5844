"""The focal length and depth shift under which an affine-invariant point map projects onto its own pixels."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.moge.image_plane import image_plane_axes

_SAMPLES = 64  # along each axis
_TOLERANCE = 1e-3  # the published one; converging further would move the results


def _solve(points: np.ndarray, targets: np.ndarray, focal_known: bool) -> tuple[float, float]:
    """(f, δ) that make f·(x, y)/(z + δ) of [N, 3] points meet [N, 2] targets.

    Levenberg–Marquardt on δ alone, since the best f for a given δ has a closed form.
    """
    from scipy.optimize import least_squares  # slow to import, and S never needs it

    def project(shift: np.ndarray) -> tuple[float, np.ndarray]:
        rays = points[:, :2] / (points[:, 2:] + shift)
        focal = 1.0 if focal_known else (rays * targets).sum() / np.square(rays).sum()
        return focal, rays

    def residuals(shift: np.ndarray) -> np.ndarray:
        focal, rays = project(shift)
        return (focal * rays - targets).ravel()

    if len(points) < 2:
        return 1.0, 0.0
    shift = least_squares(residuals, 0.0, method="lm", ftol=_TOLERANCE).x.astype(np.float32)
    focal, _ = project(shift)
    return float(focal), float(shift[0])


def _sample_points(point_map: Tensor, centres: Tensor) -> Tensor:
    """[B, 64, 64, 3] points at [64, 64, 2] places in 0–1. Equals enlarging the whole map, and then picking."""
    grid = (2 * centres - 1).expand(len(point_map), -1, -1, -1)
    sampled = F.grid_sample(point_map.cpu(), grid, padding_mode="border", align_corners=False)
    rays, depth = sampled[:, :2], sampled[:, 2:].exp()
    return torch.cat([rays * depth, depth], 1).permute(0, 2, 3, 1)


def recover_camera(point_map: Tensor, mask: Tensor, intrinsics: Tensor | None) -> tuple[Tensor, Tensor]:
    """Normalised [B, 3, 3] intrinsics, the given ones if any, and the [B] shift to add to depth.

    `point_map` is [B, 3, ·, ·] x/z, y/z and log depth; `mask` is [B, 1, H, W], at the image's size.
    """
    height, width = mask.shape[-2:]
    rows = (torch.arange(_SAMPLES) * (height / _SAMPLES)).long()
    columns = (torch.arange(_SAMPLES) * (width / _SAMPLES)).long()
    centres = torch.stack(torch.meshgrid((columns + 0.5) / width, (rows + 0.5) / height, indexing="xy"), -1)
    points = _sample_points(point_map, centres)
    usable = mask[:, 0, rows][:, :, columns].cpu() & points.isfinite().all(-1)  # [B, 64, 64]
    u, v = image_plane_axes((height, width), width / height, torch.device("cpu"))
    uv = torch.stack(torch.meshgrid(u[columns], v[rows], indexing="xy"), -1)  # [64, 64, 2]

    cameras, shifts = [], []
    for number, kept in enumerate(usable):
        samples = points[number, kept].numpy()
        if intrinsics is None:
            focal, shift = _solve(samples, uv[kept].numpy(), focal_known=False)
            pixels = focal * math.hypot(height, width) / 2  # uv counts in half diagonals
            camera = torch.tensor([[pixels / width, 0, 0.5], [0, pixels / height, 0.5], [0, 0, 1]])
        else:
            camera = intrinsics[number].cpu()
            rays = (centres - camera[:2, 2]) / camera.diagonal()[:2]
            _, shift = _solve(samples, rays[kept].numpy(), focal_known=True)
        cameras.append(camera)
        shifts.append(shift)
    return torch.stack(cameras).to(point_map), point_map.new_tensor(shifts)
