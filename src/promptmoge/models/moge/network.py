"""PromptMoGe's network: image and prompt in, scale-free maps out. Without a prompt path it is MoGe-3."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.core.image_plane import image_plane
from promptmoge.core.prompt import prompt_channels
from promptmoge.models.moge.config import MogeConfig
from promptmoge.models.moge.ladder import Ladder
from promptmoge.models.moge.pyramid import PromptPyramid
from promptmoge.models.moge.refiner import Refiner, sensor_channels
from promptmoge.models.moge.stem import PromptStem
from promptmoge.models.moge.vit import PATCH, Encoder
from promptmoge.models.precision import Precision, computing_in


def token_grid(tokens: int, aspect: float) -> tuple[int, int]:
    return max(1, round(math.sqrt(tokens / aspect))), max(1, round(math.sqrt(tokens * aspect)))


class MogeNetwork(nn.Module):
    precision: Precision = "float32"  # of the stem and the encoder

    def __init__(self, config: MogeConfig) -> None:
        super().__init__()
        self.config, prompt = config, config.prompt
        self.encoder = Encoder(config.encoder)
        self.stem = PromptStem(prompt, config.encoder.width) if prompt else None
        self.pyramid = (
            PromptPyramid(prompt.pyramid_widths, config.neck.widths) if prompt and prompt.pyramid_widths else None
        )
        self.neck = Ladder(config.neck)
        self.heads = nn.ModuleDict({name: Ladder(head) for name, head in config.heads.items()})
        layers = [layer for pair in pairwise(config.scale_widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        self.scale_head = nn.Sequential(*layers[:-1])
        self.refiner = Refiner(config.refiner, config.encoder.out_width)

    def decode(self, image: Tensor, prompt: Tensor | None, num_tokens: int) -> dict[str, Tensor]:
        """Everything before the refiner. Its shapes depend only on those of its inputs."""
        aspect = image.shape[-1] / image.shape[-2]
        rows, columns = grid = token_grid(num_tokens, aspect)
        sizes = [(rows << level, columns << level) for level in range(len(self.config.neck.widths))]
        token_injections: dict[int, Tensor] = {}
        neck_injections: list[Tensor] = []
        if prompt is not None:
            prompt = F.interpolate(prompt, (PATCH * rows, PATCH * columns)).contiguous(
                memory_format=torch.channels_last
            )
            neck_injections = self.pyramid(F.interpolate(prompt, sizes[-1])) if self.pyramid else []
        with computing_in(self.precision, image.device):
            if prompt is not None and self.stem is not None:
                token_injections = self.stem(prompt)
            encoded, class_token = self.encoder(image, grid, token_injections)
        uv = [
            image_plane(size, aspect, image.device).expand(len(image), -1, -1, -1).permute(0, 3, 1, 2) for size in sizes
        ]
        first = torch.cat([encoded, uv[0]], 1).contiguous(memory_format=torch.channels_last)
        levels = self.neck([first, *uv[1:]], neck_injections)
        heads = {name: head for name, head in self.heads.items() if prompt is not None or name != "sensor_error"}
        return {name: head(levels)[-1].float().contiguous() for name, head in heads.items()} | {
            "tokens": self.refiner.tokens(encoded, uv[0]),
            "metric_scale": self.scale_head(class_token)[:, 0].exp(),
        }

    def forward(
        self,
        image: Tensor,
        sensor: Tensor | None = None,
        confidence: Tensor | None = None,
        *,
        num_tokens: int,
        refine_steps: int,
        use_prompt: bool = True,
    ) -> dict[str, Tensor]:
        """From a [B, 3, H, W] image in 0–1 and [B, 1, h, w] metres and confidence, these on the finest level's grid:

        `points` (x/z, y/z, log depth) before refinement, `log_depth` [B, 1 + steps, ·, ·] before and after each
        step, unnormalised `normal`, the logits `mask` and `sensor_error`, and the [B] `metric_scale`.
        """
        readings = None if sensor is None or confidence is None else (sensor, confidence)
        maps = self.decode(image, prompt_channels(*readings) if readings and use_prompt else None, num_tokens)
        rays, log_depth = maps["points"].split([2, 1], 1)
        steps, config = [log_depth], self.config.refiner
        for _ in range(refine_steps):
            seen = (
                sensor_channels(steps[-1], *readings, config.weight_floor) if readings and config.sees_sensor else None
            )
            steps.append(steps[-1] + self.refiner(torch.cat([rays, steps[-1]], 1), maps["tokens"], seen))
        return maps | {"log_depth": torch.cat(steps, 1)}
