"""The Slang kernels, run on Mesa in the order of the manifest, against their PyTorch twins."""

import re

import numpy as np
import pytest
import torch
from generate import METAL, entry_points
from gpu import Gpu, compiler
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmoge.device.coreml import refined_depth
from promptmoge.device.programs import Recorder, RefinerPrograms
from promptmoge.inference.loading import read_moge
from promptmoge.models.attachment.fit import trimmed_fit
from promptmoge.models.attachment.prompt import prompt_channels
from promptmoge.models.moge import int8
from promptmoge.models.moge.voxels import Voxels
from promptmoge.simulation import sensor

GRID = (6, 8)


@pytest.fixture(scope="module", params=["a", "b"])
def step(request, standins, view):
    """A stand-in, its maps for a rendered frame, and a GPU that has been given them."""
    model = read_moge(standins / f"promptmoge_{request.param}.pt", standins).requires_grad_(False)
    rng, encoded = np.random.default_rng(0), []
    readings = sensor.punch_holes(rng, sensor.arkit(rng, view.depth, (42, 56)), 0.05, 8)
    depth, confidence = (torch.from_numpy(x)[None, None].float() for x in readings)
    model.encoder.register_forward_hook(lambda *call: encoded.append(call[2][0]))
    maps = model.decode(
        torch.from_numpy(view.image).permute(2, 0, 1)[None] / 255, prompt_channels(depth, confidence), 48
    )
    recorded = RefinerPrograms(model.refiner, GRID, depth.shape[2:], 4 / 3)
    inputs = {
        "encoded": encoded[0],
        "points": maps["points"],
        "mask": maps["mask"],
        "sensor": depth,
        "confidence": confidence,
    }
    return model, maps, (depth, confidence), recorded, Gpu(recorded.buffers, recorded.weights).write(**inputs)


def voxel_dispatches(recorded):
    return [d for d in recorded.programs["refine"] if entry_points()[d["kernel"]].stem == "voxels"]


def test_the_committed_metal_is_current_and_binds_buffers_in_the_order_written():
    assert {path.stem for path in METAL.glob("*")} == set(entry_points())
    for kernel, source in entry_points().items():
        metal = (METAL / f"{kernel}.metal").read_text()
        assert metal == compiler().compile(kernel, "metal"), "run: python kernels/generate.py"
        written = re.findall(r"Buffer<.+?> (\w+)", re.search(rf"void {kernel}\((.*?)\)", source.read_text(), re.S)[1])
        bound = re.findall(r"entryPointParams_([a-zA-Z]+)_\d+ \[\[buffer\((\d+)\)", metal)
        assert bound == [(name, str(number)) for number, name in enumerate(written, 1)]


@pytest.mark.parametrize("kind", ["room", "halves", "flat"])
def test_the_voxel_structure_is_exact(step, view, kind):
    *_, recorded, gpu = step
    size, rng = recorded.sizes[0], np.random.default_rng(1)
    log_depth = {
        "room": np.log(view.depth[: size[0], : size[1]]) - 1,
        "halves": rng.integers(-6, 6, size) / 512,  # ties in the rounding
        "flat": np.zeros(size),
    }[kind].astype(np.float32)
    gpu.write(points=np.stack([log_depth] * 3)).run(voxel_dispatches(recorded))
    voxels = Voxels.lift(torch.from_numpy(log_depth)[None], 256)
    for level in range(len(recorded.sizes)):
        count = len(voxels)
        assert gpu.read("counts", level + 2, np.uint32)[[0, -1]].tolist() == [0, count]
        assert np.array_equal(gpu.read(f"pixels{level}", count, np.uint32), voxels.pixel)
        assert np.array_equal(
            gpu.read(f"neighbours{level}", 27 * count, np.int32) % (count + 1), voxels.neighbours().flatten()
        )
        if level < recorded.top:
            voxels, parents = voxels.pooled()
            assert np.array_equal(gpu.read(f"parents{level}", count, np.uint32), parents)


