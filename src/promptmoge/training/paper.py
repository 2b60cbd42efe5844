"""The report's recipe: give a base model a prompt path, train that with the decoder, then train the refiner."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from promptmoge.evaluation.pictures import error_panels
from promptmoge.inference.loading import read_moge
from promptmoge.models.moge.config import (
    LOW_CONFIDENCE_WEIGHT,
    MogeConfig,
    PromptConfig,
    original_pyramid_widths,
    sensor_error_head,
)
from promptmoge.models.moge.conv_stack import Residual
from promptmoge.models.moge.gate import GatedProjection
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.network import Maps
from promptmoge.models.moge.pyramid import PromptPyramid
from promptmoge.models.moge.sparse import SparseBlock
from promptmoge.models.moge.vit import Block
from promptmoge.models.precision import pick_precision
from promptmoge.models.store import save_model
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import Examples, ExampleStream
from promptmoge.training.losses import mean_over
from promptmoge.training.objective import WEIGHTS, in_metres, objective
from promptmoge.training.recipes import OfMoge, Paper
from promptmoge.training.task import Task
from promptmoge.training.trainer import STAGES, claim, train
from promptmoge.types.exceptions import InputError

Rates = Iterable[tuple[Iterable[nn.Parameter], float]]
_INITIAL_ERROR_LOGIT = -3  # a new error head starts at a few per cent
_PICTURED_FRAMES = 4


def error_head_widths(config: MogeConfig) -> tuple[int, ...]:
    """Coarse to fine. At full size, those of the published sensor-error head."""
    finer = tuple(max(8, width // 2) for width in config.heads["mask"].widths[1:])
    return (2 * finer[0], *finer)


def start_error_head(model: MogeModel, name: str) -> None:
    last_level = len(model.config.heads[name].widths) - 1
    nn.init.constant_(model.heads[name].get_parameter(f"outputs.{last_level}.bias"), _INITIAL_ERROR_LOGIT)


def _prompt_config(config: MogeConfig, recipe: Paper) -> PromptConfig:
    levels = len(config.neck.widths)
    widths = recipe.pyramid_widths or original_pyramid_widths(levels)
    if len(widths) != levels:
        raise InputError(f"pyramid_widths needs one width for each of the neck's {levels} levels")
    blocks = sorted({sixths * config.encoder.blocks // 6 for sixths in range(3)})  # 0, 4 and 8 of ViT-L's 24
    return PromptConfig(
        stem_width=recipe.stem_width,
        inject_blocks=() if recipe.paths == "pyramid" else tuple(blocks),
        pyramid_widths=None if recipe.paths == "tokens" else widths,
    )


def with_prompt_path(base: MogeModel, recipe: Paper) -> MogeModel:
    """A student that computes exactly what `base` does until its gates open. The two share their frozen encoder."""
    head = sensor_error_head(base.config.neck, len(base.config.neck.widths), error_head_widths(base.config))
    config = replace(
        base.config,
        heads=base.config.heads | {"sensor_error": head},
        prompt=_prompt_config(base.config, recipe),
        refiner=replace(base.config.refiner, sees_sensor=True, weight_floor=LOW_CONFIDENCE_WEIGHT),
    )
    torch.manual_seed(recipe.seed)
    student = MogeModel(config, base.encoder)
    student.load_state_dict(student.state_dict() | base.state_dict())
    start_error_head(student, "sensor_error")
    for gated in student.modules():
        if isinstance(gated, GatedProjection) and recipe.zero == "projections":
            nn.init.ones_(gated.gate)
            for parameter in gated.projection.parameters():
                nn.init.zeros_(parameter)
    return student


def copy_to_tune(model: MogeModel) -> MogeModel:
    """Shares the encoder. The model-error head goes, since its bound would no longer hold."""
    copy = deepcopy(model, {id(model.encoder): model.encoder})
    if "model_error" in copy.heads:
        del copy.heads["model_error"], copy.error_calibration
        copy.config = replace(copy.config, heads={name: copy.config.heads[name] for name in copy.heads})
    return copy


def prompt_rates(model: MogeModel, prompt: float, gates: float | None, decoder: float) -> Rates:
    """A closed gate passes nothing back, so gates have a higher rate of their own. With None, they stay as they are."""
    layers, gate_parameters = [], []
    for part in (model.stem, model.pyramid):
        if part is not None:
            layers += [parameter for name, parameter in part.named_parameters() if not name.endswith(".gate")]
            gate_parameters += [parameter for name, parameter in part.named_parameters() if name.endswith(".gate")]
    rates = [(layers, prompt)]
    if gates is not None:
        rates.append((gate_parameters, gates))
    return [*rates, ([*model.neck.parameters(), *model.heads.parameters()], decoder)]


def _checkpoint_activations(model: MogeModel) -> None:
    for part in model.modules():
        already_wrapped = "forward" in vars(part)  # by an earlier stage
        if isinstance(part, Block | Residual | PromptPyramid | SparseBlock) and not already_wrapped:
            part.forward = partial(checkpoint, part.forward, use_reentrant=False)  # type: ignore[method-assign]


class OnExamples(Task):
    """What every task on one of the report's models shares."""

    model: MogeModel
    refine_steps = 0

    def __init__(
        self, model: MogeModel, recipe: OfMoge, distributed: DistributedContext, always_prompted: bool = False
    ) -> None:
        super().__init__(recipe, distributed)
        self.model = model.to(self.device).train()
        self.model.precision = pick_precision(recipe.precision, self.device)
        self.recipe = recipe
        self.tokens = model.usual_tokens(recipe.tokens)
        stream = ExampleStream(recipe, self.tokens, distributed.share(recipe.batch_size), always_prompted)
        self.batches = stream
        self.validation = []
        if distributed.is_main_process:
            self.validation = [examples.to(self.device) for examples in stream.validation()]

    def frozen(self, model: MogeModel) -> MogeModel:
        model.precision = self.model.precision
        return model.to(self.device).requires_grad_(False)

    def run(self, batch: Examples, prompted: bool = True) -> Maps:
        readings = (batch.sensor, batch.confidence) if prompted else (None, None)
        return self.model(batch.image, *readings, num_tokens=self.tokens, refine_steps=self.refine_steps)

    def _depth(self, batch: Examples) -> Tensor:
        maps = self.run(batch, prompted=self.model.config.prompt is not None)
        return in_metres(maps["log_depth"][:, -1:], batch)[0]

    def validate(self) -> dict[str, float]:
        """After stage 2, on held-out rooms, with the prompts damaged as in training."""
        errors = []
        for batch in self.validation:
            relative_error = (self._depth(batch) / batch.truth.clamp(min=1e-3) - 1).abs()
            errors.append(mean_over(relative_error, batch.truth > 0))
        return {"AbsRel": round(float(torch.cat(errors).mean()), 5)}

    def picture(self) -> np.ndarray:
        rows = []
        for batch in self.validation[:_PICTURED_FRAMES]:
            photo = (255 * batch.image[0]).byte().permute(1, 2, 0).cpu().numpy()
            depths = [x[0, 0].cpu().numpy() for x in (batch.sensor, self._depth(batch), batch.truth)]
            rows.append(error_panels(photo, *depths))
        return np.vstack(rows)


