"""The task that makes S."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from promptmoge.datasets.rendered import UNSEEN
from promptmoge.models.precision import computing_in, pick_precision
from promptmoge.models.small.layers import Pass
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import SmallConfig, can_split, guide_of
from promptmoge.models.store import read_kind, read_record, save_model
from promptmoge.simulation.textures import find_photos
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.rendered import Batch, RenderedCrops
from promptmoge.training.small_recipes import Small
from promptmoge.training.task import Task

_EASY = 0.002  # floor under interpolation's error, or a bare wall would outweigh everything
_SLOPE_WEIGHT = 0.7


class _ConvMuon(torch.optim.Muon):
    """PyTorch's Muon takes only matrices, so it is given views of the channels-last kernels."""

    def __init__(self, kernels: list[nn.Parameter], rate: float) -> None:
        self._kernels = kernels
        views = [kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for kernel in kernels]
        super().__init__(views, rate, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")

    def step(self, closure: Any = None) -> Any:
        for view, kernel in zip(self.param_groups[0]["params"], self._kernels, strict=True):
            view.grad = None if kernel.grad is None else kernel.grad.permute(0, 2, 3, 1).flatten(1)
        super().step(closure)


def _groups(weights: Mapping[str, Tensor]) -> tuple[list[str], list[str]]:
    """Names of the spatial kernels, for Muon, and of the rest."""
    spatial = [name for name, tensor in weights.items() if tensor.ndim == 4 and tensor.shape[-1] > 1]
    return spatial, [name for name in weights if name not in spatial]


class OnCrops(Task):
    """What training S and training its error heads share."""

    model: SmallModel
    scale_error = 0.0

    def __init__(self, recipe: Small, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        self.recipe, self.source, self.precision = recipe, recipe.start_from, pick_precision(None, distributed.device)
        self.photos, size = find_photos(recipe.textures) if recipe.textures else (), recipe.batch_size
        streams, share = max(recipe.workers, 1), distributed.share(size)
        self.batches = RenderedCrops(recipe.seed, size, recipe.cells, streams, self.photos, share, self.scale_error)

    def error(self, batch: Batch) -> tuple[Tensor, Pass]:
        """In log depth, on the truth's grid."""
        photo, depth, confidence, log_truth = (tensor.to(self.device) for tensor in batch[:4])
        with computing_in(self.precision, self.device):
            grid = depth.shape[2:]
            result = self.model.run(guide_of(photo, grid, can_split(photo.shape[2:], grid)), depth, confidence)
        stride = photo.shape[-1] // log_truth.shape[-1]
        return result.log_depth(photo[..., stride // 2 :: stride, stride // 2 :: stride]) - log_truth, result

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        save_model(folder, self.model, record | ({"after": read_record(self.source)} if self.source else {}))


def without_heads(model: SmallModel) -> SmallModel:
    model.errors, model.config = None, replace(model.config, error_heads=False)
    return model


class SmallTask(OnCrops):
    def __init__(self, recipe: Small, distributed: DistributedContext) -> None:
        super().__init__(recipe, distributed)
        unseen = RenderedCrops(UNSEEN, recipe.batch_size, recipe.cells, photos=self.photos)
        self.validation = [
            unseen[8 * number] for number in range(recipe.validation_batches * distributed.is_main_process)
        ]
        if recipe.start_from:  # its error heads would no longer fit
            self._adopt(without_heads(read_kind(recipe.start_from, SmallModel)))
        else:
            self._adopt(SmallModel(SmallConfig(recipe.widths, 3 * recipe.widths[0] // 4)))

    def _adopt(self, model: SmallModel) -> None:
        self.model, rate = model.to(self.device), self.recipe.learning_rate
        spatial, rest = ([model.get_parameter(name) for name in names] for names in _groups(model.state_dict()))
        self.optimisers = [
            _ConvMuon(spatial, rate),
            torch.optim.AdamW(rest, rate, betas=(0.9, 0.99), weight_decay=0, foreach=True),
        ]

    def resume(self, states: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The checkpoint decides the last block's width, which the recipe does not record."""
        review_width = len(states[0]["boundary_head.review.first.bias"])
        self._adopt(SmallModel(replace(self.model.config, review_width=review_width)))
        return states

    def rate_factor(self, step: int) -> float:
        return min((step + 1) / self.warm_up, 1, (1 - step / self.recipe.steps) / 0.8)

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """L1 on log depth and on its slopes, which keeps surfaces smooth, as a share of interpolation's error."""
        error, _ = self.error(batch)
        sparse = error[..., ::2, ::2].contiguous()
        slopes = sum(sparse.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3))
        terms = {"depth": error.abs().mean((1, 2, 3)), "slopes": _SLOPE_WEIGHT / 2 * slopes}
        return {name: (term / (batch.baseline.to(self.device) + _EASY)).mean() for name, term in terms.items()}

    def validate(self) -> dict[str, float]:
        """Error as a share of interpolation's, on unseen scenes."""
        ours = torch.cat([self.error(batch)[0].abs().mean((1, 2, 3)).cpu() for batch in self.validation])
        baseline = torch.cat([batch.baseline for batch in self.validation])
        holed = torch.cat([(batch.depth == 0).float().mean((1, 2, 3)) > 0.15 for batch in self.validation])
        subsets = {"dense": ~holed, "holes": holed}
        return {name: round(float(ours[m].sum() / baseline[m].sum()), 4) for name, m in subsets.items() if m.any()}
