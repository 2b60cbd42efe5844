"""The report's loss terms. Maps are [B, 1, H, W] unless stated, and each term gives one value for each sample."""

import torch
from torch import Tensor

from promptmoge.geometry import edges
from promptmoge.geometry.camera import centred
from promptmoge.geometry.edges import AXES, both, pool_known
from promptmoge.models.attachment.attach import on_grid_of
from promptmoge.models.attachment.fit import trimmed_fit

_FOCAL = 1601.96 / 1920  # of the width: ARKitScenes' own, whatever the crop
_FIDELITY_MARGIN, _FIDELITY_BLUR = 0.003, 8 / 256


def log(depth: Tensor) -> Tensor:
    return depth.clamp(min=1e-3).log()


def mean_over(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp(min=1)


def log_error(depth: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    return mean_over((log(depth) - log(truth)).abs().clamp(max=0.3), weights)


def _gaussian(x: Tensor, sigma: float) -> Tensor:
    """As a product of matrices, which for a wide kernel is far quicker than a convolution."""
    down, across = (
        torch.exp(-0.5 * (steps[:, None] - steps).square()) / (sigma * (2 * torch.pi) ** 0.5)
        for steps in (torch.arange(side, device=x.device) / sigma for side in x.shape[2:])
    )
    return down @ x @ across


def fidelity(fitted: Tensor, sensor: Tensor, trusted: Tensor) -> Tensor:
    """Lets the output add detail, but not drift from the trusted readings over a neighbourhood."""
    drift, sigma = (
        (log(on_grid_of(sensor, fitted)) - log(sensor)) * trusted,
        _FIDELITY_BLUR * sensor.shape[3],
    )
    support = _gaussian(trusted.float(), sigma)
    beyond = (_gaussian(drift, sigma) / support.clamp(min=0.2)).abs() - _FIDELITY_MARGIN
    return mean_over(beyond.clamp(0, 0.3), trusted & (support > 0.2))


def scale_shift_invariant(relative: Tensor, truth: Tensor) -> Tensor:
    return log_error(trimmed_fit(relative, truth, truth > 0).apply(relative), truth, truth > 0)


def _steps(error: Tensor, masks: list[Tensor], most: float) -> Tensor:
    """The mean size of `error`'s steps between neighbours, with a mask for each axis."""
    sizes = [error.diff(dim=axis).abs().clamp(max=most).flatten(1) for axis in AXES]
    return mean_over(torch.cat(sizes, 1), torch.cat([mask.flatten(1) for mask in masks], 1))


def gradient(log_depth: Tensor, truth: Tensor) -> Tensor:
    scales = (pool_known(log_depth - log(truth), truth > 0, factor) for factor in (1, 2, 4))
    return torch.stack([_steps(error, [both(known, axis) for axis in AXES], 0.5) for error, known in scales]).mean(0)


def local_patches(log_depth: Tensor, truth: Tensor, boxes: Tensor) -> Tensor:
    """Shape within [B, N, 2, 2] boxes, each less its median and over its mean deviation from that.

    Every box is read on a lattice as dense as the smallest box's pixels, so that all are one tensor.
    """
    count = max(10, min(truth.shape[2:]) // 8)
    along = boxes[:, :, 0, :, None] + boxes[:, :, 1, :, None] * (torch.arange(count, device=boxes.device) + 0.5) / count
    rows, columns = ((along[:, :, axis] * side).long() for axis, side in enumerate(truth.shape[2:]))
    index = (rows[..., :, None] * truth.shape[3] + columns[..., None, :]).flatten(1)
    ours, theirs = (x.flatten(1).gather(1, index).view(-1, count**2) for x in (log_depth, truth))
    known = theirs > 0
    enough = known.sum(1, keepdim=True) >= 64

    def normalised(x: Tensor) -> Tensor:
        centred_x = x - torch.where(known | ~enough, x, torch.nan).nanmedian(1, keepdim=True).values
        return centred_x / mean_over(centred_x.abs(), known)[:, None].clamp(min=1e-3)

    errors = mean_over((normalised(ours) - normalised(log(theirs))).abs(), known)
    return mean_over(errors.view(len(truth), -1), enough.view(len(truth), -1))


def _unlike(ours: Tensor, theirs: Tensor) -> Tensor:
    return 1 - (ours * theirs).sum(1, keepdim=True)


def geometric_normal(fitted: Tensor, truth: Tensor) -> Tensor:
    """Punishes copying the sensor's fuzz, which barely shows in depth."""
    terms = []
    for factor in (1, 4):
        (ours, known), (theirs, _) = (pool_known(x, truth > 0, factor) for x in (fitted.clamp(min=1e-3), truth))
        camera = ours.new_tensor(centred(_FOCAL * ours.shape[3], ours.shape[2:]))
        normals = (edges.central_normals(x, camera) for x in (ours, theirs))
        terms.append(mean_over(_unlike(*normals), edges.smooth_interior(theirs * known)))
    return torch.stack(terms).mean(0)


def edge_jump(fitted: Tensor, truth: Tensor) -> Tensor:
    masks = [(log(truth).diff(dim=axis).abs() > edges.JUMP) & both(truth > 0, axis) for axis in AXES]
    return _steps(log(fitted) - log(truth), masks, 1.0)


def teacher_edge(fitted: Tensor, teacher: Tensor, visible: Tensor) -> Tensor:
    """The image-only teacher's edges lie on the photo's, unlike a laser scan's."""
    teacher = trimmed_fit(teacher, fitted.detach(), visible).apply(teacher).clamp(min=0) * visible
    near_jumps = edges.dilate(edges.jumps(teacher), 3) & (teacher > 0)
    return _steps(log(fitted) - log(teacher), [both(near_jumps, axis) for axis in AXES], 0.5)


def exact_normal(predicted: Tensor, rendered: Tensor) -> Tensor:
    """Both are [B, 3, H, W]."""
    known, terms = rendered.any(1, keepdim=True), []
    for factor in (1, 4):
        (ours, whole), (theirs, _) = (pool_known(x, known, factor) for x in (predicted, rendered))
        terms.append(mean_over(_unlike(edges.unit(ours), edges.unit(theirs)), whole))
    return torch.stack(terms).mean(0)
