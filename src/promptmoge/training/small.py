"""The task that makes S."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from promptmoge.models.precision import computing_in, pick_precision
from promptmoge.models.small.layers import compose
from promptmoge.models.small.network import SmallConfig, SmallModel, can_split
from promptmoge.models.store import read_model, save_model
from promptmoge.simulation.textures import find_photos
from promptmoge.training.recipes import Small
from promptmoge.training.rendered import Batch, RenderedCrops

_WARM_UP = 100
_VALIDATION_SEED = 2**32  # beyond any seed that a user would type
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


class SmallTask:
    def __init__(self, recipe: Small, device: torch.device) -> None:
        self.recipe, self.device, self.precision = recipe, device, pick_precision(None, device)
        torch.manual_seed(recipe.seed)
        model = read_model(recipe.start_from) if recipe.start_from else SmallModel(SmallConfig(recipe.widths))
        self.model = model.to(device)
        photos = find_photos(recipe.textures) if recipe.textures else ()
        self.batches = RenderedCrops(recipe.seed, recipe.batch_size, recipe.cells, max(recipe.workers, 1), photos)
        unseen = RenderedCrops(_VALIDATION_SEED, recipe.batch_size, recipe.cells, photos=photos)
        self._validation = [unseen[8 * number] for number in range(recipe.validation_batches)]
        hidden = [p for p in model.parameters() if p.ndim == 4 and p.shape[-1] > 1]
        rest = [p for p in model.parameters() if p.ndim < 4 or p.shape[-1] == 1]
        self.optimisers = [
            _ConvMuon(hidden, recipe.learning_rate),
            torch.optim.AdamW(rest, recipe.learning_rate, betas=(0.9, 0.99), weight_decay=0, foreach=True),
        ]

    def rate_factor(self, step: int) -> float:
        return min((step + 1) / _WARM_UP, 1, (1 - step / self.recipe.steps) / 0.8)

    def _error(self, batch: Batch) -> Tensor:
        photo, depth, confidence, log_truth, _ = (tensor.to(self.device) for tensor in batch)
        with computing_in(self.precision, self.device):
            layers = self.model.layers(photo, depth, confidence, can_split(photo.shape[2:], depth.shape[2:]))
        stride = photo.shape[-1] // log_truth.shape[-1]
        return compose(layers, photo[..., stride // 2 :: stride, stride // 2 :: stride]) - log_truth

    def loss(self, batch: Batch) -> Tensor:
        """L1 on log depth and on its slopes, which keeps surfaces smooth, as a share of interpolation's error."""
        error = self._error(batch)
        sparse = error[..., ::2, ::2].contiguous()
        slopes = sum(sparse.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3))
        per_crop = error.abs().mean((1, 2, 3)) + _SLOPE_WEIGHT / 2 * slopes
        return (per_crop / (batch.baseline.to(self.device) + _EASY)).mean()

    def validate(self) -> dict[str, float]:
        """Error as a share of interpolation's, on unseen scenes."""
        ours = torch.cat([self._error(batch).abs().mean((1, 2, 3)).cpu() for batch in self._validation])
        baseline = torch.cat([batch.baseline for batch in self._validation])
        holed = torch.cat([(batch.depth == 0).float().mean((1, 2, 3)) > 0.15 for batch in self._validation])
        subsets = {"dense": ~holed, "holes": holed}
        return {name: round(float(ours[m].sum() / baseline[m].sum()), 4) for name, m in subsets.items() if m.any()}

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        save_model(folder, self.model, record)
