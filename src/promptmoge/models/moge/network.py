"""PromptMoGe's network: image and prompt in, scale-free maps out. Without a prompt path it is MoGe-3."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.attachment.prompt import prompt_channels
from promptmoge.models.moge.config import ERROR_HEADS, MogeConfig
from promptmoge.models.moge.conv_stack import ConvStack
from promptmoge.models.moge.image_plane import image_plane
from promptmoge.models.moge.pyramid import PromptPyramid
from promptmoge.models.moge.refiner import Refiner, sensor_channels
from promptmoge.models.moge.stem import PromptStem
from promptmoge.models.moge.vit import PATCH, Encoder
from promptmoge.models.precision import Precision, computing_in

Maps = dict[str, Tensor]
MAX_SENSOR_ERROR = 0.5  # the published head's ceiling, as a share of the depth


def token_grid(tokens: int, aspect: float) -> tuple[int, int]:
    """Rows R and columns C."""
    return max(1, round(math.sqrt(tokens / aspect))), max(1, round(math.sqrt(tokens * aspect)))


def relative_sensor_error(logit: Tensor) -> Tensor:
    return MAX_SENSOR_ERROR * logit.sigmoid()


def _mlp(widths: tuple[int, ...]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _uv_map(like: Tensor, size: tuple[int, ...], aspect: float) -> Tensor:
    """[B, 2, H, W], for the batch of `like`."""
    return image_plane(size, aspect, like.device).expand(len(like), -1, -1, -1).permute(0, 3, 1, 2)


class MogeNetwork(nn.Module):
    precision: Precision = "float32"  # of the stem and the encoder
    error_calibration: (
        Tensor  # with a `model_error` head: slope and offset from its output to the log of the 90 % bound
    )

    def __init__(self, config: MogeConfig, encoder: Encoder | None = None) -> None:
        """A frozen `encoder` may be shared with another model."""
        super().__init__()
        self.config = config
        prompt = config.prompt
        self.encoder = encoder or Encoder(config.encoder)
        self.stem = PromptStem(prompt, config.encoder.width) if prompt and prompt.inject_blocks else None
        self.pyramid = (
            PromptPyramid(prompt.pyramid_widths, config.neck.widths) if prompt and prompt.pyramid_widths else None
        )
        self.neck = ConvStack(config.neck)
        self.heads = nn.ModuleDict({name: ConvStack(head) for name, head in config.heads.items()})
        self.scale_head = _mlp(config.scale_widths)
        self.refiner = Refiner(config.refiner, config.encoder.out_width)
        if "model_error" in config.heads:
            self.register_buffer("error_calibration", torch.tensor([1.0, 0.0]))

    def decode(self, image: Tensor, prompt: Tensor | None, num_tokens: int) -> Maps:
        """Everything before the refiner. Its shapes depend only on those of its inputs.

        Gives each head's map, the encoder's [B, width, R, C] `encoded`, the refiner's `tokens` and `metric_scale`.
        """
        aspect = image.shape[-1] / image.shape[-2]
        grid = token_grid(num_tokens, aspect)
        neck_injections, token_injections = [], {}
        if prompt is not None:
            stem_prompt, pyramid_prompt = self.resize_prompt(prompt, grid)
            if self.pyramid is not None:
                neck_injections = self.pyramid(pyramid_prompt)
            if self.stem is not None:
                with computing_in(self.precision, image.device):
                    token_injections = self.stem(stem_prompt)
        with computing_in(self.precision, image.device):
            encoded, class_token = self.encoder(image, grid, token_injections)
        maps = self.read_out(encoded, neck_injections, aspect, prompted=prompt is not None)
        return maps | {
            "encoded": encoded,
            "tokens": self.refiner_tokens(encoded, aspect),
            "metric_scale": self.scale_head(class_token)[:, 0].exp(),
        }

    def resize_prompt(self, prompt: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """For the stem, and from that for the pyramid."""
        prompt = F.interpolate(prompt, [PATCH * side for side in grid]).contiguous(memory_format=torch.channels_last)
        return prompt, F.interpolate(prompt, self.level_sizes(grid)[-1])

    def level_sizes(self, grid: tuple[int, ...]) -> list[tuple[int, int]]:
        return [(grid[0] << level, grid[1] << level) for level in range(len(self.config.neck.widths))]

    def read_out(self, encoded: Tensor, injections: Sequence[Tensor], aspect: float, prompted: bool) -> Maps:
        """The neck, and then each head's float32 map on the grid of its own finest level."""
        uv = [_uv_map(encoded, size, aspect) for size in self.level_sizes(encoded.shape[2:])]
        coarsest = torch.cat([encoded, uv[0]], 1).contiguous(memory_format=torch.channels_last)
        levels = self.neck([coarsest, *uv[1:]], injections)
        outputs = {name: head(levels) for name, head in self.heads.items() if name not in ERROR_HEADS}
        if prompted:
            # Detached: when their gradient reached the neck, the report's error in holes doubled.
            detached = [level.detach() for level in levels]
            outputs |= {name: head(detached) for name, head in self.heads.items() if name in ERROR_HEADS}
        return {name: output[-1].float().contiguous() for name, output in outputs.items()}

    def refiner_tokens(self, encoded: Tensor, aspect: float) -> Tensor:
        return self.refiner.tokens(encoded, _uv_map(encoded, encoded.shape[2:], aspect))

    def forward(
        self,
        image: Tensor,
        sensor: Tensor | None = None,
        confidence: Tensor | None = None,
        *,
        num_tokens: int,
        refine_steps: int,
        use_prompt: bool = True,
    ) -> Maps:
        """From a [B, 3, H, W] image in 0–1 and [B, 1, h, w] metres and confidence, these on the finest level's grid:

        `points` (x/z, y/z, log depth) before refinement, `log_depth` [B, 1 + steps, ·, ·] before and after each
        step, unnormalised `normal`, the logits `mask` and `sensor_error`, the log of the expected
        relative error `model_error`, and the [B] `metric_scale`.
        """
        readings = None if sensor is None or confidence is None else (sensor, confidence)
        prompt = prompt_channels(*readings) if readings and use_prompt else None
        maps = self.decode(image, prompt, num_tokens)
        steps = [maps["points"][:, 2:]]
        for _ in range(refine_steps):
            steps.append(steps[-1] + self.correction(maps, steps[-1], readings))
        return maps | {"log_depth": torch.cat(steps, 1)}

    def correction(self, maps: Maps, log_depth: Tensor, readings: tuple[Tensor, Tensor] | None) -> Tensor:
        """[B, 1, H, W]: one step of the refiner, from the maps of `decode`."""
        config = self.config.refiner
        sensor = None
        if readings and config.sees_sensor:
            sensor = sensor_channels(log_depth, *readings, config.weight_floor)
        points = torch.cat([maps["points"][:, :2], log_depth], 1)
        # The fast path has its own types, and simulated int8 must stay exact.
        precision = self.precision if self.training and not config.int8 else "float32"
        with computing_in(precision, log_depth.device):
            return self.refiner(points, maps["tokens"], sensor).float()

    def usual_tokens(self, wanted: int) -> int:
        """A model that was trained at one resolution only runs at no more than that."""
        fewest, most = self.config.token_range
        return min(wanted, most) if fewest == most else wanted