def test_too_many_voxels_are_reported(step):
    *_, recorded, _ = step
    noise = np.random.default_rng(0).normal(0, 1, (3, *recorded.sizes[0])).astype(np.float32)
    gpu = Gpu(recorded.buffers, recorded.weights).write(points=noise).run(voxel_dispatches(recorded))
    assert gpu.read("counts", 1, np.uint32) == 1


def test_int8_sums_are_exact(step):
    model, maps, _, recorded, gpu = step
    gpu.write(points=maps["points"]).run(voxel_dispatches(recorded))
    first = next(d for d in recorded.programs["refine"] if d["kernel"] == "multiply")
    matrix, neighbours = (
        model.refiner.down_stages[0][0].first.weight.flatten(1),
        Voxels.lift(maps["points"][:, 2], 256).neighbours(),
    )
    (count, _), width = neighbours.shape, len(matrix)
    levels = np.random.default_rng(0).integers(-127, 128, (count, width), np.int8)
    gpu.write(packed=levels, **{"scratch": np.repeat(np.float32([1, 0]), width)})
    gpu.run([first | {"numbers": [*first["numbers"][:4], 0, 0], "buffers": [*first["buffers"][:4], "scratch", "x0"]}])
    gathered = np.pad(levels, ((0, 1), (0, 0)))[neighbours].reshape(count, -1).astype(float)
    expected = gathered @ int8.to_levels(matrix, int8.weight_steps(matrix)).double().numpy().T
    assert np.array_equal(gpu.read("x0", expected.size), expected.ravel()) and expected.std() > 1000


def test_a_whole_step_and_the_fit_to_metres(step):
    """Within the reference tolerances for one int8 step, where a rounding that goes the other way spreads."""
    model, maps, readings, recorded, gpu = step
    gpu.write(points=maps["points"]).run(*recorded.programs.values())
    before = maps["points"][:, 2:]
    ours = gpu.read("points", 3 * before.numel()).reshape(3, -1)[2] - before.numpy().ravel()
    theirs = model.correction(maps, before, readings).numpy().ravel()
    assert np.median(np.abs(ours - theirs)) < min(5e-4, 0.1 * theirs.std())
    expected = refined_depth(model, maps, *readings).ravel()
    depth = gpu.read("depth", len(expected))
    assert np.array_equal(depth > 0, expected > 0)
    errors = np.quantile(np.abs(depth[depth > 0] / expected[depth > 0] - 1), (0.5, 0.99))
    print("median and 99th percentile", errors)
    assert (errors < (5e-4, 2e-3)).all()


@settings(max_examples=20)
@given(st.sampled_from([20, 33, 1000, 49152, 307200]), st.sampled_from([1e-3, 0.1, 1]), st.sampled_from([0, 0.3]))
def test_the_fit_equals_its_twin(count, spread, wrong):
    rng = np.random.default_rng(count)
    relative = np.float32(3 + spread * rng.random(count))
    metres = np.float32((0.7 * relative + 0.2) * (1 + 0.01 * spread * rng.normal(size=count)))
    metres *= np.where(rng.random(count) < wrong, rng.choice([0, 1.5], count), 1).astype(np.float32)
    recorder = Recorder()
    recorder.fit(count)
    scale, shift, usable = (
        Gpu(recorder.buffers, b"").write(pairs=np.stack([relative, metres], 1)).run(recorder.take()).read("fit", 3)
    )
    twin = trimmed_fit(*(torch.from_numpy(x)[None] for x in (relative, metres, metres > 0)))
    assert usable == twin.pixels
    np.testing.assert_allclose(scale * relative + shift, twin.apply(torch.from_numpy(relative)[None])[0], rtol=1e-4)
    assert spread < 0.1 or np.allclose([scale, shift], [twin.scale.item(), twin.shift.item()], atol=1e-4, rtol=0)
