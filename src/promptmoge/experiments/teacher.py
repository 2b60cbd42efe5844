"""A small stand-in for MoGe-3: its architecture, trained image-only on rendered rooms."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge.config import ConvStackConfig, EncoderConfig, MogeConfig, RefinerConfig
from promptmoge.models.moge.dinov2 import load_dinov2_small
from promptmoge.models.moge.image_plane import image_plane
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.store import save_model
from promptmoge.training import losses
from promptmoge.training.distributed import DistributedContext
from promptmoge.training.examples import Examples
from promptmoge.training.objective import resized
from promptmoge.training.paper import OnExamples
from promptmoge.training.recipes import Miniature
from promptmoge.training.trainer import STAGES, claim, train

_RATE = 1.5e-3
_WEIGHTS = {"shape": 1, "gradient": 2, "rays": 1, "normal": 0.3, "mask": 0.1, "scale": 0.1}
_REPORT_BINS, _REPORT_TOKENS = 256, 1200  # the refiner's bins for each unit of log depth, at that resolution
_LEVELS = 5


class _Shape(NamedTuple):
    encoder: EncoderConfig
    neck_widths: tuple[int, ...]
    refiner_widths: tuple[int, ...]


_ON_DINOV2 = _Shape(EncoderConfig(384, 12, (2, 5, 8, 11), 128), (128, 64, 32, 16, 16), (16, 16, 32, 64, 128))
_TINY = _Shape(EncoderConfig(64, 2, (0, 1), 32), (32, 16, 16, 16, 16), (16, 16, 16, 16, 32))


def _config(shape: _Shape, tokens: int) -> MogeConfig:
    widths = shape.neck_widths
    neck = ConvStackConfig(
        inputs=(shape.encoder.out_width + 2, 2, 2, 2, 2),
        widths=widths,
        blocks=(0, 2, 2, 2, 0),
        resamplers=("conv_transpose", "conv_transpose", "conv_transpose", "bilinear"),
        outputs=(None,) * _LEVELS,
    )

    def head(own_widths: tuple[int, ...], channels: int) -> ConvStackConfig:
        outputs = (*neck.outputs[:-1], channels)
        return replace(neck, inputs=widths, widths=own_widths, blocks=(0, 1, 1, 1, 0), outputs=outputs)

    halved = tuple(width // 2 for width in widths)  # depth needs only the point head
    refiner = RefinerConfig(
        widths=shape.refiner_widths,
        down_blocks=(1,) * _LEVELS,
        bottleneck_blocks=1,
        up_blocks=(1,) * (_LEVELS - 1),
        # As many bins for each pixel as the report has, so that a surface's voxels still touch.
        bins_per_unit=_REPORT_BINS * (tokens / _REPORT_TOKENS) ** 0.5,
    )
    return MogeConfig(
        encoder=shape.encoder,
        neck=neck,
        heads={"points": head(widths, 3), "normal": head(halved, 3), "mask": head(halved, 1)},
        scale_widths=(shape.encoder.width, 64, 1),
        refiner=refiner,
        prompt=None,
        token_range=(tokens, tokens),
    )


class _ImageOnlyTask(OnExamples):
    def __init__(self, model: MogeModel, pretrained: bool, recipe: Miniature, distributed: DistributedContext) -> None:
        super().__init__(model, recipe, distributed)
        parts = [model.encoder.projections if pretrained else model.encoder, model.neck, model.heads, model.scale_head]
        self.optimise_only([(part.parameters(), _RATE) for part in parts], muon=recipe.optimiser == "muon")

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        batch = batch.to(self.device)
        maps = self.run(batch, prompted=False)
        truth, known = batch.truth, batch.truth > 0
        height, width = truth.shape[2:]
        log_depth = resized(maps["log_depth"], truth)
        log_scale = losses.mean_over(losses.log(truth), known)  # [B]
        uv = image_plane(maps["points"].shape[2:], width / height, self.device).permute(2, 0, 1)
        half_diagonal = (height**2 + width**2) ** 0.5 / 2
        rays = uv * (half_diagonal / batch.focal).view(-1, 1, 1, 1)  # [B, 2, ·, ·] x/z and y/z
        terms = {
            "shape": losses.mean_over((log_depth - losses.log(truth) + log_scale.view(-1, 1, 1, 1)).abs(), known),
            "gradient": losses.gradient(log_depth, truth),
            "rays": (maps["points"][:, :2] - rays).abs(),
            "normal": losses.exact_normal(resized(maps["normal"], truth), batch.normal),
            "mask": F.softplus(-maps["mask"]),  # a closed room has no sky
            "scale": (maps["metric_scale"].log() - log_scale).abs(),
        }
        return {name: (_WEIGHTS[name] * term).mean() for name, term in terms.items()}


def train_teacher(recipe: Miniature, pretrained: bool, distributed: DistributedContext, out: Path) -> MogeModel:
    """On the frozen `facebook/dinov2-small` if `pretrained`, and otherwise on a tiny ViT that is trained too."""
    claim(out, "image-only")
    torch.manual_seed(recipe.seed)
    model = MogeModel(_config(_ON_DINOV2 if pretrained else _TINY, recipe.tokens))
    if pretrained:
        load_dinov2_small(model.encoder.backbone)
    for parameter in model.refiner.out.parameters():  # it corrects nothing until its own stage
        nn.init.zeros_(parameter)
    stage = replace(recipe, steps=recipe.teacher_steps, replay_share=1.0, replay=None)  # replayed frames get no prompt
    record = train(_ImageOnlyTask(model, pretrained, stage, distributed), stage, out / STAGES / "image-only")
    if distributed.is_main_process:
        save_model(out, model, record)
    return model
