"""Sets convolutions' weights by ridge regression."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.training.distributed import DistributedContext

_RIDGE = 1e-6  # of the features' mean variance
_MAX_ROWS = 20_000  # of one picture


class Regression:
    """Inside the block, run the model and `add` each layer's target. On leaving, the layers are the best fit."""

    def __init__(self, layers: Sequence[nn.Conv2d], distributed: DistributedContext) -> None:
        self.layers, self.distributed = layers, distributed
        self._hooks = ExitStack()
        self._inputs: dict[nn.Module, Tensor] = {}
        self._moments: dict[nn.Conv2d, Tensor] = {}  # [F + 1, F + 1 + out]: the normal equations of F features and 1

    def _note_input(self, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        self._inputs[layer] = inputs[0]

    def __enter__(self) -> Self:
        for layer in self.layers:
            self._hooks.enter_context(layer.register_forward_pre_hook(self._note_input))
        return self

    def add(self, targets: Sequence[Tensor]) -> None:
        for layer, target in zip(self.layers, targets, strict=True):
            kernel = layer.kernel_size[0]
            padded = F.pad(self._inputs[layer], (kernel // 2,) * 4, mode="replicate")
            windows = F.unfold(padded, kernel)  # [B, F, H·W]
            stride = (windows.shape[2] // _MAX_ROWS) | 1  # odd, so as not to meet the same columns in every row
            samples = torch.cat([windows, torch.ones_like(windows[:, :1]), target.flatten(2)], 1)[..., ::stride]
            samples = samples.transpose(0, 1).flatten(1).cpu().double()  # Apple's GPUs lack float64
            features = samples[: windows.shape[1] + 1]
            self._moments[layer] = self._moments.get(layer, 0) + features @ samples.T

    def __exit__(self, *_: object) -> None:
        self._hooks.close()
        for layer, moments in self._moments.items():
            if self.distributed.size > 1:
                moments = moments.to(self.distributed.device)
                self.distributed.average([moments])
            gram, cross = moments.split([len(moments), layer.out_channels], 1)
            variances = gram.diagonal() - gram[-1].square() / gram[-1, -1]
            ridge = torch.full_like(variances, float(_RIDGE * variances.mean() + 1e-12))
            ridge[-1] = 0  # the bias is not shrunk
            solution = torch.linalg.solve(gram + ridge.diag(), cross).T.float()  # [out, F + 1]
            layer.weight.data.copy_(solution[:, :-1].view(layer.weight.shape))
            layer.get_parameter("bias").data.copy_(solution[:, -1])
