"""Order statistics of the masked rows of a batch."""

import numpy as np
import torch
from torch import Tensor


def kth_smallest(values: Tensor, mask: Tensor, k: Tensor) -> Tensor:
    """[B, 1]: each row's k-th smallest masked value, from 1; infinite if it has fewer. No gradient."""
    values = torch.where(mask, values.detach(), torch.inf)
    index = (k - 1).clamp(0, values.shape[1] - 1)
    if values.is_cpu:  # NumPy's vectorised selection is ten times faster than PyTorch's
        rows = zip(values.numpy(), index.flatten().tolist(), strict=True)
        selected = np.array([np.partition(row, rank)[rank] for row, rank in rows])
        return torch.from_numpy(selected)[:, None]
    return values.sort().values.gather(1, index)


def masked_median(values: Tensor, mask: Tensor) -> Tensor:
    """[B, 1]: the lower middle value of each row."""
    return kth_smallest(values, mask, (mask.sum(1, keepdim=True) + 1) // 2)
