"""`train errors`: gives a finished model its two error heads. They read frozen features, so no depth changes."""

from dataclasses import replace
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.inference.pipeline import infer
from promptmoge.models.contract import DepthModel
from promptmoge.models.moge.config import ERROR_HEADS, sensor_error_head
from promptmoge.models.moge.model import MogeModel, filled
from promptmoge.models.store import save_model
from promptmoge.simulation import sensor
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import Examples, source_of
from promptmoge.training.mixture import pool_for
from promptmoge.training.objective import WEIGHTS, in_metres, sensor_error
from promptmoge.training.paper import OnExamples, error_head_widths, start_error_head
from promptmoge.training.recipes import MogeErrors, Recipe
from promptmoge.training.small_recipes import Errors
from promptmoge.training.task import Task
from promptmoge.training.uncertainty import ErrorsTask, fit_calibration, laplace_loss
from promptmoge.types.exceptions import FitError, InputError

_MIN_ERROR = 0.001  # of the depth: a rendered surface is perfectly smooth, but no real one is known better
_CALIBRATION_PIXELS = 4096  # of each frame; neighbours say much the same
_RANDOM_STREAM = 7


def with_error_heads(model: MogeModel) -> MogeModel:
    """Adds the heads that the model lacks, and shares its encoder.

    A new head stops a level short of the neck. The fast path folds every reader of the finest level into one
    convolution, so another reader there would change how the depth is rounded.
    """
    config = model.config
    head = sensor_error_head(config.neck, len(config.neck.widths) - 1, error_head_widths(config))
    added = {name: head for name in ERROR_HEADS if name not in config.heads}
    extended = MogeModel(replace(config, heads=config.heads | added), model.encoder)
    extended.load_state_dict(extended.state_dict() | model.state_dict())
    for name in added:
        start_error_head(extended, name)
        nn.init.zeros_(extended.heads[name].get_parameter(f"outputs.{len(head.widths) - 1}.weight"))
    return extended


def _relative_error(depth: Tensor, truth: Tensor) -> Tensor:
    return torch.hypot(truth / depth.clamp(min=1e-3) - 1, depth.new_tensor(_MIN_ERROR))


class MogeErrorsTask(OnExamples):
    refine_steps = 1  # as `infer` has by default

    def __init__(self, model: MogeModel, recipe: MogeErrors, distributed: DistributedContext) -> None:
        if model.config.prompt is None:
            raise InputError("error heads need a prompted model, such as L, A or B")
        torch.manual_seed(recipe.seed)
        super().__init__(with_error_heads(model), replace(recipe, validation_frames=1), distributed, True)
        self.calibration_frames = recipe.validation_frames
        self.source, _ = source_of(recipe, self.tokens)
        self.model.eval()
        for data, _ in pool_for(self.source, False, 0).frames:
            if data.truth == "sensor":  # the bound would hold the sensor's own readings, and not the truth
                raise InputError(f"{data.name}: its own readings are no truth, so it cannot show a model its error")
        heads = nn.ModuleList(self.model.heads[name] for name in ERROR_HEADS)
        self.optimise_only([(heads.parameters(), recipe.learning_rate)])

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        readings, confidence = filled(batch.sensor, batch.confidence)  # as `infer` gives them
        batch = batch.to(self.device)
        maps = self.run(batch._replace(sensor=readings.to(self.device), confidence=confidence.to(self.device)))
        depth, has_fit = in_metres(maps["log_depth"][:, -1:], batch)
        known = (batch.truth > 0) & has_fit.view(-1, 1, 1, 1)
        error = _relative_error(depth, batch.truth).clamp(max=1)  # so that a few wild pixels cannot rule a batch
        return {
            "model": laplace_loss(error, maps["model_error"], known),
            "sensor": WEIGHTS["sensor error"] * sensor_error(maps["sensor_error"], batch).mean(),
        }

    def _frame_errors(self, place: int) -> Tensor:
        """[2, N] logs of the true error and of the bound, at some pixels of a whole, undamaged, held-out frame."""
        rng = np.random.default_rng([self.recipe.seed, _RANDOM_STREAM, place])
        data, sample = pool_for(self.source, True, place).draw(rng)
        reading = sample.sensor or sensor.arkit(rng, sensor.densified(sample.truth), self.source.grid)
        try:
            out = infer(self.model, sample.image, *reading, num_tokens=self.tokens, calibration_lut=data.calibration)
        except FitError:
            return torch.empty(2, 0)
        if out.report.matches_photo is False:  # `infer` then widens the bound by itself
            return torch.empty(2, 0)
        maps = torch.stack([out["depth"], out["uncertainty"]]).cpu()
        depth, bound = F.interpolate(maps[None], sample.truth.shape, mode="nearest-exact")[0].flatten(1)
        truth = torch.from_numpy(sample.truth).flatten()
        usable = ((truth > 0) & depth.isfinite()).nonzero()[:, 0].numpy()
        chosen = rng.choice(usable, _CALIBRATION_PIXELS) if len(usable) else usable
        return torch.stack([_relative_error(depth, truth), bound / depth])[:, chosen].log()

    def _errors(self, places: range) -> Tensor:
        errors = torch.cat([self._frame_errors(place) for place in places], 1)
        if not errors.numel():
            raise InputError("no held-out frame could be fitted to metres, so the error heads cannot be calibrated")
        return errors

    def validate(self) -> dict[str, float]:
        """Calibrates on half the frames, and checks on the rest."""
        half = (self.calibration_frames + 1) // 2
        calibration = self.model.error_calibration
        calibration.copy_(torch.tensor([1.0, 0.0]))  # so that `infer` gives the head's own expectation
        errors, expected = self._errors(range(half))
        calibration.copy_(torch.stack(fit_calibration(errors, expected)))
        errors, bounds = self._errors(range(half, 2 * half))
        return {"covered": round(float((errors <= bounds).float().mean()), 4)}

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        """Only once calibrated: until then the bound would mean nothing."""
        if record["history"]:
            save_model(folder, self.model, record)


@singledispatch
def errors_task(
    model: DepthModel, of_small: Errors, of_moge: MogeErrors, distributed: DistributedContext
) -> tuple[Task, Recipe]:
    """The task for this model's family, with the one of the two recipes that it follows."""
    return ErrorsTask(of_small, distributed), of_small


@errors_task.register
def _for_moge(
    model: MogeModel, of_small: Errors, of_moge: MogeErrors, distributed: DistributedContext
) -> tuple[Task, Recipe]:
    return MogeErrorsTask(model, of_moge, distributed), of_moge
