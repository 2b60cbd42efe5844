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
from promptmoge.models.moge.conv_stack import ConvStack
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.network import Maps
from promptmoge.models.store import save_model
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import Examples, ExampleStream
from promptmoge.training.paper import OnExamples, PaperTask, prompt_rates
from promptmoge.training.recipes import Compression
from promptmoge.training.trainer import STAGES, claim, train
from promptmoge.types.exceptions import InputError

# The report's rates, and each stage's length as a share of the recipe's steps.
_PYRAMID_RATE = 2e-3
_FINE_TUNING_SHARE, _DECODER_RATE, _GATE_AND_REFINER_RATE = 1.8, 5e-5, 2e-4
_NARROWED_INT8_SHARE, _NARROWED_INT8_RATE = 1.0, 2e-4  # A's refiner also lost channels, and has more to learn
_INT8_SHARE, _INT8_RATE = 0.6, 1e-4
_SOLVING_BATCHES = 32  # for each least-squares fit, and as many frames for the activations' ranges


class _Compressor:
    def __init__(self, original: MogeModel, recipe: Compression, distributed: DistributedContext, out: Path) -> None:
        self.original = original.to(distributed.device)
        self.recipe, self.distributed, self.out = recipe, distributed, out
        self.tokens = original.usual_tokens(recipe.tokens)
        self.stream = ExampleStream(recipe, self.tokens, distributed.share(recipe.batch_size), always_prompted=True)
        self.solving_steps = range(min(_SOLVING_BATCHES, recipe.steps))
        self.records: dict[str, Any] = {}

    def _stage(self, share: float) -> Compression:
        return replace(self.recipe, steps=max(1, round(share * self.recipe.steps)))

    def _train(self, name: str, task: OnExamples) -> None:
        self.records[name] = train(task, task.recipe, self.out / STAGES / name)

    def _decode(self, model: MogeModel, batch: Examples) -> Maps:
        batch = batch.to(self.distributed.device)
        prompt = prompt_channels(batch.sensor, batch.confidence)
        return model.to(self.distributed.device).decode(batch.image, prompt, self.tokens)

    def distil_pyramid(self, model: MogeModel) -> None:
        if model.pyramid:
            stage = replace(self.recipe, steps=self.recipe.pyramid_steps or self.recipe.steps)
            task = PyramidTask(model, self.original, _PYRAMID_RATE, stage, self.distributed)
            self._train("pyramid", task)
            task.solve_projections(self.solving_steps)

    @torch.no_grad()
    def refit_outputs(self, model: MogeModel) -> None:
        """Least squares makes each head's new output layer give the original's map, at half its size."""
        layers = [head.outputs[-1] for head in model.heads.values() if isinstance(head, ConvStack)]
        with Regression([layer for layer in layers if isinstance(layer, nn.Conv2d)], self.distributed) as regression:
            for step in self.solving_steps:
                batch = self.stream[step]
                teacher = self._decode(self.original, batch)
                self._decode(model, batch)  # the regression sees the layers' inputs
                regression.add([F.avg_pool2d(teacher[name], 2) for name in model.heads])

    def fine_tune(self, model: MogeModel) -> None:
        recipe = self._stage(_FINE_TUNING_SHARE)
        slow, fast = _DECODER_RATE * recipe.rate_scale, _GATE_AND_REFINER_RATE * recipe.rate_scale
        teacher = read_moge(recipe.teacher, recipe.base) if recipe.teacher else self.original
        rates = [*prompt_rates(model, slow, fast, slow), (model.refiner.parameters(), fast)]
        self._train("fine-tuning", PaperTask(model, teacher, rates, 1, recipe, self.distributed))

    def quantise(self, model: MogeModel, narrow: bool) -> MogeModel:
        """Quantisation-aware distillation of the refiner."""
        config = shapes.with_narrow_refiner(model.config) if narrow else model.config
        share, rate = (_NARROWED_INT8_SHARE, _NARROWED_INT8_RATE) if narrow else (_INT8_SHARE, _INT8_RATE)
        student = shapes.rebuilt(model, shapes.with_int8(config))
        task = RefinerTask(student, model, rate * self.recipe.rate_scale, self._stage(share), self.distributed)
        self._train("int8", task)
        return student

    def rescale(self, model: MogeModel) -> None:
        frames = self.stream.validation()[: len(self.solving_steps)]

        def run() -> None:
            for frame in frames:
                self._decode(model, frame)

        before, after = rescale(model, run)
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
    steps = _Compressor(original, recipe, distributed, out)
    config = shapes.with_cheap_pyramid(config)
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
