"""The Muon optimiser, for convolution kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from promptmoge.models.cuda_graph import Graphed

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's quintic, which takes singular values to about one in five steps
_ITERATIONS = 5
_ADAM_RMS = 0.2  # updates get the size of Adam's, so that one learning rate serves both


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values set to about one."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum.

    PyTorch's own takes only matrices, and always iterates in bfloat16, six times slower on a CPU that lacks it.
    """

    def __init__(self, kernels: Sequence[Tensor], rate: float, dtype: torch.dtype, cuda_graph: bool = False) -> None:
        super().__init__(kernels, {"lr": rate, "weight_decay": 0.1, "momentum": 0.95})
        self.dtype = dtype
        self._updates = Graphed(self._orthogonal_updates, kernels[0].device) if cuda_graph else self._orthogonal_updates

    def _orthogonal_updates(self) -> dict[str, Tensor]:
        """Advances the momentum. Each update is shaped as its kernel, and is to be multiplied by the rate."""
        (group,) = self.param_groups
        updates = {}
        for number, kernel in enumerate(group["params"]):
            channels_last = kernel.grad.permute(0, 2, 3, 1)
            gradient = channels_last.flatten(1)  # [outputs, taps × inputs]
            momentum = self.state[kernel].setdefault("momentum_buffer", torch.zeros_like(gradient))
            momentum.lerp_(gradient, 1 - group["momentum"])
            update = orthogonalised(gradient.lerp(momentum, group["momentum"]).to(self.dtype))
            update = update.float() * _ADAM_RMS * max(update.shape) ** 0.5
            updates[str(number)] = update.reshape(channels_last.shape).permute(0, 3, 1, 2)
        return updates

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for kernel, update in zip(group["params"], self._updates().values(), strict=True):
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update, alpha=group["lr"])
