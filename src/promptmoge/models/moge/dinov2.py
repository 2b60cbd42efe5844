"""Meta's DINOv2-S, from its Hugging Face file, in our ViT."""

import re

import torch
from safetensors.torch import load_file

from promptmoge.models.moge.vit import VisionTransformer
from promptmoge.types.exceptions import CheckpointError

_REPOSITORY = "facebook/dinov2-small"
_RENAMES = (
    ("^patch_embed", "embeddings.patch_embeddings.projection"),
    ("^cls_token", "embeddings.cls_token"),
    ("^pos_embed", "embeddings.position_embeddings"),
    (r"^norm\.", "layernorm."),
    ("^blocks", "encoder.layer"),
    ("qkv", "attention.attention.qkv"),
    (r"attention_out\.0", "attention.output.dense"),
    (r"attention_out\.1\.gamma", "layer_scale1.lambda1"),
    (r"mlp\.0", "mlp.fc1"),
    (r"mlp\.2", "mlp.fc2"),
    (r"mlp\.3\.gamma", "layer_scale2.lambda1"),
)


def load_dinov2_small(vit: VisionTransformer) -> None:
    from huggingface_hub import hf_hub_download

    try:
        stored = load_file(hf_hub_download(_REPOSITORY, "model.safetensors"))
    except Exception as error:  # the hub's own errors, its HTTP client's, and the disk's
        raise CheckpointError(f"could not download {_REPOSITORY} ({type(error).__name__})") from error
    tensors = {}
    for name in vit.state_dict():
        source = name
        for pattern, replacement in _RENAMES:
            source = re.sub(pattern, replacement, source)
        if "qkv" in name:  # three layers in the file
            tensors[name] = torch.cat([stored[source.replace("qkv", part)] for part in ("query", "key", "value")])
        else:
            tensors[name] = stored[source]
    vit.load_state_dict(tensors)
