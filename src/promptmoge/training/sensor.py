"""The task that learns a sensor from pairs of its readings and the truth."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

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

_LAG = 2  # cells between the pairs whose correlation gives the noise's blur
_CORRELATION_RANGE = (0.02, 0.998)  # blurs from about 0.5 to 22 cells
_UNDECIDED = (0.1, 0.9)  # chances of high confidence between which the draw, and not the network, decides
_CONFIDENCE_WEIGHT = 0.3
_TOKENS = 1200  # only sets the default grid, which is ARKit's
_RANDOM_STREAM = 5


class Pair(NamedTuple):
    """On the sensor's grid."""

    start: Tensor  # [B, 1, h, w] the network's three inputs
    measured: Tensor  # [B, 1, h, w]
    photo: Tensor  # [B, 3, h, w]
    log_ratio: Tensor  # [B, 1, h, w] ln(sensor / start)
    confidence: Tensor  # [B, 1, h, w] int64
    known: Tensor  # [B, 1, h, w] where there is both a reading and the truth

    def to(self, device: torch.device) -> "Pair":
        return Pair(*(tensor.to(device) for tensor in self))


@dataclass(frozen=True)
class Pairs(Dataset[Pair]):
    recipe: Sensor
    share: range
    held_out: bool = False

    def __getitem__(self, step: int) -> Pair:
        return default_collate([self._pair(step * self.recipe.batch_size + place) for place in self.share])

    def _pair(self, place: int) -> Pair:
        rng = np.random.default_rng([self.recipe.seed, _RANDOM_STREAM, place])
        source, _ = source_of(self.recipe, _TOKENS)
        data, sample = pool_for(source, self.held_out, 0).draw(rng)
        if sample.sensor is None or data.truth == "sensor":
            raise InputError(f"{data.name}: a sensor is learned from frames that have both its readings and the truth")
        maps = [sample.truth, sample.image, *sample.sensor]
        portrait = sample.truth.shape[0] > sample.truth.shape[1]
        if portrait != (source.grid[0] > source.grid[1]):
            maps = [x.swapaxes(0, 1) for x in maps]
        flips = np.s_[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
        truth, image, depth, confidence = (np.ascontiguousarray(x[flips]) for x in maps)

        def on_grid(values: np.ndarray) -> np.ndarray:
            return cv2.resize(values, source.grid[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

        depth = on_grid(depth)
        if data.calibration:  # takes the range bias out, as for the real prompts that the draws are mixed with
            depth = calibrate(depth, data.calibration)
        lattice = INTEGRATED_BEAMS if self.recipe.form == "beams" else None
        start, measured, photo = network_inputs(rng, truth, image, source.grid, lattice)
        return Pair(
            start,
            measured,
            photo,
            log_ratio=(torch.from_numpy(depth).clamp(min=1e-3) / start).log(),
            confidence=torch.from_numpy(on_grid(confidence))[None].long(),
            known=torch.from_numpy((on_grid(truth) > 0) & (depth > 0))[None],
        )


def _blur_of(field: Tensor, known: Tensor) -> float:
    """The Gaussian blur, in cells, that makes white noise as correlated over `_LAG` cells as this field is.

    The correlation comes from how often two signs differ (the arcsine law), which outliers do not sway.
    """
    both_known = known[..., _LAG:] & known[..., :-_LAG]
    signs_differ = (field[..., _LAG:] > 0) != (field[..., :-_LAG] > 0)
    share = float(signs_differ[both_known].float().mean().nan_to_num(0.5))
    correlation = np.clip(math.cos(math.pi * share), *_CORRELATION_RANGE)
    return round(_LAG / 2 / math.sqrt(-math.log(correlation)), 2)


def _likelihood_terms(answer: Answer, pair: Pair) -> dict[str, Tensor]:
    """The negative log likelihood of the readings under the Laplace mixture, and of their confidence."""
    log_weights, shifts, scales = answer.given(pair.confidence)
    log_densities = log_weights - (pair.log_ratio - shifts).abs() / scales - (2 * scales).log()  # [B, 2, h, w]
    cross_entropy = F.cross_entropy(answer.confidence, pair.confidence[:, 0], reduction="none")[:, None]
    return {
        "depth": -mean_over(log_densities.logsumexp(1, keepdim=True), pair.known).mean(),
        "confidence": _CONFIDENCE_WEIGHT * mean_over(cross_entropy, pair.known).mean(),
    }


class SensorTask(Task):
    model: SensorModel

    def __init__(self, recipe: Sensor, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        self.model = SensorModel(SensorConfig(recipe.form, recipe.width)).to(self.device)
        self.precision = pick_precision(None, self.device)
        self.batches = Pairs(recipe, distributed.share(recipe.batch_size))
        self.validation = Pairs(recipe, range(recipe.validation_frames), held_out=True)[0].to(self.device)
        self.optimise_only([(self.model.parameters(), recipe.learning_rate)])

    def _answer(self, pair: Pair) -> Answer:
        with computing_in(self.precision, self.device):
            return self.model(pair.start, pair.measured, pair.photo)

    def losses(self, batch: Pair, step: int) -> dict[str, Tensor]:
        batch = batch.to(self.device)
        return _likelihood_terms(self._answer(batch), batch)

    def validate(self) -> dict[str, float]:
        """Also measures how far what the network cannot explain is correlated, which its draws then copy."""
        pair = self.validation
        answer = self._answer(pair)
        confident = pair.confidence == 2
        chance = answer.confidence.softmax(1)[:, 2:]
        undecided = pair.known & (chance > _UNDECIDED[0]) & (chance < _UNDECIDED[1])
        blurs = {
            "noise_blur": _blur_of(pair.log_ratio - answer.shifts[:, :1], pair.known & confident),
            "confidence_blur": _blur_of(confident.float() - chance, undecided),
        }
        return {name: round(float(term), 4) for name, term in _likelihood_terms(answer, pair).items()} | blurs

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        """With the blurs of the latest validation. A run always ends with one."""
        if record["history"]:
            latest = record["history"][-1]
            blurs = {name: latest[name] for name in ("noise_blur", "confidence_blur")}
            self.model.config = replace(self.model.config, **blurs)
        save_model(folder, self.model, record)
