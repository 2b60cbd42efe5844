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

_WATCHED_SHARE, _WATCH_EVERY = 0.75, 4


def _relative(ours: Tensor, theirs: Tensor) -> Tensor:
    """L1 as a share of the target's own size, averaged over samples."""
    return ((ours - theirs).abs().flatten(1).mean(1) / (theirs.abs().flatten(1).mean(1) + 1e-6)).mean()


class PyramidTask(OnExamples):
    """The new pyramid learns the old one's injections, at the levels that remain."""

    def __init__(
        self, model: MogeModel, original: MogeModel, rate: float, recipe: OfMoge, distributed: DistributedContext
    ) -> None:
        super().__init__(model, recipe, distributed, always_prompted=True)
        assert model.pyramid is not None
        self.original, self.pyramid = self.frozen(original), model.pyramid
        self.optimise_only([([p for name, p in self.pyramid.named_parameters() if not name.endswith(".gate")], rate)])
        with torch.no_grad():
            for gated, (_, theirs) in zip(self._gated(), self._pairs(self.batches[0]), strict=True):
                gated.gate.copy_(theirs.std((0, 2, 3)))
                gated.projection.get_parameter("bias").copy_(theirs.mean((0, 2, 3)) / (gated.gate + 1e-12))
        distributed.average([parameter.data for parameter in self.pyramid.injections.parameters()])

    def _gated(self) -> list[GatedProjection]:
        return [gated for gated in self.pyramid.injections if isinstance(gated, GatedProjection)]

    def _injections(self, model: MogeModel, batch: Examples) -> list[Tensor]:
        assert model.pyramid is not None
        prompt, (height, width) = prompt_channels(batch.sensor, batch.confidence), batch.image.shape[2:]
        return model.pyramid(model.resize_prompt(prompt, token_grid(self.tokens, width / height))[1])

    def _pairs(self, batch: Examples) -> list[tuple[Tensor, Tensor]]:
        batch = batch.to(self.device)
        return list(zip(self._injections(self.model, batch), self._injections(self.original, batch), strict=False))

    @torch.no_grad()
    def solve_projections(self, steps: range) -> None:
        """Each level's last layer is linear, so least squares finds it outright; the gate keeps its rows near one."""
        gates = self._gated()
        with Regression([gated.projection for gated in gates], self.distributed) as regression:
            for step in steps:
                regression.add([theirs for _, theirs in self._pairs(self.batches[step])])
        for gated in gates:
            gated.gate.copy_(gated.projection.weight.flatten(1).norm(dim=1) + 1e-8)
            for parameter in gated.projection.parameters():
                parameter.data /= gated.gate.view(-1, *[1] * (parameter.ndim - 1))

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        # Less the target's mean, which a bias alone would match.
        pairs = [(ours, theirs, theirs.mean((2, 3), keepdim=True)) for ours, theirs in self._pairs(batch)]
        return {f"level {n}": _relative(ours - mean, theirs - mean) for n, (ours, theirs, mean) in enumerate(pairs)}


class RefinerTask(OnExamples):
    """The int8 refiner learns the float one's corrections: its job is edges, where a scan's truth is masked."""

    warm_up, refine_steps = 200, 1

    def __init__(
        self, model: MogeModel, original: MogeModel, rate: float, recipe: OfMoge, distributed: DistributedContext
    ) -> None:
        """The two models must differ only in their refiners."""
        super().__init__(model, recipe, distributed, always_prompted=True)
        self.original = self.frozen(original)
        self.ranges = [part for part in model.modules() if isinstance(part, InputRange)]
        self.optimise_only([(model.refiner.parameters(), rate)])

    def _watch(self, watching: bool) -> None:
        for part in self.ranges:
            part.watching = watching

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        batch, seen = batch.to(self.device), list[Tensor]()
        readings = (batch.sensor, batch.confidence)
        with self.original.neck.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
            maps = self.original.decode(batch.image, prompt_channels(*readings), self.tokens)
        theirs = self.original.correction(maps, maps["points"][:, 2:], readings)
        self._watch(step % _WATCH_EVERY == 0 and step < _WATCHED_SHARE * self.steps)
        try:
            tokens = self.model.refiner.tokens(seen[0][:, :-2], seen[0][:, -2:])
            ours = self.model.correction(maps | {"tokens": tokens}, maps["points"][:, 2:], readings)
        finally:
            self._watch(False)
        self.distributed.average([part.clip for part in self.ranges])
        return {"correction": _relative(ours, theirs)}
