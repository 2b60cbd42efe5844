"""PromptMoGe's network: image and prompt in, scale-free maps out. Without a prompt path it is MoGe-3."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.attachment.prompt import prompt_channels
from promptmoge.models.moge.config import MogeConfig
from promptmoge.models.moge.image_plane import image_plane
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

    def __init__(self, config: MogeConfig, encoder: Encoder | None = None) -> None:
        """A frozen `encoder` may be shared with another model."""
        super().__init__()
        self.config, prompt = config, config.prompt
        self.encoder = encoder or Encoder(config.encoder)
        self.stem = PromptStem(prompt, config.encoder.width) if prompt and prompt.inject_blocks else None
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
        grid = token_grid(num_tokens, aspect)
        stem_prompt, neck_prompt = (None, None) if prompt is None else self.resize_prompt(prompt, grid)
        neck_injections = self.pyramid(neck_prompt) if self.pyramid and prompt is not None else []
        with computing_in(self.precision, image.device):
            token_injections = self.stem(stem_prompt) if self.stem and prompt is not None else {}
            encoded, class_token = self.encoder(image, grid, token_injections)
        return self.read_out(encoded, neck_injections, aspect, prompt is not None) | {
            "metric_scale": self.scale_head(class_token)[:, 0].exp()
        }

    def resize_prompt(self, prompt: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """For the stem, and from that for the pyramid."""
        prompt = F.interpolate(prompt, [PATCH * side for side in grid]).contiguous(memory_format=torch.channels_last)
        return prompt, F.interpolate(prompt, self.level_sizes(grid)[-1])

    def level_sizes(self, grid: tuple[int, ...]) -> list[tuple[int, int]]:
        return [(grid[0] << level, grid[1] << level) for level in range(len(self.config.neck.widths))]

    def read_out(
        self, encoded: Tensor, injections: Sequence[Tensor], aspect: float, prompted: bool
    ) -> dict[str, Tensor]:
        """The neck and the heads, and the refiner's tokens."""
        uv = [
            image_plane(size, aspect, encoded.device).expand(len(encoded), -1, -1, -1).permute(0, 3, 1, 2)
            for size in self.level_sizes(encoded.shape[2:])
        ]
        first = torch.cat([encoded, uv[0]], 1).contiguous(memory_format=torch.channels_last)
        levels = self.neck([first, *uv[1:]], injections)
        inputs = dict.fromkeys(self.heads, levels)
        if inputs.pop("sensor_error", None) and prompted:  # trained attached, it doubles the error in holes
            inputs["sensor_error"] = [level.detach() for level in levels]
        return {name: self.heads[name](x)[-1].float().contiguous() for name, x in inputs.items()} | {
            "tokens": self.refiner.tokens(encoded, uv[0]),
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
        steps = [maps["points"][:, 2:]]
        for _ in range(refine_steps):
            steps.append(steps[-1] + self.correction(maps, steps[-1], readings))
        return maps | {"log_depth": torch.cat(steps, 1)}

    def correction(self, maps: dict[str, Tensor], log_depth: Tensor, readings: tuple[Tensor, Tensor] | None) -> Tensor:
        """One step of the refiner, from the maps of `decode`."""
        config = self.config.refiner
        seen = sensor_channels(log_depth, *readings, config.weight_floor) if readings and config.sees_sensor else None
        # The fast path has its own types, and simulated int8 must stay exact.
        with computing_in(self.precision if self.training and not config.int8 else "float32", log_depth.device):
            return self.refiner(torch.cat([maps["points"][:, :2], log_depth], 1), maps["tokens"], seen).float()

    def usual_tokens(self, wanted: int) -> int:
        """A model that was trained at one resolution only runs at no more than that."""
        fewest, most = self.config.token_range
        return min(wanted, most) if fewest == most else wanted
