"""The focal length and depth shift under which an affine-invariant point map projects onto its own pixels."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.moge.image_plane import image_plane_axes

_SAMPLES = 64  # along each axis


def _solve(points: np.ndarray, targets: np.ndarray, focal_known: bool) -> tuple[float, float]:
    """(f, δ) that make f·(x, y)/(z + δ) meet the targets."""
    from scipy.optimize import least_squares  # slow to import, and S never needs it

    def project(shift: np.ndarray) -> tuple[float, np.ndarray]:
        rays = points[:, :2] / (points[:, 2:] + shift)
        return 1.0 if focal_known else (rays * targets).sum() / np.square(rays).sum(), rays

    if len(points) < 2:
        return 1.0, 0.0
    # The loose tolerance is the published one. Converging further would move the results.
    solution = least_squares(
        lambda shift: (np.multiply(*project(shift)) - targets).ravel(), 0.0, method="lm", ftol=1e-3
    )
    shift = solution.x.astype(np.float32)
    return float(project(shift)[0]), float(shift[0])


def recover_camera(point_map: Tensor, mask: Tensor, intrinsics: Tensor | None) -> tuple[Tensor, Tensor]:
    """Normalised [B, 3, 3] intrinsics, the given ones if any, and the [B] shift to add to depth.

    `point_map` is [B, 3, ·, ·] x/z, y/z and log depth; `mask` is [B, 1, H, W], at the image's size.
    """
    height, width = size = mask.shape[-2:]
    rows, columns = ((torch.arange(_SAMPLES) * (side / _SAMPLES)).long() for side in size)
    x, y = (columns + 0.5) / width, (rows + 0.5) / height
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    grid = (2 * centres - 1).expand(len(mask), -1, -1, -1)
    rays, log_depth = F.grid_sample(point_map.cpu(), grid, padding_mode="border", align_corners=False).split([2, 1], 1)
    points = torch.cat([rays * log_depth.exp(), log_depth.exp()], 1).permute(0, 2, 3, 1)
    kept = mask[:, 0, rows][:, :, columns].cpu() & points.isfinite().all(-1)

    u, v = image_plane_axes(size, width / height, torch.device("cpu"))
    cameras, shifts = [], []
    for number in range(len(mask)):
        camera = None if intrinsics is None else intrinsics[number].cpu()
        if camera is None:
            targets = torch.stack(torch.meshgrid(u[columns], v[rows], indexing="xy"), -1)
        else:
            targets = (centres - camera[:2, 2]) / camera.diagonal()[:2]
        focal, shift = _solve(points[number, kept[number]].numpy(), targets[kept[number]].numpy(), camera is not None)
        if camera is None:
            pixels = focal * math.hypot(height, width) / 2
            camera = torch.tensor([[pixels / width, 0, 0.5], [0, pixels / height, 0.5], [0, 0, 1]])
        cameras.append(camera)
        shifts.append(shift)
    return torch.stack(cameras).to(point_map), point_map.new_tensor(shifts)
