"""The processes that train together: one, or as many as `accelerate launch` or `torchrun` started."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor

from promptmoge.extras import needs_extra
from promptmoge.models.precision import pick_device
from promptmoge.types.exceptions import InputError


class DistributedContext:
    def __init__(self, device: str | torch.device = "cpu") -> None:
        self.device = pick_device(device)
        self.rank, self.size = 0, 1
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            with needs_extra("research"):
                from accelerate import Accelerator
            self._accelerator = Accelerator(cpu=self.device.type == "cpu")
            self.device = self._accelerator.device
            self.rank, self.size = self._accelerator.process_index, self._accelerator.num_processes

    @property
    def is_main_process(self) -> bool:
        """Whether this is the one process that validates, logs and writes."""
        return self.rank == 0

    def share(self, batch_size: int) -> range:
        """This process's places in a batch."""
        if batch_size % self.size:
            raise InputError(f"a batch of {batch_size} cannot be shared evenly among {self.size} processes")
        return range(self.rank, batch_size, self.size)

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, over all processes, in one all-reduce."""
        if self.size > 1 and tensors:
            means = self._accelerator.reduce(torch.cat([x.flatten() for x in tensors]), "mean")
            for tensor, mean in zip(tensors, means.split([x.numel() for x in tensors]), strict=True):
                tensor.copy_(mean.view(tensor.shape))
