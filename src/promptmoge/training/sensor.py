"""The task that learns a sensor from pairs of its readings and the truth."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from promptmoge.models.precision import computing_in, pick_precision
from promptmoge.models.sensor import Answer, SensorConfig, SensorModel
from promptmoge.models.store import save_model
from promptmoge.simulation.learned import INTEGRATED_BEAMS, network_inputs
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import source_of
from promptmoge.training.losses import mean_over
from promptmoge.training.mixture import pool_for
from promptmoge.training.recipes import Sensor
from promptmoge.training.task import Task
from promptmoge.types.calibration import calibrate
from promptmoge.types.exceptions import InputError

_LAG = 2  # cells between the pairs whose likeness gives the noise's blur


@dataclass(frozen=True)
class Pairs(Dataset[list[Tensor]]):
    """The network's three inputs; then ln(sensor / start), the confidence, and where both are known."""

    recipe: Sensor
    share: range
    held_out: bool = False

    def __getitem__(self, step: int) -> list[Tensor]:
        return default_collate([self._pair(step * self.recipe.batch_size + place) for place in self.share])

    def _pair(self, place: int) -> list[Tensor]:
        rng, (source, _) = np.random.default_rng([self.recipe.seed, 5, place]), source_of(self.recipe, 1200)
        data, sample = pool_for(source, self.held_out, 0).draw(rng)
        if sample.sensor is None or data.truth == "sensor":
            raise InputError(f"{data.name}: a sensor is learned from frames that have both its readings and the truth")
        maps = [sample.truth, sample.image, *sample.sensor]
        if (sample.truth.shape[0] > sample.truth.shape[1]) != (source.grid[0] > source.grid[1]):
            maps = [x.swapaxes(0, 1) for x in maps]
        flips = np.s_[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
        truth, image, *readings = (np.ascontiguousarray(x[flips]) for x in maps)
        depth, confidence, known = (
            cv2.resize(x, source.grid[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for x in (*readings, truth)
        )
        # The table takes the range bias out, as it does for the real prompts that the draws are mixed with.
        depth = calibrate(depth, data.calibration) if data.calibration else depth
        inputs = network_inputs(
            rng, truth, image, source.grid, INTEGRATED_BEAMS if self.recipe.form == "beams" else None
        )
        log_ratio = (torch.from_numpy(depth).clamp(min=1e-3) / inputs[0]).log()
        return [
            *inputs,
            log_ratio,
            torch.from_numpy(confidence)[None].long(),
            torch.from_numpy((known > 0) & (depth > 0))[None],
        ]


def _blur_of(likeness: float) -> float:
    """The Gaussian that gives white noise this correlation over `_LAG` cells."""
    return round(_LAG / 2 / math.sqrt(-math.log(min(max(likeness, 0.02), 0.998))), 2)


def _likeness(field: Tensor, known: Tensor) -> float:
    """From how often cells `_LAG` apart fall on the same side of the median, which outliers do not sway."""
    pairs = known[..., _LAG:] & known[..., :-_LAG]
    differing = ((field[..., _LAG:] > 0) != (field[..., :-_LAG] > 0))[pairs].float().mean().nan_to_num(0.5)
    return math.cos(math.pi * float(differing))


class SensorTask(Task):
    model: SensorModel

    def __init__(self, recipe: Sensor, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        self.model = SensorModel(SensorConfig(recipe.form, recipe.width)).to(self.device)
        self.batches, self.precision = (
            Pairs(recipe, distributed.share(recipe.batch_size)),
            pick_precision(None, self.device),
        )
        self.validation = Pairs(recipe, range(recipe.validation_frames), held_out=True)[0]
        self.optimise_only([(self.model.parameters(), recipe.learning_rate)])

    def _answer(self, batch: list[Tensor]) -> tuple[Answer, list[Tensor]]:
        start, measured, photo, *targets = (x.to(self.device) for x in batch)
        with computing_in(self.precision, self.device):
            return self.model(start, measured, photo), targets

    def losses(self, batch: list[Tensor], step: int) -> dict[str, Tensor]:
        answer, (log_ratio, confidence, known) = self._answer(batch)
        log_weights, shifts, scales = answer.given(confidence)
        likelihood = (log_weights - (log_ratio - shifts).abs() / scales - (2 * scales).log()).logsumexp(1, keepdim=True)
        doubt = F.cross_entropy(answer.confidence, confidence[:, 0], reduction="none")[:, None]
        return {"depth": -mean_over(likelihood, known).mean(), "confidence": 0.3 * mean_over(doubt, known).mean()}

    def validate(self) -> dict[str, float]:
        """Also measures how far what the network cannot explain stays alike, which its draws then copy."""
        answer, (log_ratio, confidence, known) = self._answer(self.validation)
        chances = answer.confidence.softmax(1)
        undecided = known & (chances[:, 2:] > 0.1) & (chances[:, 2:] < 0.9)
        blurs = {
            "noise_blur": _blur_of(_likeness(log_ratio - answer.shifts[:, :1], known & (confidence == 2))),
            "confidence_blur": _blur_of(_likeness((confidence == 2).float() - chances[:, 2:], undecided)),
        }
        self.model.config = replace(self.model.config, **blurs)  # type: ignore[arg-type]
        return {name: round(float(term), 4) for name, term in self.losses(self.validation, 0).items()} | blurs

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        with torch.no_grad():
            self.validate()
        save_model(folder, self.model, record)