class PaperTask(OnExamples):
    def __init__(
        self,
        model: MogeModel,
        teacher: MogeModel,
        rates: Rates,
        refine_steps: int,
        recipe: OfMoge,
        distributed: DistributedContext,
        always_prompted: bool = False,
    ) -> None:
        super().__init__(model, recipe, distributed, always_prompted)
        self.teacher = self.frozen(teacher)
        self.refine_steps = refine_steps
        self.optimise_only(rates, muon=isinstance(recipe, Paper) and recipe.optimiser == "muon")
        if recipe.checkpointing:
            _checkpoint_activations(model)

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        batch = batch.to(self.device)
        with torch.no_grad():
            teacher = self.teacher(batch.image, num_tokens=self.tokens, refine_steps=self.recipe.teacher_refine_steps)
        totals = dict.fromkeys(WEIGHTS, torch.zeros((), device=self.device))
        # Two passes, since a replayed sample skips the prompt path altogether, biases included.
        for chosen, prompted in ((~batch.replayed, True), (batch.replayed, False)):
            if not chosen.any():
                continue
            part = batch.only(chosen)
            targets = {name: teacher[name][chosen] for name in ("log_depth", "points", "normal", "mask")}
            for name, term in objective(self.run(part, prompted), targets, part, self.recipe).items():
                totals[name] = totals[name] + term / len(batch.image)
        return totals


def train_paper(start: MogeModel, recipe: Paper, distributed: DistributedContext, out: Path) -> MogeModel:
    """Writes the model to `out` after each stage. `start` is left as it was."""
    claim(out, "prompt")
    teacher = read_moge(recipe.teacher, recipe.base) if recipe.teacher else start
    model = copy_to_tune(start) if start.config.prompt else with_prompt_path(start, recipe)
    gate_rate = recipe.gate_rate if recipe.zero == "gates" else None
    stages = {
        "prompt": (recipe.steps, prompt_rates(model, recipe.prompt_rate, gate_rate, recipe.decoder_rate), 0),
        "refiner": (recipe.refiner_steps, [(model.refiner.parameters(), recipe.refiner_rate)], 1),
    }
    records = {}
    for name, (steps, rates, refine_steps) in stages.items():
        if steps:
            stage = replace(recipe, steps=steps, refiner_steps=0)
            # The refiner alone learns nothing from a sample that has no prompt.
            task = PaperTask(model, teacher, rates, refine_steps, stage, distributed, always_prompted=name == "refiner")
            records[name] = train(task, stage, out / STAGES / name)
            if distributed.is_main_process:
                save_model(out, model, {STAGES: records})
    return model
