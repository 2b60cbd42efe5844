"""Sets convolutions' weights by least squares."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.training.distributed import DistributedContext

_RIDGE = 1e-6  # of the features' mean variance
_MOST_ROWS = 20_000  # of one picture


class Regression:
    """Inside the block, run the model and `add` each layer's target. On leaving, the layers are the best fit."""

    def __init__(self, layers: Sequence[nn.Conv2d], distributed: DistributedContext) -> None:
        self.layers, self.distributed, self._hooks = layers, distributed, ExitStack()
        self._inputs: dict[nn.Module, Tensor] = {}
        self._moments: dict[nn.Conv2d, Tensor] = {}

    def __enter__(self) -> Self:
        for layer in self.layers:
            self._hooks.enter_context(layer.register_forward_pre_hook(lambda it, x: self._inputs.update({it: x[0]})))
        return self

    def add(self, targets: Sequence[Tensor]) -> None:
        for layer, target in zip(self.layers, targets, strict=True):
            kernel, every = layer.kernel_size[0], target[0, 0].numel() // _MOST_ROWS | 1
            windows = F.unfold(F.pad(self._inputs[layer], (kernel // 2,) * 4, mode="replicate"), kernel)
            rows = torch.cat([windows, torch.ones_like(windows[:, :1]), target.flatten(2)], 1)[..., ::every]
            rows = rows.transpose(0, 1).flatten(1).cpu().double()
            self._moments[layer] = self._moments.get(layer, 0) + rows[: windows.shape[1] + 1] @ rows.T

    def __exit__(self, *_: object) -> None:
        self._hooks.close()
        for layer, moments in self._moments.items():
            if self.distributed.size > 1:
                self.distributed.average([moments := moments.to(self.distributed.device)])
            gram, crossed = moments.split([len(moments), layer.out_channels], 1)
            variances = gram.diagonal() - gram[-1].square() / gram[-1, -1]
            ridge = torch.diag(F.pad(torch.ones_like(variances[:-1]), (0, 1))) * (_RIDGE * variances.mean() + 1e-12)
            solution = torch.linalg.solve(gram + ridge, crossed).T
            layer.weight.data.copy_(solution[:, :-1].view(layer.weight.shape))
            layer.get_parameter("bias").data.copy_(solution[:, -1])
