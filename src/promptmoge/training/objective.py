"""The report's table of losses: which term counts for which sample, and by how much."""

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry import edges
from promptmoge.models.attachment.attach import fit_to_sensor, on_grid_of
from promptmoge.models.attachment.fit import MIN_FIT_PIXELS
from promptmoge.models.attachment.prompt import is_confident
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
_AGREES = 0.05  # in log depth
Maps = dict[str, Tensor]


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
    total, cover = (on_grid_of(batch.clean, x) for x in (batch.truth, (batch.truth > 0).float()))
    return total / cover.clamp(min=1e-3), cover > 0.5


def _prompted_terms(log_depth: Tensor, theirs: Maps, batch: Examples, recipe: OfMoge) -> tuple[Maps, Tensor]:
    truth, refined = batch.truth, log_depth.shape[1] > 1
    weights = (truth > 0) * torch.where(F.interpolate(batch.confidence, truth.shape[2:]) < 2, 4.0, 1.0)
    if refined:
        # From the teacher too, since a scan's truth is masked around its edges.
        outlined = torch.where(truth > 0, truth, in_metres(theirs["log_depth"][:, -1:], batch)[0].clamp(min=0))
        thin = edges.dilate(edges.jumps(outlined), 3) & (outlined < 0.9 * edges.dilate(outlined, 3))
        weights = weights * torch.where(thin, recipe.thin_weight, 1.0)
    steps = [in_metres(step, batch, recipe.detach_fit) for step in log_depth[:, refined:].split(1, 1)]
    (fitted, prompted), trusted = steps[-1], is_confident(batch.clean, batch.confidence)
    if recipe.agreeing_fidelity:
        there, known = _truth_at_readings(batch)
        trusted &= ~known | ((losses.log(there) - losses.log(batch.clean)).abs() < _AGREES)
    teacher, visible = resized(theirs["log_depth"][:, -1:], truth).exp(), resized(theirs["mask"], truth) > 0
    return {
        "metric": torch.stack([losses.log_error(depth, truth, weights) for depth, _ in steps]).sum(0),
        "geometric normal": torch.stack([losses.geometric_normal(depth, truth) for depth, _ in steps]).sum(0),
        "fidelity": losses.fidelity(fitted, batch.clean, trusted),
        "edge jump": losses.edge_jump(fitted, truth),
        "teacher edge": losses.teacher_edge(fitted, teacher, visible),
    }, prompted


def objective(ours: Maps, theirs: Maps, batch: Examples, recipe: OfMoge) -> Maps:
    """Each weighted term, summed over the samples. `ours` and `theirs` are the student's maps and the teacher's."""
    truth, last = batch.truth, ours["log_depth"][:, -1:]
    log_depth, from_teacher = resized(last, truth), last - resized(theirs["log_depth"][:, -1:], last)
    rays = _mean((ours["points"][:, :2] - resized(theirs["points"][:, :2], last)).abs())
    if_prompted, prompted = _prompted_terms(ours["log_depth"], theirs, batch, recipe)
    if_prompted |= {"rays": rays, "gauge tie": _mean(from_teacher).abs()}
    if "sensor_error" in ours:
        there, known = _truth_at_readings(batch)
        target = (batch.sensor / there.clamp(min=1e-3) - 1).abs().clamp(max=0.5)
        guess = on_grid_of(target, 0.5 * ours["sensor_error"].sigmoid())
        if_prompted["sensor error"] = losses.mean_over((guess - target).abs(), known & (batch.sensor > 0))
    if_shaped = {
        "scale-shift invariant": losses.scale_shift_invariant(log_depth.exp(), truth),
        "gradient": losses.gradient(log_depth, truth),
        "local patches": losses.local_patches(log_depth, truth, batch.patches),
    }
    normal, mask = edges.unit(resized(theirs["normal"], last)), resized(theirs["mask"], last).sigmoid()
    always = {
        "normal head": _mean((edges.unit(ours["normal"]) - normal).abs()),
        "mask": _mean(F.binary_cross_entropy_with_logits(ours["mask"], mask, reduction="none")),
        "exact normal": losses.exact_normal(resized(ours["normal"], truth), batch.normal),
    }
    shaped = prompted | (batch.exact & ~batch.replayed)
    groups = [(if_prompted, prompted), (if_shaped, shaped), (always, torch.ones_like(shaped))]
    groups.append(({"distillation": rays + _mean(from_teacher.abs())}, ~shaped))
    return {name: WEIGHTS[name] * (term * counts).sum() for terms, counts in groups for name, term in terms.items()}
