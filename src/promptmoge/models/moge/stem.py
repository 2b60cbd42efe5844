"""The prompt stem: reduces the prompt to the token grid, to be added before some of the ViT's blocks."""

from torch import Tensor, nn

from promptmoge.models.moge.config import PromptConfig
from promptmoge.models.moge.gate import GatedProjection


class PromptStem(nn.Module):
    def __init__(self, config: PromptConfig, token_width: int) -> None:
        super().__init__()
        width = config.stem_width
        convolutions = [  # the strides multiply to the ViT's patch of 14
            nn.Conv2d(4, 32, 3, padding=1),
            nn.Conv2d(32, 64, 3, stride=2, padding=1),
            nn.Conv2d(64, 128, 7, stride=7),
            nn.Conv2d(128, width, 3, padding=1),
            nn.Conv2d(width, width, 3, padding=1),
        ]
        self.layers = nn.Sequential(*(layer for convolution in convolutions for layer in (convolution, nn.GELU())))
        self.injections = nn.ModuleDict({str(b): GatedProjection(width, token_width) for b in config.inject_blocks})

    def forward(self, prompt: Tensor) -> dict[int, Tensor]:
        """[B, token_width, R, C] for each block, from the [B, 4, 14R, 14C] prompt."""
        features = self.layers(prompt)
        return {int(block): inject(features) for block, inject in self.injections.items()}
