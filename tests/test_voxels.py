"""The voxel structure and the layers on it, against dense and brute-force twins."""

import itertools
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from promptmoge.models.moge.live_taps import LiveTapsLayer
from promptmoge.models.moge.packed import PackedVoxelLayer
from promptmoge.models.moge.private_ops import has_int8_products
from promptmoge.models.moge.sparse import VoxelLayer
from promptmoge.models.moge.voxels import Voxels
from promptmoge.models.moge.winograd import WinogradConvolution


def coordinates(voxels):
    return [
        tuple(row)
        for row in torch.cat(
            [(voxels.bins < 2**30).nonzero()[:, :3], voxels.bins[voxels.bins < 2**30][:, None]], 1
        ).tolist()
    ]


@given(st.integers(0, 999), st.sampled_from([0, 1, 4, 300]), st.integers(1, 2), st.integers(1, 2))
def test_structure_equals_sorting_and_hashing(seed, roughness, rows, columns):
    torch.manual_seed(seed)
    voxels = Voxels.lift(roughness * torch.randn(2, 8 * rows, 8 * columns) - 7, 1)
    assert voxels.bins.amin((1, 2, 3)).tolist() == [0, 0]
    for level in range(4):
        index = {voxel: n for n, voxel in enumerate(coordinates(voxels))}
        offsets = list(itertools.product((-1, 0, 1), repeat=3))
        expected = [[index.get((b, y + i, x + j, z + k), len(index)) for i, j, k in offsets] for b, y, x, z in index]
        assert voxels.neighbours().tolist() == expected
        if level < 3:
            voxels, parents = voxels.pooled()
            halved, coarse = [(b, y // 2, x // 2, z // 2) for b, y, x, z in index], coordinates(voxels)
            assert coarse == sorted(set(halved)) and [coarse[parent] for parent in parents] == halved


def layer_and_input(quantised, inputs=24, outputs=40):
    torch.manual_seed(0)
    voxels = Voxels.lift(2 * torch.rand(1, 36, 40), 2).pooled()[0]
    return VoxelLayer(inputs, outputs, quantised, spatial=True), voxels, torch.randn(len(voxels), inputs)


def convolve(layer, voxels, x):
    return layer.convolve(F.pad(layer.encode(x), (0, 0, 0, 1)), voxels.neighbours(), torch.Tensor.float)[:-1]


def test_sparse_convolution_equals_a_dense_one_in_value_and_gradient():
    layer, voxels, x = layer_and_input(quantised=False)
    at, volume = tuple(torch.tensor(coordinates(voxels)).T), torch.zeros(1, 18, 20, 3, 24)
    volume[at] = x.requires_grad_()
    dense = F.conv3d(volume.movedim(-1, 1), layer.weight.movedim(-1, 1), layer.bias, padding=1).movedim(1, -1)[at]
    sparse = convolve(layer, voxels, x)
    assert torch.allclose(sparse, dense, atol=1e-5)
    for ours, theirs in zip(
        *(torch.autograd.grad(y.square().sum(), (x, layer.weight)) for y in (sparse, dense)), strict=True
    ):
        assert torch.allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_integer_products_equal_the_simulation(dtype):
    if dtype == torch.int8 and not has_int8_products(torch.device("cpu")):
        pytest.skip("this CPU has no int8 products")
    layer, voxels, x = layer_and_input(quantised=True)
    with torch.no_grad():
        assert torch.allclose(
            convolve(PackedVoxelLayer(layer, dtype), voxels, x), convolve(layer, voxels, x), atol=1e-5
        )


@pytest.mark.parametrize("quantised", [False, True])
def test_live_taps_equal_their_twin(quantised):
    layer, voxels, x = layer_and_input(quantised)
    with torch.no_grad():
        assert torch.allclose(convolve(LiveTapsLayer(layer), voxels, x), convolve(layer, voxels, x), atol=1e-5)


def test_triton_kernel_equals_its_twin_in_the_interpreter(request):
    pytest.importorskip("triton")
    if not os.environ.get("TRITON_INTERPRET"):  # Triton reads this once, when it is first imported
        command = [sys.executable, "-m", "pytest", "-q", f"{request.path}::{request.node.name}"]
        subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
        return
    from promptmoge.models.moge.triton_convolution import TritonVoxelLayer

    for quantised, dtype in ((True, torch.int8), (False, torch.float32)):
        layer, voxels, x = layer_and_input(quantised, inputs=48)
        with torch.no_grad():
            assert torch.allclose(
                convolve(TritonVoxelLayer(layer, dtype), voxels, x), convolve(layer, voxels, x), atol=1e-5
            )


@given(st.integers(1, 13), st.integers(1, 13))
@torch.no_grad()
def test_winograd_equals_the_direct_convolution(height, width):
    torch.manual_seed(0)
    plain, x = torch.nn.Conv2d(8, 5, 3, padding=1), torch.randn(2, 8, height, width)
    assert torch.allclose(WinogradConvolution(plain)(x), plain(x), atol=2e-5)
