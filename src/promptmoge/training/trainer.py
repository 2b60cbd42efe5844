"""The training loop: progress, validation, checkpoints and exact resume, for any task."""

import json
from collections import defaultdict
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from tqdm import tqdm

from promptmoge import migrations
from promptmoge.extras import needs_extra
from promptmoge.io.atomic import require_folder, staged
from promptmoge.training.inputs import fingerprints
from promptmoge.training.recipes import Recipe
from promptmoge.training.task import Task
from promptmoge.types.exceptions import InputError

CHECKPOINT_FILE = "checkpoint.pt"
STAGES = "stages"  # in a model folder: a folder with a checkpoint for each stage of a longer recipe
_FREE_TO_CHANGE = ("save_every", "validate_every", "tensorboard", "checkpointing", "kept_share", "cuda_graphs")
_CLIPPED_NORM = 1.0
_GRADIENT_LIMIT = 1000.0  # a step with a larger norm, or none that is finite, is skipped
_MAX_SKIPPED = 50  # this many in a row end the run
_LOG_EVERY = 10
Record = dict[str, Any]


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The recipe as plain data. Paths keep their last part only, so that a model can be shared or a run moved."""
    values = {name: Path(value) if name == "model" else value for name, value in asdict(recipe).items()}
    return json.loads(json.dumps(values, default=lambda path: path.name))


def _read_checkpoint(path: Path, settings: dict[str, Any], inputs: dict[str, str]) -> dict[str, Any]:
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
    for name, fingerprint in checkpoint.get("inputs", {}).items():  # versions 1 and 2 kept only the names
        if inputs.get(name) != fingerprint:
            option = "--" + name.replace("_", "-")
            raise InputError(f"{path}: that run had other files as {option}; give those, or choose another folder")
    return checkpoint


def _one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)


def claim(out: Path, stage: str | None = None) -> None:
    """Refuses a folder that holds a model, unless it also has this kind of run's checkpoint, or that of its `stage`."""
    require_folder(out)
    run_folder = out / STAGES / stage if stage else out
    if any(out.glob("*.safetensors")) and not (run_folder / CHECKPOINT_FILE).exists():
        raise InputError(f"{out}: already holds a model; choose another folder")


class _Run:
    """A task with its schedules and record, new or as its checkpoint left it."""

    def __init__(self, task: Task, recipe: Recipe, out: Path) -> None:
        self.task, self.out = task, out
        self.skipped = 0
        self.record: Record = {"recipe": _settings(recipe), "step": 0, "history": []}
        self.inputs = fingerprints(recipe)
        path = out / CHECKPOINT_FILE
        checkpoint = _read_checkpoint(path, self.record["recipe"], self.inputs) if path.exists() else None
        states = task.resume(checkpoint["states"]) if checkpoint else []
        self.schedules = [LambdaLR(optimiser, task.rate_factor) for optimiser in task.optimisers]
        self.frozen = {name: p for name, p in task.model.named_parameters() if not p.requires_grad}
        if checkpoint:
            self.record |= {name: checkpoint[name] for name in ("step", "history")}
            task.model.load_state_dict(self.frozen | states[0])
            for part, state in zip(self._stateful(), states[1:], strict=True):
                part.load_state_dict(state)
        self._require_same_step()
        # A sample may leave a part unused. A zero gradient, unlike none, is the same for any number of processes.
        self.trained = [p for p in task.model.parameters() if p.requires_grad]
        for parameter in self.trained:
            parameter.grad = torch.zeros_like(parameter)

    def _stateful(self) -> list[Optimizer | LambdaLR]:
        return [*self.task.optimisers, *self.schedules]

    def _require_same_step(self) -> None:
        mean_step = torch.tensor(float(self.record["step"]), device=self.task.device)
        self.task.distributed.average([mean_step])
        if abs(mean_step - self.record["step"]) > 0.1:
            raise InputError(f"{self.out}: the machines see different checkpoints; the folder must be shared by all")

    def step(self, batch: Any) -> dict[str, float]:
        terms = self.task.backward(batch, self.record["step"])
        values = torch.stack(list(terms.values()))
        gradients: list[Tensor] = [p.grad for p in self.trained if p.grad is not None]
        self.task.distributed.average([*gradients, values])
        # PyTorch chooses between its grouped and plain kernels: Apple's GPUs lack the grouped ones.
        norm = torch.nn.utils.clip_grad_norm_(self.trained, _CLIPPED_NORM)
        if norm < _GRADIENT_LIMIT:
            self.skipped = 0
            for optimiser in self.task.optimisers:
                optimiser.step()
        else:
            self.skipped += 1
        if self.skipped == _MAX_SKIPPED:
            raise InputError(f"{self.out}: training diverged by step {self.record['step']}; lower the learning rate")
        for schedule in self.schedules:
            schedule.step()
        self.task.model.zero_grad(set_to_none=False)
        self.record["step"] += 1
        return {"loss": float(values.sum()), **dict(zip(terms, values.tolist(), strict=True))}

    def save(self) -> None:
        weights = {name: tensor for name, tensor in self.task.model.state_dict().items() if name not in self.frozen}
        states = [weights, *(part.state_dict() for part in self._stateful())]
        checkpoint = migrations.CHECKPOINT.stamp({**self.record, "inputs": self.inputs, "states": states})
        with staged(self.out) as scratch:
            torch.save(checkpoint, scratch / CHECKPOINT_FILE)
        self.task.export(self.out, self.record)


