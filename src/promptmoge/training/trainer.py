"""The training loop: progress, validation, checkpoints and exact resume, for any task."""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from tqdm import tqdm

from promptmoge import migrations
from promptmoge.extras import needs_extra
from promptmoge.io.atomic import require_folder, staged
from promptmoge.training.recipes import Recipe
from promptmoge.training.task import Task
from promptmoge.types.exceptions import InputError

CHECKPOINT_FILE = "checkpoint.pt"
STAGES = "stages"  # in a model folder: a folder with a checkpoint for each stage of a longer recipe
_FREE_TO_CHANGE = ("save_every", "validate_every", "tensorboard", "checkpointing")
_WILD_GRADIENT, _MOST_SKIPPED = 1000.0, 50  # a step with a larger norm is skipped; this many in a row end the run
Record = dict[str, Any]


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The recipe as plain data. Paths keep their last part only, so that a model can be shared or a run moved."""
    values = {name: Path(value) if name == "model" else value for name, value in asdict(recipe).items()}
    return json.loads(json.dumps(values, default=lambda path: path.name))


def _read_checkpoint(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # torch.load has no error type of its own
        raise InputError(f"{path}: not a readable training checkpoint") from error
    checkpoint = migrations.CHECKPOINT.upgrade(checkpoint, path)
    if not {"recipe", "step", "history", "states"} <= checkpoint.keys():
        raise InputError(f"{path}: not a readable training checkpoint")
    for name, value in checkpoint["recipe"].items():
        if name not in _FREE_TO_CHANGE and settings.get(name) != value:
            raise InputError(f"{path}: that run has {name} = {value}; repeat its options, or choose another folder")
    return checkpoint


def _one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)


def claim(out: Path, stage: str | None = None) -> None:
    """Refuses a folder that holds a model, unless it also has this kind of run's checkpoint, or that of its `stage`."""
    require_folder(out)
    if any(out.glob("*.safetensors")) and not ((out / STAGES / stage if stage else out) / CHECKPOINT_FILE).exists():
        raise InputError(f"{out}: already holds a model; choose another folder")


class _Run:
    def __init__(self, task: Task, recipe: Recipe, out: Path) -> None:
        self.task, self.out, self.distributed, self.skipped = task, out, task.distributed, 0
        self.record: Record = {"recipe": _settings(recipe), "step": 0, "history": []}
        checkpoint = _read_checkpoint(path, self.record["recipe"]) if (path := out / CHECKPOINT_FILE).exists() else None
        states = task.resume(checkpoint["states"]) if checkpoint else []
        self.schedules = [LambdaLR(optimiser, task.rate_factor) for optimiser in task.optimisers]
        self.frozen = {name: p for name, p in task.model.named_parameters() if not p.requires_grad}
        if checkpoint:
            self.record |= {name: checkpoint[name] for name in ("step", "history")}
            task.model.load_state_dict(self.frozen | states[0])
            for part, state in zip([*task.optimisers, *self.schedules], states[1:], strict=True):
                part.load_state_dict(state)  # type: ignore[attr-defined]
        self.distributed.average([shared_step := torch.tensor(float(self.record["step"]), device=task.device)])
        if abs(shared_step - self.record["step"]) > 0.1:
            raise InputError(f"{out}: the machines see different checkpoints; the folder must be shared by all")
        # A sample may leave a part unused. A zero gradient, unlike none, is the same for any number of processes.
        self.trained = [p for p in task.model.parameters() if p.requires_grad]
        for parameter in self.trained:
            parameter.grad = torch.zeros_like(parameter)

    def step(self, batch: Any) -> dict[str, float]:
        terms = self.task.losses(batch, self.record["step"])
        values = torch.stack(list(terms.values()))
        values.sum().backward()
        gradients: list[Tensor] = [p.grad for p in self.trained if p.grad is not None]
        self.distributed.average([*gradients, values := values.detach().clone()])
        wild = not torch.nn.utils.clip_grad_norm_(self.trained, 1.0) < _WILD_GRADIENT
        self.skipped = self.skipped + 1 if wild else 0
        if self.skipped == _MOST_SKIPPED:
            raise InputError(f"{self.out}: training diverged by step {self.record['step']}; lower the learning rate")
        for optimiser in () if wild else self.task.optimisers:
            optimiser.step()
        for schedule in self.schedules:
            schedule.step()
        self.task.model.zero_grad(set_to_none=False)
        self.record["step"] += 1
        return {"loss": float(values.sum()), **dict(zip(terms, values.tolist(), strict=True))}

    def save(self) -> None:
        weights = {name: tensor for name, tensor in self.task.model.state_dict().items() if name not in self.frozen}
        parts: list[Any] = [*self.task.optimisers, *self.schedules]
        states = [weights, *(part.state_dict() for part in parts)]
        with staged(self.out) as scratch:
            torch.save(migrations.CHECKPOINT.stamp({**self.record, "states": states}), scratch / CHECKPOINT_FILE)
        self.task.export(self.out, self.record)


def _board(out: Path, step: int) -> Any:
    with needs_extra("research"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter(out / "logs", purge_step=step + 1)


def train(task: Task, recipe: Recipe, out: Path) -> Record:
    """Trains into the folder `out`, going on from its checkpoint if it has one. Returns the recipe and validations."""
    claim(out)
    run, leads, recent = _Run(task, recipe, out), task.distributed.is_main_process, defaultdict[str, list[float]](list)
    done, history = run.record["step"], run.record["history"]
    board = _board(out, done) if recipe.tensorboard and leads and done < recipe.steps else None
    steps = range(done, recipe.steps)
    loader = DataLoader(task.batches, None, sampler=steps, num_workers=recipe.workers, worker_init_fn=_one_thread)
    with tqdm(loader, out.name, recipe.steps, initial=done, unit="step", mininterval=1, disable=not leads) as progress:
        for step, batch in enumerate(progress, done + 1):
            terms = run.step(batch)
            for name, value in terms.items():
                recent[name].append(value)
            if step % 10 == 0 or step == recipe.steps:
                progress.set_postfix(loss=f"{sum(recent['loss']) / len(recent['loss']):.3f}", refresh=False)
                for name, values in recent.items() if board else ():
                    board.add_scalar(f"training/{name}", sum(values) / len(values), step)  # type: ignore[union-attr]
                recent.clear()
            if leads and (step % recipe.validate_every == 0 or step == recipe.steps):
                with torch.no_grad():
                    figures, picture = task.validate(), task.picture() if board else None
                history.append({"step": step, "loss": round(terms["loss"], 6), **figures})
                progress.write("  ".join(f"{name} {value:g}" for name, value in history[-1].items()))
                if board:
                    _log(board, step, figures, picture)
            if leads and step % recipe.save_every == 0 and step < recipe.steps:
                run.save()
    if leads:
        run.save()
    if board:
        board.close()
    task.model.zero_grad()
    return run.record


def _log(board: Any, step: int, figures: dict[str, float], picture: Any) -> None:
    for name, value in figures.items():
        board.add_scalar(f"validation/{name}", value, step)
    if picture is not None:
        board.add_image("validation", picture, step, dataformats="HWC")
