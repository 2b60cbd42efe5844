"""Two tasks in which a cheaper part learns to copy the part that it replaces."""

import torch
from torch import Tensor

from promptmoge.compression.regression import Regression
from promptmoge.models.attachment.prompt import prompt_channels
from promptmoge.models.moge.gate import GatedProjection
from promptmoge.models.moge.int8 import InputRange
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.network import token_grid
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import Examples
from promptmoge.training.paper import OnExamples
from promptmoge.training.recipes import OfMoge

# The int8 ranges follow the activations on every fourth step, and freeze for the last quarter, as in the report.
_OBSERVE_EVERY, _OBSERVED_SHARE = 4, 0.75


def _relative_l1(student: Tensor, teacher: Tensor) -> Tensor:
    """As a share of the target's own size, averaged over samples."""
    error = (student - teacher).abs().flatten(1).mean(1)
    return (error / (teacher.abs().flatten(1).mean(1) + 1e-6)).mean()


class PyramidTask(OnExamples):
    """The new pyramid learns the old one's injections, at the levels that remain."""

    def __init__(
        self, model: MogeModel, original: MogeModel, rate: float, recipe: OfMoge, distributed: DistributedContext
    ) -> None:
        super().__init__(model, recipe, distributed, always_prompted=True)
        assert model.pyramid is not None
        self.original = self.frozen(original)
        self.pyramid = model.pyramid
        self.optimise_only([([p for name, p in self.pyramid.named_parameters() if not name.endswith(".gate")], rate)])
        with torch.no_grad():  # each channel starts with its target's spread and mean
            for gated, (_, teacher) in zip(self._gated(), self._pairs(self.batches[0]), strict=True):
                gated.gate.copy_(teacher.std((0, 2, 3)))
                gated.projection.get_parameter("bias").copy_(teacher.mean((0, 2, 3)) / (gated.gate + 1e-12))
        distributed.average([parameter.data for parameter in self.pyramid.injections.parameters()])

    def _gated(self) -> list[GatedProjection]:
        return [gated for gated in self.pyramid.injections if isinstance(gated, GatedProjection)]

    def _injections(self, model: MogeModel, batch: Examples) -> list[Tensor]:
        assert model.pyramid is not None
        grid = token_grid(self.tokens, batch.image.shape[3] / batch.image.shape[2])
        _, prompt = model.resize_prompt(prompt_channels(batch.sensor, batch.confidence), grid)
        return model.pyramid(prompt)

    def _pairs(self, batch: Examples) -> list[tuple[Tensor, Tensor]]:
        batch = batch.to(self.device)
        return list(zip(self._injections(self.model, batch), self._injections(self.original, batch), strict=False))

    @torch.no_grad()
    def solve_projections(self, steps: range) -> None:
        """Each level's last layer is linear, so least squares finds it outright; the gate keeps its rows near one."""
        gates = self._gated()
        with Regression([gated.projection for gated in gates], self.distributed) as regression:
            for step in steps:
                regression.add([teacher for _, teacher in self._pairs(self.batches[step])])
        for gated in gates:
            gated.gate.copy_(gated.projection.weight.flatten(1).norm(dim=1) + 1e-8)
            for parameter in gated.projection.parameters():
                parameter.data /= gated.gate.view(-1, *[1] * (parameter.ndim - 1))

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        terms = {}
        for level, (student, teacher) in enumerate(self._pairs(batch)):
            mean = teacher.mean((2, 3), keepdim=True)  # taken out, since a bias alone would match it
            terms[f"level {level}"] = _relative_l1(student - mean, teacher - mean)
        return terms


class RefinerTask(OnExamples):
    """The int8 refiner learns the float one's corrections: its job is edges, where a scan's truth is masked."""

    warm_up = 200
    refine_steps = 1

    def __init__(
        self, model: MogeModel, original: MogeModel, rate: float, recipe: OfMoge, distributed: DistributedContext
    ) -> None:
        """The two models must differ only in their refiners."""
        super().__init__(model, recipe, distributed, always_prompted=True)
        self.original = self.frozen(original)
        self.ranges = [part for part in model.modules() if isinstance(part, InputRange)]
        self.optimise_only([(model.refiner.parameters(), rate)])

    def _observe(self, observing: bool) -> None:
        for part in self.ranges:
            part.observing = observing

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        batch = batch.to(self.device)
        readings = (batch.sensor, batch.confidence)
        maps = self.original.decode(batch.image, prompt_channels(*readings), self.tokens)
        log_depth = maps["points"][:, 2:]
        teacher = self.original.correction(maps, log_depth, readings)
        self._observe(step % _OBSERVE_EVERY == 0 and step < _OBSERVED_SHARE * self.steps)
        try:
            tokens = self.model.refiner_tokens(maps["encoded"], batch.image.shape[3] / batch.image.shape[2])
            student = self.model.correction(maps | {"tokens": tokens}, log_depth, readings)
        finally:
            self._observe(False)
        self.distributed.average([part.clip for part in self.ranges])
        return {"correction": _relative_l1(student, teacher)}
