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
from promptmoge.models.precision import computing_in
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import guide_of
from promptmoge.models.small.preparation import prepare
from promptmoge.models.small.uncertainty import ErrorHeads
from promptmoge.models.store import read_kind
from promptmoge.simulation.photo import photograph
from promptmoge.training.crops import Batch
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.rendered import rendered_frame
from promptmoge.training.small import OnCrops, masked_mean
from promptmoge.training.small_recipes import Errors

COVERED = 0.9
# Rendered surfaces are perfectly smooth, but no real one is known better than this share of its depth.
_ROUGHNESS = 0.001
_MIN_LOG_ERROR = -8.0
_SENSOR_WEIGHT = 0.3
_BINS = 12
_CALIBRATION_STRIDE = 8  # neighbouring pixels say much the same


def _roughened(error: Tensor) -> Tensor:
    return torch.hypot(error, error.new_tensor(_ROUGHNESS))


def laplace_loss(error: Tensor, log_expected: Tensor, known: Tensor) -> Tensor:
    """The negative log likelihood, which is least where the expected error is the mean one."""
    log_expected = F.interpolate(log_expected, error.shape[2:], mode="bilinear")
    return masked_mean(error * torch.exp(-log_expected.clamp(min=_MIN_LOG_ERROR)) + log_expected, known).mean()


def fit_calibration(log_errors: Tensor, log_expected: Tensor) -> tuple[Tensor, Tensor]:
    """Slope and offset from [N] expected errors to the 90 % bound: a line through the quantiles of equal bins."""
    bins = log_expected.argsort().chunk(_BINS)
    centres = torch.stack([log_expected[members].mean() for members in bins])
    bounds = torch.stack([log_errors[members].quantile(COVERED) for members in bins])
    slope = torch.cov(torch.stack([centres, bounds]))[0, 1] / (centres.var() + 1e-6)
    return slope, (log_errors - slope * log_expected).quantile(COVERED)


class ErrorsTask(OnCrops):
    """The heads learn the local error alone. No crop shows what a whole frame shares, so `sensor_error` adds that."""

    def __init__(self, recipe: Errors, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        self.recipe = recipe
        self.source = recipe.start_from or PACKAGED
        self.model = read_kind(self.source, SmallModel)
        self.heads = self.model.errors or ErrorHeads(*self.model.config.widths[:2])
        self.model.errors = self.heads
        self.model.config = replace(self.model.config, error_heads=True)
        self.model.to(self.device)
        self.optimise_only([(self.heads.parameters(), recipe.learning_rate)])

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        with torch.no_grad():
            error, known, result = self.error(batch)
        with computing_in(self.precision, self.device):
            expected = self.heads(result)
        depth, truth = batch.depth.to(self.device), batch.truth.to(self.device)
        grid = (depth.shape[2], depth.shape[3])
        coverage = F.adaptive_avg_pool2d(known.float(), grid)
        cell_truth = F.adaptive_avg_pool2d(truth, grid) / coverage.clamp(min=1e-3)
        comparable = (depth > 0) & (coverage > 0.5)
        sensor_error = (depth / cell_truth - 1).abs().where(comparable, 0) + _ROUGHNESS
        return {
            "model": laplace_loss(_roughened(error), expected.model, known),
            "sensor": _SENSOR_WEIGHT * laplace_loss(sensor_error, expected.sensor, comparable),
        }

    def _frame_errors(self, image: np.ndarray, depth: np.ndarray, confidence: np.ndarray, truth: np.ndarray) -> Tensor:
        """[2, N] logs of the true and the expected error, at some of a frame's pixels."""
        photo = torch.from_numpy(image).permute(2, 0, 1)[None]
        prompt = prepare(self.model.config, photo, *(torch.from_numpy(x)[None, None] for x in (depth, confidence)))
        photo, *readings = (x.to(self.device) for x in (photo, prompt.depth, prompt.confidence))
        with computing_in(self.precision, self.device):
            result = self.model.run(guide_of(photo, depth.shape, prompt.split), *readings)
            expected = F.interpolate(self.heads(result).model, truth.shape, mode="bilinear")
        error = _roughened(torch.from_numpy(truth).to(self.device) / result.depth(photo) - 1).log()
        return torch.cat([error, expected])[..., ::_CALIBRATION_STRIDE, ::_CALIBRATION_STRIDE].flatten(1).cpu()

    def _errors(self, numbers: range) -> tuple[Tensor, Tensor]:
        """`_frame_errors` of whole frames with ordinary sensors.

        Training crops are picked for their edges and faults, and would make the bound too wide.
        """
        rng, frames = np.random.default_rng(numbers.start), []
        for number, simulate in product(numbers, FROM_TRUTH.values()):
            image, truth = rendered_frame((UNSEEN, 6, number), self.photos)
            depth, confidence = simulate(rng, truth)
            frames.append(self._frame_errors(photograph(rng, image), depth, confidence, truth))
        errors, expected = torch.cat(frames, 1)
        return errors, expected

    def validate(self) -> dict[str, float]:
        """Calibrates on half the scenes, and checks on the rest."""
        half = (self.recipe.validation_batches + 1) // 2
        self.model.eval()
        errors, expected = self._errors(range(half))
        held_out_errors, held_out_expected = self._errors(range(half, 2 * half))
        self.model.train()

        slope, offset = fit_calibration(errors, expected)
        self.heads.calibration.copy_(torch.stack([slope, offset]))
        is_covered = held_out_errors <= slope * held_out_expected + offset
        return {"covered": round(float(is_covered.float().mean()), 4)}
