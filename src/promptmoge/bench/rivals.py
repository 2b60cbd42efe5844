"""PromptDA's networks with random weights, which take as long as trained ones."""

from typing import NamedTuple

import torch

from promptmoge.evaluation.predictors import Predictor, of_promptda
from promptmoge.extras import needs_extra
from promptmoge.models.contract import DepthModel

_HEAD_WIDTH, _PRETRAINED_SIDE = 64, 518  # of every DINOv2
_MAX_LIGHT_WEIGHTS = 90_000_000  # midway, in ratio, between PromptDA-S's 25 million and PromptDA-L's 340


class _Architecture(NamedTuple):
    width: int
    blocks: int
    read_blocks: tuple[int, ...]
    neck_widths: tuple[int, ...]
    fusion_width: int


_RIVALS = {
    "PromptDA-S": _Architecture(384, 12, (3, 6, 9, 12), (48, 96, 192, 384), 64),
    "PromptDA-L": _Architecture(1024, 24, (5, 12, 18, 24), (256, 512, 1024, 1024), 256),
}


def is_light(model: DepthModel) -> bool:
    return sum(tensor.numel() for tensor in model.state_dict().values()) <= _MAX_LIGHT_WEIGHTS


def rival_of(model: DepthModel) -> str:
    """The PromptDA of about its size."""
    return "PromptDA-S" if is_light(model) else "PromptDA-L"


def build_rival(name: str, device: torch.device) -> Predictor:
    with needs_extra("research"):
        import transformers
    architecture = _RIVALS[name]
    backbone = {
        "model_type": "dinov2",
        "hidden_size": architecture.width,
        "num_hidden_layers": architecture.blocks,
        "num_attention_heads": architecture.width // _HEAD_WIDTH,
        "image_size": _PRETRAINED_SIDE,
        "out_indices": list(architecture.read_blocks),
        "reshape_hidden_states": False,
    }
    settings = {
        "backbone_config": backbone,
        "reassemble_hidden_size": architecture.width,
        "neck_hidden_sizes": list(architecture.neck_widths),
        "fusion_hidden_size": architecture.fusion_width,
    }
    config = transformers.PromptDepthAnythingConfig.from_dict(settings)
    network: torch.nn.Module = transformers.PromptDepthAnythingForDepthEstimation(config)
    return of_promptda(network.to(device).eval())
