"""A small stand-in for MoGe-3: its architecture, trained image-only on rendered rooms."""

from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge.config import EncoderConfig, LadderConfig, MogeConfig, RefinerConfig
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


def _config(encoder: EncoderConfig, widths: tuple[int, ...], refiner: tuple[int, ...], tokens: int) -> MogeConfig:
    neck = LadderConfig(
        (encoder.out_width + 2, 2, 2, 2, 2),
        widths,
        (0, 2, 2, 2, 0),
        ("conv_transpose", "conv_transpose", "conv_transpose", "bilinear"),
        (None,) * 5,
    )
    head = replace(neck, inputs=widths, blocks=(0, 1, 1, 1, 0))
    # Depth needs only the point head, so the others are half as wide.
    sizes = {
        "points": (3, widths),
        **{name: (n, tuple(w // 2 for w in widths)) for name, n in (("normal", 3), ("mask", 1))},
    }
    heads = {name: replace(head, widths=own, outputs=(None,) * 4 + (count,)) for name, (count, own) in sizes.items()}
    # As many bins for each pixel as the report has, so that a surface's voxels still touch.
    sparse = RefinerConfig(refiner, (1,) * 5, 1, (1,) * 4, 256 * (tokens / 1200) ** 0.5)
    return MogeConfig(encoder, neck, heads, (encoder.width, 64, 1), sparse, None, (tokens, tokens))


class _ImageOnlyTask(OnExamples):
    def __init__(self, model: MogeModel, pretrained: bool, recipe: Miniature, distributed: DistributedContext) -> None:
        super().__init__(model, recipe, distributed)
        parts = [model.encoder.projections if pretrained else model.encoder, model.neck, model.heads, model.scale_head]
        self.optimise_only([(part.parameters(), _RATE) for part in parts])

    def losses(self, batch: Examples, step: int) -> dict[str, Tensor]:
        batch = batch.to(self.device)
        maps, truth, (height, width) = self.run(batch, prompted=False), batch.truth, batch.truth.shape[2:]
        log_depth, known = resized(maps["log_depth"], truth), truth > 0
        typical = losses.mean_over(losses.log(truth), known)
        uv = image_plane(maps["points"].shape[2:], width / height, self.device).permute(2, 0, 1)
        rays = uv * ((height**2 + width**2) ** 0.5 / 2 / batch.focal).view(-1, 1, 1, 1)
        terms = {
            "shape": losses.mean_over((log_depth - losses.log(truth) + typical.view(-1, 1, 1, 1)).abs(), known),
            "gradient": 2 * losses.gradient(log_depth, truth),
            "rays": (maps["points"][:, :2] - rays).abs(),
            "normal": 0.3 * losses.exact_normal(resized(maps["normal"], truth), batch.normal),
            "mask": 0.1 * F.softplus(-maps["mask"]),  # a closed room has no sky
            "scale": 0.1 * (maps["metric_scale"].log() - typical).abs(),
        }
        return {name: term.mean() for name, term in terms.items()}


def train_teacher(recipe: Miniature, pretrained: bool, distributed: DistributedContext, out: Path) -> MogeModel:
    """On the frozen `facebook/dinov2-small` if `pretrained`, and otherwise on a tiny ViT that is trained too."""
    claim(out, "image-only")
    torch.manual_seed(recipe.seed)
    if pretrained:
        config = _config(
            EncoderConfig(384, 12, (2, 5, 8, 11), 128), (128, 64, 32, 16, 16), (16, 16, 32, 64, 128), recipe.tokens
        )
    else:
        config = _config(EncoderConfig(64, 2, (0, 1), 32), (32, 16, 16, 16, 16), (16, 16, 16, 16, 32), recipe.tokens)
    model = MogeModel(config)
    if pretrained:
        load_dinov2_small(model.encoder.backbone)
    for parameter in model.refiner.out.parameters():  # it corrects nothing until its own stage
        nn.init.zeros_(parameter)
    stage = replace(recipe, steps=recipe.teacher_steps, replay_share=1.0, replay=None)  # replayed frames get no prompt
    record = train(_ImageOnlyTask(model, pretrained, stage, distributed), stage, out / STAGES / "image-only")
    if distributed.is_main_process:
        save_model(out, model, record)
    return model
