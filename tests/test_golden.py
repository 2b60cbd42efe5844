"""L, A, B and MoGe-3 on stand-in weights, against the outputs of a transcription of the published code.

The limits allow for what differs between correct programs: a pixel in the next depth bin, and int8 roundings.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from promptmoge import ARKITSCENES_TABLE, infer, load_model, nearest_fill
from promptmoge.inference.loading import read_published
from promptmoge.models.moge import private_ops
from promptmoge.models.moge.fast import accelerate
from promptmoge.models.moge.image_plane import image_plane
from promptmoge.models.moge.sparse import VoxelLayer

PREFIX = "" if os.environ.get("STANDIN_SIZE") == "full" else "tiny_"
FILES = {"base": "model.pt", "l": "promptmoge_l.pt", "a": "promptmoge_a.pt", "b": "promptmoge_b.pt"}
CPU = torch.device("cpu")
VECTORS = Path(__file__).parent / "standins/golden"


class Golden:
    def __init__(self, vectors, standins, name):
        self.path, self.base = standins / FILES[name], standins / "model.pt"
        self.input = np.load(VECTORS / "input.npz")
        self.stored = np.load(vectors / f"{PREFIX}{name}.npz")
        self.meta = json.loads(str(self.stored["meta"]))

    def plain(self, int8=True):
        model = read_published(self.path, self.base).eval().requires_grad_(False)
        for layer in model.modules():
            if isinstance(layer, VoxelLayer) and not int8:
                layer.input_range = None
        return model

    def sampled(self, key, value):
        assert list(value.shape) == self.meta["arrays"][key]["shape"], key
        return value.reshape(-1)[:: self.meta["arrays"][key]["step"]].numpy()

    def error(self, key, value):
        with np.errstate(invalid="ignore"):
            return np.abs(self.sampled(key, value).astype(float) - self.stored[key].reshape(-1))

    def run(self, model, case):
        settings, data = self.meta["cases"][case], self.input
        options = {name: settings[name] for name in ("num_tokens", "refine_steps", "gauge_poly")}
        if settings["fov_x"]:
            return model.infer(
                torch.from_numpy(data["image"]).permute(2, 0, 1) / 255, fov_x=settings["fov_x"], **options
            )
        depth, confidence = data["depth"] if settings["sensor"] else None, data["conf"] if settings["conf"] else None
        table = ARKITSCENES_TABLE if settings["calibrate"] else None
        return infer(model, data["image"], depth, confidence, fill=settings["fill"], calibration_lut=table, **options)


@pytest.fixture(params=FILES)
def golden(request, standins):
    vectors = VECTORS if PREFIX else request.getfixturevalue("shared") / "checkpoints/golden"
    return Golden(vectors, standins, request.param)


def depth_limits(case, settings):
    if settings["refine_steps"] == 0:
        return {1.0: 1e-4}
    if settings["refine_steps"] == 2:
        return {0.5: 1e-3, 0.99: 1e-2}
    return {0.5: 5e-4 if settings["int8"] else 2e-4 if case == "attached" else 1e-4, 0.99: 2e-3}


@pytest.mark.parametrize("path", ["plain", "fast"])
def test_every_case_gives_the_published_outputs(golden, path):
    for case, settings in golden.meta["cases"].items():
        model = golden.plain(settings["int8"])
        out = golden.run(accelerate(model, CPU, "float32") if path == "fast" else model, case)
        stored_names = {key.split("/")[1] for key in golden.stored if key.startswith(f"{case}/")}
        assert set(out) == stored_names & {
            "depth",
            "points",
            "normal",
            "mask",
            "intrinsics",
            "metric_fit",
            "sensor_err",
        }

        differing = golden.error(f"{case}/mask", out["mask"]).sum()
        assert differing <= 5, case
        limits = {"intrinsics": 2e-4, "metric_fit": 1e-2 if settings["refine_steps"] else 5e-4, "sensor_err": 1e-4}
        for name in limits.keys() & out.keys():
            assert golden.error(f"{case}/{name}", out[name]).max() <= limits[name], (case, name)
        assert (golden.error(f"{case}/normal", out["normal"]) > 1e-4).sum() <= 3 * differing, case
        for name, depth in (("depth", out["depth"]), ("points", out["depth"][..., None].expand(-1, -1, 3))):
            error = golden.error(f"{case}/{name}", out[name])
            both_kept = np.isfinite(error)
            assert both_kept.mean() > 0.5
            relative = error[both_kept] / golden.sampled(f"{case}/{name}", depth)[both_kept]
            for quantile, limit in depth_limits(case, settings).items():
                assert np.quantile(relative, quantile) <= limit, (case, name, quantile)


def test_the_fast_path_needs_no_private_operation(golden, monkeypatch):
    monkeypatch.setattr(private_ops, "_onednn", lambda name: None)
    monkeypatch.delattr(torch, "_int_mm")
    out = golden.run(accelerate(golden.plain(), CPU, "float32"), "main")
    relative = golden.error("main/depth", out["depth"]) / golden.sampled("main/depth", out["depth"])
    assert np.median(relative[np.isfinite(relative)]) <= depth_limits("main", golden.meta["cases"]["main"])[0.5]


def record(model, readers):
    """Fills a dictionary as the model runs. Each reader takes a module's inputs and output."""
    seen = {}
    for key, (module, read) in readers.items():

        def hook(_module, inputs, output, key=key, read=read):
            if key in seen:
                return
            seen[key] = read(inputs, output).clone()

        if module in dict(model.named_modules()):
            model.get_submodule(module).register_forward_hook(hook)
    return seen


