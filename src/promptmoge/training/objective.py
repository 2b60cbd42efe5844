"""The report's table of losses: which term counts for which sample, and by how much."""

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry import edges
from promptmoge.models.attachment.attach import fit_to_sensor, on_grid_of
from promptmoge.models.attachment.fit import MIN_FIT_PIXELS
from promptmoge.models.attachment.prompt import is_confident
from promptmoge.models.moge.network import MAX_SENSOR_ERROR, Maps, relative_sensor_error
from promptmoge.training import losses
from promptmoge.training.examples import Examples
from promptmoge.training.recipes import OfMoge

WEIGHTS = {
    "metric": 1.0,
    "fidelity": 1.0,
    "scale-shift invariant": 0.5,
    "gradient": 0.5,
    "local patches": 0.2,
    "geometric normal": 0.5,
    "edge jump": 0.2,
    "teacher edge": 0.5,
    "rays": 1.0,
    "gauge tie": 0.1,
    "sensor error": 0.5,
    "distillation": 1.0,
    "normal head": 0.5,
    "mask": 0.2,
    "exact normal": 1.0,
}
_AGREEMENT = 0.05  # in log depth, between a reading and the truth
_LOW_CONFIDENCE_WEIGHT = 4.0  # where the sensor is unsure or silent, the network has most to add
_THIN_REACH, _THIN_RATIO = 3, 0.9  # a pixel is on the near side of an edge if this much nearer than one within reach


def resized(x: Tensor, like: Tensor) -> Tensor:
    return x if x.shape[2:] == like.shape[2:] else F.interpolate(x, like.shape[2:], mode="bilinear")


def _mean(x: Tensor) -> Tensor:
    return x.flatten(1).mean(1)


def in_metres(log_depth: Tensor, batch: Examples, detach_fit: bool = False) -> tuple[Tensor, Tensor]:
    """The depth after stage 2, and for which samples there was a fit."""
    relative = resized(log_depth, batch.truth).exp()
    fit = fit_to_sensor(relative.detach() if detach_fit else relative, relative > 0, batch.clean, batch.confidence)
    return fit.apply(relative), fit.pixels >= MIN_FIT_PIXELS


def _truth_at_readings(batch: Examples) -> tuple[Tensor, Tensor]:
    """The truth's mean in each of the sensor's cells, and the cells where most of it is known."""
    covered = on_grid_of(batch.clean, batch.truth > 0)
    return on_grid_of(batch.clean, batch.truth) / covered.clamp(min=1e-3), covered > 0.5


def sensor_error(logit: Tensor, batch: Examples) -> Tensor:
    """L1 between the sensor-error head and the relative error of the readings that the network was given."""
    truth, known = _truth_at_readings(batch)
    target = (batch.sensor / truth.clamp(min=1e-3) - 1).abs().clamp(max=MAX_SENSOR_ERROR)
    predicted = on_grid_of(target, relative_sensor_error(logit))
    return losses.mean_over((predicted - target).abs(), known & (batch.sensor > 0))


def _near_side_of_edges(teacher: Maps, batch: Examples) -> Tensor:
    """The teacher stands in where the truth is unknown, since a scan's is masked around its edges."""
    teacher_depth, _ = in_metres(teacher["log_depth"][:, -1:], batch)
    depth = torch.where(batch.truth > 0, batch.truth, teacher_depth.clamp(min=0))
    near_edges = edges.dilate(edges.jumps(depth), _THIN_REACH)
    return near_edges & (depth < _THIN_RATIO * edges.dilate(depth, _THIN_REACH))


def _readings_to_follow(batch: Examples, recipe: OfMoge) -> Tensor:
    confident = is_confident(batch.clean, batch.confidence)
    if not recipe.agreeing_fidelity:
        return confident
    truth, known = _truth_at_readings(batch)
    agrees = (losses.log(truth) - losses.log(batch.clean)).abs() < _AGREEMENT
    return confident & (agrees | ~known)


def _metric_terms(log_depth: Tensor, teacher: Maps, batch: Examples, recipe: OfMoge) -> tuple[Maps, Tensor]:
    """The terms on depth in metres, and for which samples there was a fit. `log_depth` is [B, 1 + steps, ·, ·]."""
    truth = batch.truth
    unsure = F.interpolate(batch.confidence, truth.shape[2:]) < 2
    weights = (truth > 0) * torch.where(unsure, _LOW_CONFIDENCE_WEIGHT, 1.0)
    if log_depth.shape[1] > 1:  # only the refiner's steps count
        log_depth = log_depth[:, 1:]
        weights = weights * torch.where(_near_side_of_edges(teacher, batch), recipe.thin_weight, 1.0)
    steps = [in_metres(step, batch, recipe.detach_fit) for step in log_depth.split(1, 1)]
    fitted, has_fit = steps[-1]
    metric = torch.stack([losses.log_error(depth, truth, weights) for depth, _ in steps]).sum(0)
    terms = {
        "metric": recipe.metric_weight * metric,
        "geometric normal": torch.stack([losses.geometric_normal(depth, truth) for depth, _ in steps]).sum(0),
        "fidelity": losses.fidelity(fitted, batch.clean, _readings_to_follow(batch, recipe)),
        "edge jump": losses.edge_jump(fitted, truth),
    }
    if recipe.teacher_edges:
        teacher_depth = resized(teacher["log_depth"][:, -1:], truth).exp()
        terms["teacher edge"] = losses.teacher_edge(fitted, teacher_depth, resized(teacher["mask"], truth) > 0)
    return terms, has_fit


def objective(student: Maps, teacher: Maps, batch: Examples, recipe: OfMoge) -> Maps:
    """Each weighted term, summed over the samples that it counts for."""
    truth, last_step = batch.truth, student["log_depth"][:, -1:]
    log_depth = resized(last_step, truth)
    from_teacher = last_step - resized(teacher["log_depth"][:, -1:], last_step)
    rays = _mean((student["points"][:, :2] - resized(teacher["points"][:, :2], last_step)).abs())

    metric_terms, prompted = _metric_terms(student["log_depth"], teacher, batch, recipe)
    metric_terms["rays"] = rays
    metric_terms["gauge tie"] = _mean(from_teacher).abs()  # nothing else pins the scale that the fit takes out
    if "sensor_error" in student:
        metric_terms["sensor error"] = sensor_error(student["sensor_error"], batch)
    shape_terms = {
        "scale-shift invariant": losses.scale_shift_invariant(log_depth.exp(), truth),
        "gradient": losses.gradient(log_depth, truth),
        "local patches": losses.local_patches(log_depth, truth, batch.patches),
    }
    teacher_normal = edges.unit(resized(teacher["normal"], last_step))
    teacher_mask = resized(teacher["mask"], last_step).sigmoid()
    head_terms = {
        "normal head": _mean((edges.unit(student["normal"]) - teacher_normal).abs()),
        "mask": _mean(F.binary_cross_entropy_with_logits(student["mask"], teacher_mask, reduction="none")),
        "exact normal": losses.exact_normal(resized(student["normal"], truth), batch.normal),
    }
    supervised = prompted | (batch.exact & ~batch.replayed)
    groups = (
        (metric_terms, prompted),
        (shape_terms, supervised),
        (head_terms, torch.ones_like(supervised)),
        ({"distillation": rays + _mean(from_teacher.abs())}, ~supervised),
    )
    return {name: WEIGHTS[name] * (term * counts).sum() for terms, counts in groups for name, term in terms.items()}
