"""Our ViT with real weights, against the `transformers` implementation."""

import pytest
import torch

from promptmoge.models.moge.packed import HeadwiseAttention
from promptmoge.models.moge.vit import VisionTransformer


@pytest.fixture(scope="module")
def theirs():
    from transformers import Dinov2Model

    try:
        return Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    except OSError:
        pytest.skip("needs facebook/dinov2-small from the Hugging Face hub")


@pytest.fixture
def ours(theirs):
    vit = VisionTransformer(384, 12)
    vit.patch_embed, vit.norm = theirs.embeddings.patch_embeddings.projection, theirs.layernorm
    vit.cls_token, vit.pos_embed = theirs.embeddings.cls_token, theirs.embeddings.position_embeddings
    for block, layer in zip(vit.blocks, theirs.encoder.layer, strict=True):
        query, key, value, out = (m for m in layer.attention.modules() if isinstance(m, torch.nn.Linear))
        block.qkv.weight.data = torch.cat([query.weight, key.weight, value.weight])
        block.qkv.bias.data = torch.cat([query.bias, key.bias, value.bias])
        block.norm1, block.norm2 = layer.norm1, layer.norm2
        block.attention_out[0], block.attention_out[1].gamma = out, layer.layer_scale1.lambda1
        block.mlp[0], block.mlp[2], block.mlp[3].gamma = layer.mlp.fc1, layer.mlp.fc2, layer.layer_scale2.lambda1
    return vit


@pytest.fixture
def image(view):
    photo = torch.from_numpy(view.image).permute(2, 0, 1)[None] / 255
    return (torch.nn.functional.interpolate(photo, (518, 518), mode="bilinear") - 0.45) / 0.225


@torch.no_grad()
def test_equals_transformers(ours, theirs, image):
    error = (ours(image, (11,), {})[0] - theirs(image).last_hidden_state).abs().max()
    assert error <= 1e-4


@torch.no_grad()
def test_headwise_attention_costs_little_more_accuracy_than_bfloat16_itself(ours, image):
    exact, errors = ours(image, (11,), {})[0], []
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            errors.append((ours(image, (11,), {})[0] - exact).norm() / exact.norm())
        for block in ours.blocks:
            block.attention = HeadwiseAttention()
    assert 0 < errors[1] < 1.3 * errors[0]
