"""The task that makes S."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from promptmoge.datasets.rendered import UNSEEN
from promptmoge.geometry.edges import AXES, pairs
from promptmoge.models.cuda_graph import Graphed
from promptmoge.models.precision import computing_in, pick_precision
from promptmoge.models.sensor import SensorModel
from promptmoge.models.small.layers import Pass
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import SmallConfig, can_split, guide_of
from promptmoge.models.store import read_kind, read_record, save_model
from promptmoge.simulation import learned
from promptmoge.simulation.textures import find_photos
from promptmoge.training.crops import Batch
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.muon import Muon
from promptmoge.training.real_pairs import RealCrops, real_frames
from promptmoge.training.rendered import RenderedCrops
from promptmoge.training.small_recipes import OnCropsRecipe, Small
from promptmoge.training.task import Task
from promptmoge.types.exceptions import InputError

_BASELINE_FLOOR = 0.002  # under interpolation's error, or a bare wall would outweigh everything
_GRADIENT_WEIGHT = 0.35  # for each axis
_DECAY_SHARE = 0.8  # of the run, over which the rate falls linearly to nothing
_HOLED_SHARE = 0.15  # of a crop's cells with no reading, above which it is validated under "holes"


def masked_mean(values: Tensor, known: Tensor) -> Tensor:
    """[B] means of [B, 1, H, W] over the known pixels."""
    return (values * known).sum((1, 2, 3)) / known.sum((1, 2, 3)).clamp(min=1)


def _gradient_error(error: Tensor, known: Tensor) -> Tensor:
    """[B] the gradient-matching loss over two pixels, which keeps surfaces smooth and so their normals right."""
    error, known = error[..., ::2, ::2].contiguous(), known[..., ::2, ::2]
    terms = [masked_mean(error.diff(dim=axis).abs(), torch.logical_and(*pairs(known, axis))) for axis in AXES]
    return terms[0] + terms[1]


@dataclass(frozen=True)
class _Mixture(Dataset[Batch]):
    rendered: RenderedCrops
    real: RealCrops
    real_share: float

    def __getitem__(self, step: int) -> Batch:
        """Real steps are spread evenly among the others."""
        is_real = int((step + 1) * self.real_share) > int(step * self.real_share)
        return self.real[step] if is_real else self.rendered[step]


class OnCrops(Task):
    """What training S and training its error heads share."""

    model: SmallModel

    def __init__(self, recipe: OnCropsRecipe, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        self.source = recipe.start_from
        self.precision = pick_precision(None, distributed.device)
        self.photos = find_photos(recipe.textures) if recipe.textures else ()
        shape, share = (recipe.batch_size, recipe.cells), distributed.share(recipe.batch_size)
        sensor = partial(learned.draw, read_kind(recipe.sensor, SensorModel)) if recipe.sensor else None
        streams = max(recipe.workers, 1)
        rendered = RenderedCrops(recipe.seed, *shape, streams, self.photos, share, sensor, recipe.crops_per_frame)
        self.batches = rendered
        if recipe.data:
            training = partial(real_frames, recipe.data, held_out=False)
            training()  # refuses unfit data now, and reconstructs each scan before any worker starts
            self.batches = _Mixture(rendered, RealCrops(training, recipe.seed, *shape, share), recipe.real_share)

    def error(self, batch: Batch) -> tuple[Tensor, Tensor, Pass]:
        """The error in log depth on the truth's grid, where that is known, and the network's result."""
        photo, depth, confidence, truth = (tensor.to(self.device) for tensor in batch[:4])
        guide = guide_of(photo, depth.shape[2:], can_split(photo.shape[2:], depth.shape[2:]))
        with computing_in(self.precision, self.device):
            result = self.model.run(guide, depth, confidence)
        stride = photo.shape[3] // truth.shape[3]
        scored_pixels = photo[..., stride // 2 :: stride, stride // 2 :: stride]
        known = truth > 0
        return result.log_depth(scored_pixels) - truth.where(known, result.scale).log(), known, result

    def result(self) -> SmallModel:
        return self.model

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        earlier = {"after": read_record(self.source)} if self.source else {}
        save_model(folder, self.result(), record | earlier)


class SmallTask(OnCrops):
    def __init__(self, recipe: Small, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        self.recipe = recipe
        numbers = range(recipe.validation_batches if distributed.is_main_process else 0)
        unseen = RenderedCrops(UNSEEN, recipe.batch_size, recipe.cells, photos=self.photos)
        self.validation = [unseen[8 * number] for number in numbers]  # far apart, so that their frames differ
        held_out = RealCrops(partial(real_frames, recipe.data, held_out=True), UNSEEN, recipe.batch_size, recipe.cells)
        self.real_validation = [held_out[number] for number in numbers] if recipe.data else []
        self.start: SmallModel | None = None
        if recipe.start_from:
            model = read_kind(recipe.start_from, SmallModel)
            model.errors = None  # they would no longer fit
            # It also takes today's choice of grids, which the crops follow.
            model.config = SmallConfig(model.config.widths, model.config.review_width, sharpness=model.config.sharpness)
            self.start = deepcopy(model)
        else:
            model = SmallModel(SmallConfig(recipe.widths, review_width=3 * recipe.widths[0] // 4))
        if recipe.cuda_graphs and self.device.type != "cuda":
            raise InputError("cuda_graphs needs a CUDA device")
        self._adopt(model)
        self._graphed = Graphed(self._backward_of_tensors, self.device) if recipe.cuda_graphs else None

    def _adopt(self, model: SmallModel) -> None:
        """Muon takes the spatial kernels, and AdamW the rest."""
        self.model = model.to(self.device)
        spatial = [p for p in model.parameters() if p.ndim == 4 and p.shape[-1] > 1]
        rest = [p for p in model.parameters() if p.ndim < 4 or p.shape[-1] == 1]
        rate = self.recipe.learning_rate
        self.optimisers = [
            Muon(spatial, rate, getattr(torch, self.precision), self.recipe.cuda_graphs),
            torch.optim.AdamW(rest, rate, betas=(0.9, 0.99), weight_decay=0),
        ]

    def resume(self, states: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The checkpoint decides the last block's width, which the recipe does not record."""
        review_width = len(states[0]["boundary_head.review.first.bias"])
        self._adopt(SmallModel(replace(self.model.config, review_width=review_width)))
        return states

    @torch.no_grad()
    def result(self) -> SmallModel:
        """Weight interpolation between the fine-tuned model and its start (Wortsman et al.'s WiSE-FT)."""
        if self.start is None or not self.recipe.kept_share:
            return self.model
        mixed = deepcopy(self.model)
        for tuned, start in zip(mixed.parameters(), self.start.parameters(), strict=True):
            tuned.lerp_(start.to(tuned), self.recipe.kept_share)
        return mixed

    def rate_factor(self, step: int) -> float:
        return min((step + 1) / self.warm_up, 1, (1 - step / self.recipe.steps) / _DECAY_SHARE)

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """L1 on log depth and on its gradients, as a share of interpolation's error on the same crop."""
        error, known, _ = self.error(batch)
        terms = {"depth": masked_mean(error.abs(), known), "slopes": _GRADIENT_WEIGHT * _gradient_error(error, known)}
        baseline = batch.baseline.to(self.device) + _BASELINE_FLOOR
        return {name: (term / baseline).mean() for name, term in terms.items()}

    def _backward_of_tensors(self, *tensors: Tensor) -> dict[str, Tensor]:
        return super().backward(Batch(*tensors), step=0)  # the loss is the same at every step

    def backward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        return self._graphed(*batch) if self._graphed else super().backward(batch, step)

    def validate(self) -> dict[str, float]:
        """Error as a share of interpolation's: on unseen scenes with and without holes, and on held-out real frames."""
        totals = {name: np.zeros(2) for name in ("dense", "holes", "real")}
        for batches, is_real in ((self.validation, False), (self.real_validation, True)):
            for batch in batches:
                error, known, _ = self.error(batch)
                errors = masked_mean(error.abs(), known).cpu()
                for depth, *both_errors in zip(batch.depth, errors, batch.baseline, strict=True):
                    is_holed = (depth == 0).float().mean() > _HOLED_SHARE
                    totals["real" if is_real else "holes" if is_holed else "dense"] += list(map(float, both_errors))
        return {name: round(float(error / baseline), 4) for name, (error, baseline) in totals.items() if baseline}
