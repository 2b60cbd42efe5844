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
from promptmoge.models.moge.config import SOFT_FLOOR, PromptConfig, first_pyramid, sensor_error_head
from promptmoge.models.moge.gate import GatedProjection
from promptmoge.models.moge.ladder import Residual
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.pyramid import PromptPyramid
from promptmoge.models.moge.sparse import SparseBlock
from promptmoge.models.moge.vit import Block
from promptmoge.models.precision import pick_precision
from promptmoge.models.store import save_model
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import Examples, ExampleStream
from promptmoge.training.losses import mean_over
from promptmoge.training.objective import WEIGHTS, Maps, in_metres, objective
from promptmoge.training.recipes import OfMoge, Paper
from promptmoge.training.task import Task
from promptmoge.training.trainer import STAGES, claim, train
from promptmoge.types.exceptions import InputError

Rates = Iterable[tuple[Iterable[nn.Parameter], float]]


def with_prompt_path(base: MogeModel, recipe: Paper) -> MogeModel:
    """A student that computes exactly what `base` does until its gates open. The two share their frozen encoder."""
    config, levels = base.config, len(base.config.neck.widths)
    if len(widths := recipe.pyramid_widths or first_pyramid(levels)) != levels:
        raise InputError(f"pyramid_widths needs one width for each of the neck's {levels} levels")
    blocks = sorted({share * config.encoder.blocks // 6 for share in range(3)}) if recipe.paths != "pyramid" else []
    narrow = tuple(max(8, width // 2) for width in config.heads["mask"].widths[1:])
    config = replace(
        config,
        prompt=PromptConfig(recipe.stem_width, tuple(blocks), widths if recipe.paths != "tokens" else None),
        heads=config.heads | {"sensor_error": sensor_error_head(config.neck, levels, (2 * narrow[0], *narrow))},
        refiner=replace(config.refiner, sees_sensor=True, weight_floor=SOFT_FLOOR),
    )
    torch.manual_seed(recipe.seed)
    student = MogeModel(config, base.encoder)
    student.load_state_dict(student.state_dict() | base.state_dict())
    nn.init.constant_(student.heads["sensor_error"].get_parameter(f"outputs.{levels - 1}.bias"), -3)
    for gated in student.modules():
        if isinstance(gated, GatedProjection) and recipe.zero == "projections":
            nn.init.ones_(gated.gate)
            for parameter in gated.projection.parameters():
                nn.init.zeros_(parameter)
    return student


def sharing_encoder(model: MogeModel) -> MogeModel:
    return deepcopy(model, {id(model.encoder): model.encoder})


def prompt_rates(model: MogeModel, prompt: float, gates: float | None, decoder: float) -> Rates:
    """A closed gate passes nothing back, so gates have a higher rate of their own. With None, they stay as they are."""
    path = [pair for part in (model.stem, model.pyramid) if part for pair in part.named_parameters()]
    return [
        ([parameter for name, parameter in path if not name.endswith(".gate")], prompt),
        ([parameter for name, parameter in path if name.endswith(".gate") and gates], gates or 0),
        ([*model.neck.parameters(), *model.heads.parameters()], decoder),
    ]


class OnExamples(Task):
    """What every task on one of the report's models shares."""

    model: MogeModel
    refine_steps = 0

    def __init__(
        self, model: MogeModel, recipe: OfMoge, distributed: DistributedContext, always_prompted: bool = False
    ) -> None:
        super().__init__(recipe, distributed)
        self.model, self.recipe, self.tokens = model.to(self.device).train(), recipe, model.usual_tokens(recipe.tokens)
        model.precision = pick_precision(recipe.precision, self.device)
        self.batches = stream = ExampleStream(
            recipe, self.tokens, distributed.share(recipe.batch_size), always_prompted
        )
        self.validation = (
            [examples.to(self.device) for examples in stream.validation()] if distributed.is_main_process else []
        )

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
        errors = [mean_over((self._depth(b) / b.truth.clamp(min=1e-3) - 1).abs(), b.truth > 0) for b in self.validation]
        return {"AbsRel": round(float(torch.cat(errors).mean()), 5)}

    def picture(self) -> np.ndarray:
        rows = []
        for batch in self.validation[:4]:
            photo = (255 * batch.image[0]).byte().permute(1, 2, 0).cpu().numpy()
            rows.append(
                error_panels(photo, *(x[0, 0].cpu().numpy() for x in (batch.sensor, self._depth(batch), batch.truth)))
            )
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
        self.teacher, self.refine_steps = self.frozen(teacher), refine_steps
        self.optimise_only(rates)
        for part in model.modules() if recipe.checkpointing else ():
            if isinstance(part, Block | Residual | PromptPyramid | SparseBlock) and "forward" not in vars(part):
                part.forward = partial(checkpoint, part.forward, use_reentrant=False)  # type: ignore[method-assign]

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        batch, totals = batch.to(self.device), dict.fromkeys(WEIGHTS, torch.zeros((), device=self.device))
        with torch.no_grad():
            theirs = self.teacher(batch.image, num_tokens=self.tokens, refine_steps=self.recipe.teacher_refine_steps)
        for chosen, prompted in ((~batch.replayed, True), (batch.replayed, False)):
            if chosen.any():
                part, taught = batch.only(chosen), {name: x[chosen] for name, x in theirs.items() if name != "tokens"}
                for name, term in objective(self.run(part, prompted), taught, part, self.recipe).items():
                    totals[name] = totals[name] + term / len(chosen)
        return totals


def train_paper(start: MogeModel, recipe: Paper, distributed: DistributedContext, out: Path) -> MogeModel:
    """Writes the model to `out` after each stage. `start` is left as it was."""
    claim(out, "prompt")
    teacher = read_moge(recipe.teacher, recipe.base) if recipe.teacher else start
    model = sharing_encoder(start) if start.config.prompt else with_prompt_path(start, recipe)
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
