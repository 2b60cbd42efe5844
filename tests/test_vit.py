"""Our ViT with real weights, against the `transformers` implementation."""

import pytest
import torch

from promptmoge.models.moge.dinov2 import load_dinov2_small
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
    load_dinov2_small(vit := VisionTransformer(384, 12))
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
