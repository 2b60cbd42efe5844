"""What the trainer trains."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import Dataset

from promptmoge.training.distributed import DistributedContext
from promptmoge.training.recipes import Recipe


class Task(ABC):
    """All randomness must come from `batches`, whose item N is this process's share of step N's batch.

    Parameters that need no gradient are left out of checkpoints, so the task must rebuild them the same each time.
    """

    model: nn.Module
    batches: Dataset
    optimisers: Sequence[Optimizer]
    warm_up = 100  # steps

    def __init__(self, recipe: Recipe, distributed: DistributedContext) -> None:
        self.steps = recipe.steps
        self.distributed = distributed
        self.device = distributed.device
        torch.manual_seed(recipe.seed)

    def optimise_only(self, groups: Iterable[tuple[Iterable[nn.Parameter], float]]) -> None:
        """AdamW with no decay on these parameters, at these rates. The rest of the model is frozen."""
        chosen: list[dict[str, Any]] = [{"params": list(parameters), "lr": rate} for parameters, rate in groups]
        self.model.requires_grad_(False)
        chosen = [group for group in chosen if group["params"]]
        for group in chosen:
            for parameter in group["params"]:
                parameter.requires_grad_(True)
        self.optimisers = [torch.optim.AdamW(chosen, weight_decay=0, fused=True)]

    def rate_factor(self, step: int) -> float:
        """A linear warm-up, times a cosine decay to a tenth."""
        warm_up_steps = min(self.warm_up, self.steps / 10)
        decay = 0.55 + 0.45 * math.cos(math.pi * step / self.steps)
        return min((step + 1) / warm_up_steps, 1) * decay

    @abstractmethod
    def losses(self, batch: Any, step: int) -> dict[str, Tensor]:
        """Weighted terms, each a mean over samples, so that sharing a batch among processes changes nothing."""

    @abstractmethod
    def validate(self) -> dict[str, float]: ...

    def picture(self) -> np.ndarray | None:
        """RGB, for the log."""
        return None

    def resume(self, states: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Sees a checkpoint's states of the model, optimisers and schedules before they load, to take their shapes."""
        return states

    def export(self, folder: Path, record: dict[str, Any]) -> None:  # noqa: B027
        """Called with each checkpoint. A stage of a longer recipe leaves saving to that."""
