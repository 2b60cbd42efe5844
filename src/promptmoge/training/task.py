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
from promptmoge.training.muon import Muon
from promptmoge.training.recipes import Recipe

_MAX_MAP_CHANNELS = 3  # a layer with so few inputs or outputs reads or writes a map, not hidden features


def _is_hidden_kernel(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and min(parameter.shape[:2]) > _MAX_MAP_CHANNELS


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

    def optimise_only(self, groups: Iterable[tuple[Iterable[nn.Parameter], float]], muon: bool = False) -> None:
        """AdamW with no decay on these parameters, at these rates. The rest of the model is frozen.

        With `muon`, that takes the kernels of the hidden convolutions.
        """
        self.model.requires_grad_(False)
        muons: list[Optimizer] = []
        adam_groups: list[dict[str, Any]] = []
        for group, rate in groups:
            parameters = [parameter.requires_grad_(True) for parameter in group]
            kernels = [p for p in parameters if muon and _is_hidden_kernel(p)]
            rest = [p for p in parameters if not (muon and _is_hidden_kernel(p))]
            if kernels:
                muons.append(Muon(kernels, rate, torch.float32))
            if rest:
                adam_groups.append({"params": rest, "lr": rate})
        self.optimisers = [*muons, torch.optim.AdamW(adam_groups, weight_decay=0, fused=True)]

    def rate_factor(self, step: int) -> float:
        """A linear warm-up, times a cosine decay to a tenth."""
        warm_up_steps = min(self.warm_up, self.steps / 10)
        decay = 0.55 + 0.45 * math.cos(math.pi * step / self.steps)
        return min((step + 1) / warm_up_steps, 1) * decay

    @abstractmethod
    def losses(self, batch: Any, step: int) -> dict[str, Tensor]:
        """Weighted terms, each a mean over samples, so that sharing a batch among processes changes nothing."""

    def backward(self, batch: Any, step: int) -> dict[str, Tensor]:
        """Adds the gradients of `losses` to the parameters', and returns the terms."""
        terms = self.losses(batch, step)
        torch.stack(list(terms.values())).sum().backward()
        return {name: term.detach() for name, term in terms.items()}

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
