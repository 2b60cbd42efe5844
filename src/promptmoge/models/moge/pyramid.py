"""The prompt pyramid: one feature map for each level of the neck."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from promptmoge.models.moge.gate import GatedProjection

# Rows of context for a strip. Its three convolutions look three rows up, and the stride wants an even number.
_MARGIN_ABOVE, _MARGIN_BELOW = 4, 2


class PromptPyramid(nn.Module):
    def __init__(self, widths: tuple[int, ...], neck_widths: tuple[int, ...]) -> None:
        super().__init__()
        finest = widths[-1]
        self.entry = nn.Sequential(
            nn.Conv2d(4, finest, 3, padding=1), nn.GELU(), nn.Conv2d(finest, finest, 3, padding=1), nn.GELU()
        )
        self.downs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(finer, coarser, 3, stride=2, padding=1), nn.GELU())
            for finer, coarser in pairwise(widths[::-1])
        )
        self.injections = nn.ModuleList(GatedProjection(*pair) for pair in zip(widths, neck_widths, strict=True))
        self.strip_rows: int | None = None  # even; if set, the finest level, by far the largest, is never held whole

    def forward(self, prompt: Tensor) -> list[Tensor]:
        """The injections, coarse to fine, from the [B, 4, H, W] prompt at the size of the finest."""
        height = prompt.shape[2]
        rows = self.strip_rows or height
        finest_strips, halved_strips = [], []
        for top in range(0, height, rows):
            above = min(top, _MARGIN_ABOVE)
            features = self.entry(prompt[:, :, top - above : top + rows + _MARGIN_BELOW])
            finest_strips.append(self.injections[-1](features)[:, :, above : above + rows])
            halved_strips.append(self.downs[0](features)[:, :, above // 2 : (above + rows) // 2])
        levels = [torch.cat(halved_strips, 2)]
        for down in self.downs[1:]:
            levels.insert(0, down(levels[0]))
        coarser = [inject(features) for inject, features in zip(self.injections, levels, strict=False)]
        return [*coarser, torch.cat(finest_strips, 2)]
