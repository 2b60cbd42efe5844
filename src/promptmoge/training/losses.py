"""The report's loss terms. Maps are [B, 1, H, W] unless stated, and each term gives one value for each sample."""

import torch
from torch import Tensor

from promptmoge.geometry import edges
from promptmoge.geometry.camera import centred
from promptmoge.geometry.edges import AXES, both, pool_known
from promptmoge.models.attachment.attach import on_grid_of
from promptmoge.models.attachment.fit import trimmed_fit

_FOCAL = 1601.96 / 1920  # of the width: ARKitScenes' own, whatever the crop
_FIDELITY_MARGIN = 0.003  # drift in log depth that costs nothing
_FIDELITY_BLUR = 8 / 256  # of the sensor's width
_FIDELITY_SUPPORT = 0.2  # the least share of a neighbourhood that must have confident readings
_MIN_PATCH_SIDE, _MIN_PATCH_PIXELS = 10, 64
_TEACHER_EDGE_REACH = 3  # pixels

# Each error in log depth is capped, so that a wrong label cannot outweigh a frame.
_DEPTH_CAP, _GRADIENT_CAP, _JUMP_CAP = 0.3, 0.5, 1.0


def log(depth: Tensor) -> Tensor:
    return depth.clamp(min=1e-3).log()


def mean_over(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp(min=1)


def log_error(depth: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    return mean_over((log(depth) - log(truth)).abs().clamp(max=_DEPTH_CAP), weights)


def _gaussian_matrix(side: int, sigma: float, device: torch.device) -> Tensor:
    positions = torch.arange(side, device=device) / sigma
    return torch.exp(-0.5 * (positions[:, None] - positions).square()) / (sigma * (2 * torch.pi) ** 0.5)


def _gaussian_blur(x: Tensor, sigma: float) -> Tensor:
    """As a product of matrices, which for a wide kernel is far quicker than a convolution."""
    return _gaussian_matrix(x.shape[2], sigma, x.device) @ x @ _gaussian_matrix(x.shape[3], sigma, x.device)


def fidelity(fitted: Tensor, sensor: Tensor, confident: Tensor) -> Tensor:
    """A hinge on the low-pass difference from the sensor: the output may add detail, but not drift."""
    drift = (log(on_grid_of(sensor, fitted)) - log(sensor)) * confident
    sigma = _FIDELITY_BLUR * sensor.shape[3]
    support = _gaussian_blur(confident.float(), sigma)
    mean_drift = _gaussian_blur(drift, sigma) / support.clamp(min=_FIDELITY_SUPPORT)
    excess = (mean_drift.abs() - _FIDELITY_MARGIN).clamp(0, _DEPTH_CAP)
    return mean_over(excess, confident & (support > _FIDELITY_SUPPORT))


def scale_shift_invariant(relative: Tensor, truth: Tensor) -> Tensor:
    known = truth > 0
    return log_error(trimmed_fit(relative, truth, known).apply(relative), truth, known)


def _mean_difference(error: Tensor, masks: list[Tensor], cap: float) -> Tensor:
    """The mean size of `error`'s differences between neighbours, with a mask for each axis."""
    sizes = [error.diff(dim=axis).abs().clamp(max=cap).flatten(1) for axis in AXES]
    return mean_over(torch.cat(sizes, 1), torch.cat([mask.flatten(1) for mask in masks], 1))


def gradient(log_depth: Tensor, truth: Tensor) -> Tensor:
    """Multi-scale gradient matching."""
    terms = []
    for factor in (1, 2, 4):
        error, known = pool_known(log_depth - log(truth), truth > 0, factor)
        terms.append(_mean_difference(error, [both(known, axis) for axis in AXES], _GRADIENT_CAP))
    return torch.stack(terms).mean(0)


def local_patches(log_depth: Tensor, truth: Tensor, boxes: Tensor) -> Tensor:
    """Shape within [B, N, 2, 2] boxes, each less its median and over its mean deviation from that.

    Every box is read on a lattice as dense as the smallest box's pixels, so that all are one tensor.
    """
    height, width = truth.shape[2:]
    side = max(_MIN_PATCH_SIDE, min(height, width) // 8)
    corners, extents = boxes[:, :, 0, :, None], boxes[:, :, 1, :, None]
    lattice = corners + extents * (torch.arange(side, device=boxes.device) + 0.5) / side  # [B, N, 2, side]
    rows, columns = (lattice[:, :, 0] * height).long(), (lattice[:, :, 1] * width).long()
    index = (rows[..., :, None] * width + columns[..., None, :]).flatten(1)
    predicted = log_depth.flatten(1).gather(1, index).view(-1, side**2)  # [B·N, side²]
    target = truth.flatten(1).gather(1, index).view(-1, side**2)
    known = target > 0
    enough = known.sum(1, keepdim=True) >= _MIN_PATCH_PIXELS

    def normalised(x: Tensor) -> Tensor:
        median = torch.where(known | ~enough, x, torch.nan).nanmedian(1, keepdim=True).values
        deviation = x - median
        return deviation / mean_over(deviation.abs(), known)[:, None].clamp(min=1e-3)

    errors = mean_over((normalised(predicted) - normalised(log(target))).abs(), known)
    return mean_over(errors.view(len(truth), -1), enough.view(len(truth), -1))


def _cosine_distance(predicted: Tensor, target: Tensor) -> Tensor:
    """Of [B, 3, H, W] unit vectors."""
    return 1 - (predicted * target).sum(1, keepdim=True)


def geometric_normal(fitted: Tensor, truth: Tensor) -> Tensor:
    """Normals from the depth itself. They punish copying the sensor's noise, which barely shows in depth."""
    terms = []
    for factor in (1, 4):
        predicted, known = pool_known(fitted.clamp(min=1e-3), truth > 0, factor)
        target, _ = pool_known(truth, truth > 0, factor)
        camera = predicted.new_tensor(centred(_FOCAL * predicted.shape[3], predicted.shape[2:]))
        distance = _cosine_distance(edges.central_normals(predicted, camera), edges.central_normals(target, camera))
        terms.append(mean_over(distance, edges.smooth_interior(target * known)))
    return torch.stack(terms).mean(0)


def edge_jump(fitted: Tensor, truth: Tensor) -> Tensor:
    """Each of the truth's depth edges must be crossed in one pixel, which leaves no flying pixel."""
    at_jumps = [(log(truth).diff(dim=axis).abs() > edges.JUMP) & both(truth > 0, axis) for axis in AXES]
    return _mean_difference(log(fitted) - log(truth), at_jumps, _JUMP_CAP)


def teacher_edge(fitted: Tensor, teacher: Tensor, visible: Tensor) -> Tensor:
    """Gradient matching near the image-only teacher's edges, which lie on the photo's, unlike a laser scan's."""
    teacher = trimmed_fit(teacher, fitted.detach(), visible).apply(teacher).clamp(min=0) * visible
    near_jumps = edges.dilate(edges.jumps(teacher), _TEACHER_EDGE_REACH) & (teacher > 0)
    return _mean_difference(log(fitted) - log(teacher), [both(near_jumps, axis) for axis in AXES], _GRADIENT_CAP)


def exact_normal(predicted: Tensor, rendered: Tensor) -> Tensor:
    """Both are [B, 3, H, W]."""
    known = rendered.any(1, keepdim=True)
    terms = []
    for factor in (1, 4):
        pooled, wholly_known = pool_known(predicted, known, factor)
        target, _ = pool_known(rendered, known, factor)
        terms.append(mean_over(_cosine_distance(edges.unit(pooled), edges.unit(target)), wholly_known))
    return torch.stack(terms).mean(0)