def test_intermediates_before_the_refiner(golden):
    model = golden.plain()
    blocks, levels = model.config.encoder.blocks, range(len(model.config.neck.widths))
    readers = {
        "prompt": ("stem", lambda x, _: x[0][0]),
        "vit_input": ("encoder.backbone", lambda x, _: x[0][0]),
        "block0_in": ("encoder.backbone.blocks.0", lambda x, _: x[0][0]),
        "block0_out": ("encoder.backbone.blocks.0", lambda _, y: y[0]),
        "last_block_out": (f"encoder.backbone.blocks.{blocks - 1}", lambda _, y: y[0]),
        "encoder": ("encoder", lambda _, y: y[0][0]),
        **{f"inject{b}": ("stem", lambda _, y, b=b: y[b][0].flatten(1).T) for b in (0, 4, 8)},
        **{f"{part}{n}": (part, lambda _, y, n=n: y[n][0]) for n in levels for part in ("pyramid", "neck")},
        **{f"{head}_head": (f"heads.{head}", lambda _, y: y[-1][0]) for head in ("points", "normal", "mask")},
    }
    if model.stem is not None:
        readers["sensor_channels"] = ("refiner", lambda x, _: x[2][0].flatten(1).T)
    seen = record(model, readers)
    golden.run(model, "main")
    stored = [name for name in readers if f"main/{name}" in golden.stored]
    assert len(stored) >= 12
    for name in stored:
        assert golden.error(f"main/{name}", seen[name]).max() <= 1e-4, name


@pytest.mark.skipif(not PREFIX, reason="only the tiny vectors hold the refiner's inputs whole")
@pytest.mark.parametrize("path", ["plain", "fast"])
def test_refiner_on_the_stored_inputs(golden, path):
    model = accelerate(golden.plain(), CPU, "float32") if path == "fast" else golden.plain()
    refiner, levels = model.refiner, range(len(model.config.refiner.widths))
    modules = {"fused": "fuse", "up0": "up_stages.0"}
    modules |= {f"down{n}": f"down_stages.{n}" for n in levels}
    block = refiner.down_stages[0][0]

    def first_conv(inputs, _):
        encoded = F.pad(block.first.encode(F.silu(block.norm(inputs[0]))), (0, 0, 0, 1))
        return block.first.convolve(encoded, inputs[1], torch.Tensor.float)[:-1]

    readers = {name: (module, lambda _, y: y) for name, module in modules.items()}
    seen = record(refiner, readers | {"first_conv": ("down_stages.0.0", first_conv)})
    encoded, points = (torch.from_numpy(golden.stored[f"main/{name}"])[None] for name in ("encoder", "points_head"))
    sensor = None
    if "main/sensor_channels" in golden.stored:
        sensor = torch.from_numpy(golden.stored["main/sensor_channels"]).T.reshape(1, 2, *points.shape[2:])
    height, width, _ = golden.input["image"].shape
    uv = image_plane(encoded.shape[2:], width / height, CPU).permute(2, 0, 1)[None]
    delta = golden.error("main/delta", refiner(points, refiner.tokens(encoded, uv), sensor)[0, 0])

    assert [len(seen[f"down{n}"]) for n in levels] == golden.stored["main/voxel_counts"].tolist()
    if model.config.refiner.int8:
        assert np.median(delta) <= 5e-4
        for name in ("first_conv", "down0"):
            assert (np.quantile(golden.error(f"main/{name}", seen[name]), (0.5, 0.99)) <= (1e-5, 1e-4)).all(), name
    else:
        assert delta.max() <= 1e-5
        for name, value in seen.items():
            assert golden.error(f"main/{name}", value).max() <= 1e-4, name


def test_bfloat16_stays_close_to_float32(golden):
    exact, fast = (
        golden.run(load_model(golden.path, golden.base, precision=p), "main") for p in ("float32", "bfloat16")
    )
    both = exact["mask"] & fast["mask"]
    assert 0 < (fast["depth"] / exact["depth"] - 1)[both].abs().median() < 2e-3
    assert (exact["mask"] != fast["mask"]).float().mean() < 0.005


def test_fill_and_table_are_the_published_ones():
    data = np.load(VECTORS / "input.npz")
    for ours, name in zip(nearest_fill(data["depth"], data["conf"]), ("filled_depth", "filled_conf"), strict=True):
        np.testing.assert_array_equal(ours, data[name])
    for name, values in ARKITSCENES_TABLE.items():
        np.testing.assert_allclose(values, data[name], atol=1e-7)
