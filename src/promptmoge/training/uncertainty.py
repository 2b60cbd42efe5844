"""The task that gives a finished S its error heads."""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.datasets.rendered import UNSEEN
from promptmoge.evaluation.cases import FROM_TRUTH
from promptmoge.inference.loading import PACKAGED
from promptmoge.inference.pipeline import infer
from promptmoge.models.attachment.attach import on_grid_of
from promptmoge.models.precision import computing_in
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.uncertainty import ErrorHeads
from promptmoge.models.store import read_kind
from promptmoge.simulation.photo import photograph
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.rendered import Batch, rendered_frame
from promptmoge.training.small import OnCrops
from promptmoge.training.small_recipes import Errors

COVERED = 0.9
# Rendered surfaces are perfectly smooth, but no real one is known better than this share of its depth.
_ROUGHNESS = 0.001
_BINS = 12


def _roughened(error: Tensor) -> Tensor:
    return torch.hypot(error, error.new_tensor(_ROUGHNESS))


def _surprise(error: Tensor, log_expected: Tensor) -> Tensor:
    """Laplace's negative log likelihood, which is least where the expected error is the mean one."""
    return (error * torch.exp(-log_expected.clamp(min=-8)) + log_expected).flatten(1).mean(1)


class ErrorsTask(OnCrops):
    scale_error = 0.003  # no network can remove this, but its bound must allow for it

    def __init__(self, recipe: Errors, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        self.source = recipe.start_from or PACKAGED
        self.model = model = read_kind(self.source, SmallModel)
        model.errors = self.heads = model.errors or ErrorHeads(*model.config.widths[:2])
        model.config = replace(model.config, error_heads=True)
        model.to(self.device)
        self.optimise_only([(self.heads.parameters(), recipe.learning_rate)])

    def _measure(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The model's error and the log of what its head expects; then the same for the sensor."""
        with torch.no_grad():
            error, result = self.error(batch)
        with computing_in(self.precision, self.device):
            expected = self.heads(result)
        depth, log_truth = batch.depth.to(self.device), batch.log_truth.to(self.device)
        of_sensor = F.interpolate(expected.sensor, depth.shape[2:], mode="bilinear") * (depth > 0)
        sensor_error = (depth / on_grid_of(depth, log_truth.exp()) - 1).abs() * (depth > 0)
        of_model = F.interpolate(expected.model, error.shape[2:], mode="bilinear")
        return _roughened(error), of_model, sensor_error + _ROUGHNESS, of_sensor

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        error, expected, *sensor = self._measure(batch)
        return {"model": _surprise(error, expected).mean(), "sensor": 0.3 * _surprise(*sensor).mean()}

    def _pixels(self, numbers: range) -> tuple[Tensor, Tensor]:
        """Logs of the true and the expected error, sorted by the second, on whole frames with ordinary sensors.

        Training crops are picked for their outlines and faults, and would make the bound too wide.
        """
        rng, pairs = np.random.default_rng(numbers.start), []
        for number, (kind, sense) in product(numbers, FROM_TRUTH.items()):
            image, truth = rendered_frame((UNSEEN, 6, number), self.photos)
            depth, confidence = sense(rng, truth)
            depth = depth * rng.lognormal(0, self.scale_error * (kind == "phone"))
            out = infer(self.model, photograph(rng, image), depth, confidence, outputs=("depth", "uncertainty"))
            ours, expected = (x.cpu()[::8, ::8].flatten() for x in out.values())
            error = torch.from_numpy(truth[::8, ::8]).flatten() / ours - 1
            pairs.append(torch.stack([_roughened(error), expected / ours]))
        errors, expected = torch.cat(pairs, 1).log()
        return errors[expected.argsort()], expected.sort().values

    def validate(self) -> dict[str, float]:
        """Calibrates on half the scenes, by a line through the 90 % errors of equal bins; checks on the rest."""
        half = (self.recipe.validation_batches + 1) // 2
        self.heads.calibration.copy_(torch.tensor([1, 0]))
        self.model.eval().precision = self.precision
        (errors, expected), held_out = self._pixels(range(half)), self._pixels(range(half, 2 * half))
        self.model.train()
        centres = torch.stack([part.mean() for part in expected.chunk(_BINS)])
        bounds = torch.stack([part.quantile(COVERED) for part in errors.chunk(_BINS)])
        slope = torch.cov(torch.stack([centres, bounds]))[0, 1] / (centres.var() + 1e-6)
        offset = (errors - slope * expected).quantile(COVERED)
        self.heads.calibration.copy_(torch.stack([slope, offset]))
        errors, expected = held_out
        return {"covered": round(float((errors <= slope * expected + offset).float().mean()), 4)}
