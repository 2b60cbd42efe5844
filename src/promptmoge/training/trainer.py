"""The training loop: progress, validation, checkpoints and exact resume, for any task."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import cv2
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from promptmoge.core.atomic import staged
from promptmoge.core.errors import InputError, refuse_newer
from promptmoge.training.recipes import Recipe

CHECKPOINT_VERSION = 1
CHECKPOINT_FILE = "checkpoint.pt"
_FREE_TO_CHANGE = ("save_every", "validate_every")


class Task(Protocol):
    """What a recipe trains. All its randomness must come from the dataset, whose item N is step N's batch."""

    @property
    def model(self) -> nn.Module: ...

    @property
    def batches(self) -> Dataset: ...

    @property
    def optimisers(self) -> Sequence[Optimizer]: ...

    def rate_factor(self, step: int) -> float: ...

    def loss(self, batch: Any) -> Tensor: ...

    def validate(self) -> dict[str, float]: ...

    def export(self, folder: Path, record: dict[str, Any]) -> None: ...


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The recipe as plain data. Paths keep their last part only, so that a model can be shared or a run moved."""
    return json.loads(json.dumps(asdict(recipe), default=lambda path: path.name))


def _read_checkpoint(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        version, stored = checkpoint["format_version"], checkpoint["recipe"]
    except Exception as error:  # torch.load has no error type of its own
        raise InputError(f"{path}: not a readable training checkpoint") from error
    refuse_newer(version, CHECKPOINT_VERSION, path)
    for name, value in stored.items():
        if name not in _FREE_TO_CHANGE and settings.get(name) != value:
            raise InputError(f"{path}: that run has {name} = {value}; repeat its options, or choose another folder")
    return checkpoint


def _one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)


def train(task: Task, recipe: Recipe, out: Path) -> list[dict[str, float]]:
    """Trains into the model folder `out`, going on from its checkpoint if it has one. Returns the validations."""
    schedules = [LambdaLR(optimiser, task.rate_factor) for optimiser in task.optimisers]
    stateful: list[Any] = [task.model, *task.optimisers, *schedules]
    settings, done, history = _settings(recipe), 0, []
    if (out / CHECKPOINT_FILE).exists():
        checkpoint = _read_checkpoint(out / CHECKPOINT_FILE, settings)
        done, history = checkpoint["step"], checkpoint["history"]
        for part, state in zip(stateful, checkpoint["states"], strict=True):
            part.load_state_dict(state)
    elif out.exists() and (out.is_file() or any(out.glob("*.safetensors"))):
        raise InputError(f"{out}: is a file or already holds a model; choose another folder")

    def save(step: int) -> None:
        record = {"recipe": settings, "step": step, "history": history}
        states = [part.state_dict() for part in stateful]
        with staged(out) as scratch:
            torch.save({"format_version": CHECKPOINT_VERSION, **record, "states": states}, scratch / CHECKPOINT_FILE)
        task.export(out, record)

    steps = range(done, recipe.steps)
    loader = DataLoader(task.batches, None, sampler=steps, num_workers=recipe.workers, worker_init_fn=_one_thread)
    with tqdm(loader, "training", recipe.steps, initial=done, unit="step", mininterval=1) as progress:
        for step, batch in enumerate(progress, done + 1):
            loss = task.loss(batch)
            loss.backward()
            if torch.nn.utils.clip_grad_norm_(task.model.parameters(), 1.0, foreach=True).isfinite():
                for optimiser in task.optimisers:
                    optimiser.step()
            for schedule in schedules:
                schedule.step()
            task.model.zero_grad()
            if step % 10 == 0:
                progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            if step % recipe.validate_every == 0 or step == recipe.steps:
                with torch.no_grad():
                    history.append({"step": step, **task.validate()})
                progress.write("  ".join(f"{name} {value:g}" for name, value in history[-1].items()))
            if step % recipe.save_every == 0 and step < recipe.steps:
                save(step)
    save(recipe.steps)
    return history