class _Log:
    """The progress bar and, if the recipe asks for it, TensorBoard."""

    def __init__(self, progress: tqdm, folder: Path | None, first_step: int) -> None:
        self._progress = progress
        self._recent = defaultdict[str, list[float]](list)
        self._board = None
        if folder is not None:
            with needs_extra("research"):
                from torch.utils.tensorboard import SummaryWriter
            self._board = SummaryWriter(folder, purge_step=first_step)

    def losses(self, step: int, terms: dict[str, float], last: bool) -> None:
        for name, value in terms.items():
            self._recent[name].append(value)
        if step % _LOG_EVERY and not last:
            return
        means = {name: sum(values) / len(values) for name, values in self._recent.items()}
        self._recent.clear()
        self._progress.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
        if self._board:
            for name, mean in means.items():
                self._board.add_scalar(f"training/{name}", mean, step)

    @torch.no_grad()
    def validation(self, task: Task, step: int, loss: float) -> Record:
        """Validates, and returns the row for the run's history."""
        figures = task.validate()
        row = {"step": step, "loss": round(loss, 6), **figures}
        self._progress.write("  ".join(f"{name} {value:g}" for name, value in row.items()))
        if self._board:
            for name, value in figures.items():
                self._board.add_scalar(f"validation/{name}", value, step)
            if (picture := task.picture()) is not None:
                self._board.add_image("validation", picture, step, dataformats="HWC")
        return row

    def close(self) -> None:
        if self._board:
            self._board.close()


def train(task: Task, recipe: Recipe, out: Path) -> Record:
    """Trains into the folder `out`, going on from its checkpoint if it has one. Returns the recipe and validations."""
    claim(out)
    run = _Run(task, recipe, out)
    is_main, done = task.distributed.is_main_process, run.record["step"]
    steps = range(done, recipe.steps)
    loader = DataLoader(task.batches, None, sampler=steps, num_workers=recipe.workers, worker_init_fn=_one_thread)
    progress = tqdm(loader, out.name, recipe.steps, initial=done, unit="step", mininterval=1, disable=not is_main)
    logs = out / "logs" if recipe.tensorboard and is_main and steps else None
    with progress, closing(_Log(progress, logs, done + 1)) as log:
        for step, batch in enumerate(progress, done + 1):
            terms = run.step(batch)
            if not is_main:
                continue
            last = step == recipe.steps
            log.losses(step, terms, last)
            if step % recipe.validate_every == 0 or last:
                run.record["history"].append(log.validation(task, step, terms["loss"]))
            if step % recipe.save_every == 0 and not last:
                run.save()
    if is_main:
        run.save()
    task.model.zero_grad()
    return run.record
