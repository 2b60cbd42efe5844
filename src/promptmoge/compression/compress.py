"""`promptmoge compress`: the report's steps, in order."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from promptmoge.compression import shapes
from promptmoge.compression.distillation import PyramidTask, RefinerTask
from promptmoge.compression.regression import Regression
from promptmoge.compression.rescaling import rescale
from promptmoge.inference.loading import read_moge
from promptmoge.models.attachment.prompt import prompt_channels
from promptmoge.models.moge.ladder import Ladder
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.store import save_model
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import Examples, ExampleStream
from promptmoge.training.objective import Maps
from promptmoge.training.paper import PaperTask, prompt_rates
from promptmoge.training.recipes import Compression
from promptmoge.training.trainer import STAGES, claim, train
from promptmoge.types.exceptions import InputError


class _Compressor:
    def __init__(self, original: MogeModel, recipe: Compression, distributed: DistributedContext, out: Path) -> None:
        self.original, self.recipe, self.distributed, self.out = (
            original.to(distributed.device),
            recipe,
            distributed,
            out,
        )
        self.tokens, self.records = original.usual_tokens(recipe.tokens), dict[str, Any]()
        self.stream = ExampleStream(recipe, self.tokens, distributed.share(recipe.batch_size), always_prompted=True)
        self.solving_steps = range(min(32, recipe.steps))

    def _stage(self, share: float) -> Compression:
        return replace(self.recipe, steps=max(1, round(share * self.recipe.steps)))

    def _decode(self, model: MogeModel, batch: Examples) -> Maps:
        batch = batch.to(self.distributed.device)
        return model.to(self.distributed.device).decode(
            batch.image, prompt_channels(batch.sensor, batch.confidence), self.tokens
        )

    def distil_pyramid(self, model: MogeModel) -> None:
        if model.pyramid:
            stage = replace(self.recipe, steps=self.recipe.pyramid_steps or self.recipe.steps)
            task = PyramidTask(model, self.original, 2e-3, stage, self.distributed)
            self.records["pyramid"] = train(task, stage, self.out / STAGES / "pyramid")
            task.solve_projections(self.solving_steps)

    @torch.no_grad()
    def refit_outputs(self, model: MogeModel) -> None:
        layers = [head.outputs[-1] for head in model.heads.values() if isinstance(head, Ladder)]
        with Regression([layer for layer in layers if isinstance(layer, nn.Conv2d)], self.distributed) as regression:
            for step in self.solving_steps:
                theirs, _ = (self._decode(one, self.stream[step]) for one in (self.original, model))
                regression.add([F.avg_pool2d(theirs[name], 2) for name in model.heads])

    def fine_tune(self, model: MogeModel) -> None:
        recipe, slow, fast = self._stage(1.8), 5e-5 * self.recipe.rate_scale, 2e-4 * self.recipe.rate_scale
        teacher = read_moge(recipe.teacher, recipe.base) if recipe.teacher else self.original
        rates = [*prompt_rates(model, slow, fast, slow), (model.refiner.parameters(), fast)]
        task = PaperTask(model, teacher, rates, 1, recipe, self.distributed)
        self.records["fine-tuning"] = train(task, recipe, self.out / STAGES / "fine-tuning")

    def quantise(self, model: MogeModel, narrow: bool) -> MogeModel:
        config = shapes.with_narrow_refiner(model.config) if narrow else model.config
        student, (share, rate) = shapes.rebuilt(model, shapes.with_int8(config)), (1, 2e-4) if narrow else (0.6, 1e-4)
        task = RefinerTask(student, model, rate * self.recipe.rate_scale, stage := self._stage(share), self.distributed)
        self.records["int8"] = train(task, stage, self.out / STAGES / "int8")
        return student

    def rescale(self, model: MogeModel) -> None:
        frames = self.stream.validation()[: len(self.solving_steps)]
        before, after = rescale(model, lambda: [self._decode(model, frame) and None for frame in frames])
        self.records["rescaling"] = {
            "peak before": max(before.peaks.values()),
            "peak after": max(after.peaks.values()),
            "worst float16 sum": max(after.worst_sums.values()),
        }


def compress(original: MogeModel, recipe: Compression, distributed: DistributedContext, out: Path) -> dict[str, Any]:
    """Writes the compressed model to `out`, going on from any stages there. Returns its record."""
    config = original.config
    if config.prompt is None or (config.refiner.int8 and recipe.to == "A"):
        raise InputError("only a prompted model can be compressed, and to A only one that is not yet int8, such as L")
    if recipe.to == "B" and config.neck.resamplers[-1] != "bilinear":
        raise InputError("this model has already lost its finest level")
    claim(out, "int8")
    torch.manual_seed(recipe.seed)
    steps, config = _Compressor(original, recipe, distributed, out), shapes.with_cheap_pyramid(config)
    model = shapes.rebuilt(original, shapes.with_a_level_fewer(config) if recipe.to == "B" else config)
    steps.distil_pyramid(model)
    if recipe.to == "B":
        steps.refit_outputs(model)
        steps.fine_tune(model)
    model = steps.quantise(model, narrow=recipe.to == "A")
    steps.rescale(model)  # last, because Adam's steps do not scale with the weights
    if distributed.is_main_process:
        save_model(out, model, {STAGES: steps.records})
    return steps.records
