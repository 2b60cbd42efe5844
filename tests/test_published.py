"""Loading and calling L, A, B and MoGe-3, on stand-in weights."""

import http.server
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from promptmoge import MODELS, InputError, infer, infer_batch, load_model
from promptmoge.geometry.camera import pinhole
from promptmoge.inference.loading import read_published
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.pyramid import PromptPyramid
from promptmoge.models.moge.refiner import sensor_channels


@pytest.fixture(scope="module")
def frame():
    data = np.load(Path(__file__).parent / "standins/golden/input.npz")
    return data["image"], data["depth"], data["conf"]


@pytest.fixture(scope="module")
def model(standins):
    return load_model(standins / "promptmoge_l.pt", standins / "model.pt", precision="float32")


def as_tensors(frame):
    image, depth, confidence = (torch.from_numpy(array).float() for array in frame)
    return image.permute(2, 0, 1)[None] / 255, depth[None, None], confidence[None, None]


@torch.no_grad()
def test_a_new_prompt_path_leaves_the_base_model_bit_for_bit(standins, frame):
    base, like = read_published(standins / "model.pt"), read_published(standins / "promptmoge_l.pt", standins).config
    prompted = MogeModel(replace(base.config, prompt=like.prompt, refiner=like.refiner))
    assert prompted.load_state_dict(base.state_dict(), strict=False).missing_keys
    image, *sensor = as_tensors(frame)
    expected = base(image, num_tokens=110, refine_steps=2)
    closed = prompted(image, *sensor, num_tokens=110, refine_steps=2)
    assert all(torch.equal(closed[name], expected[name]) for name in expected)
    prompted.pyramid.injections[2].gate += 0.1
    assert not torch.equal(prompted(image, *sensor, num_tokens=110, refine_steps=0)["points"], expected["points"])


def test_sensor_channels_are_recomputed_for_each_step(model, frame):
    image, *sensor = as_tensors(frame)
    seen = []
    with model.refiner.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[2])):
        log_depth = model(image, *sensor, num_tokens=110, refine_steps=2)["log_depth"]
    assert not torch.equal(*seen)
    assert torch.equal(seen[1], sensor_channels(log_depth[:, 1:2], *sensor, 0.15))


def test_the_pyramid_in_strips_equals_the_whole():
    pyramid, prompt = PromptPyramid((6, 5, 4), (3, 3, 3)), torch.randn(2, 4, 64, 12)
    for injection in pyramid.injections:
        torch.nn.init.ones_(injection.gate)
    whole, pyramid.strip_rows = pyramid(prompt), 26
    assert all(torch.allclose(a, b, atol=1e-6) for a, b in zip(whole, pyramid(prompt), strict=True))


def test_the_published_faults_are_gone(model, frame):
    image, depth, confidence = frame
    with pytest.raises(InputError, match="fit to metres failed"):
        infer(model, image, depth, 0 * confidence, num_tokens=110)

    spoiled, gap = depth.copy(), depth.copy()
    spoiled[20, 20], gap[20, 20] = np.inf, 0
    for fill in (True, False):
        first, second = (infer(model, image, d, confidence, num_tokens=110, fill=fill) for d in (spoiled, gap))
        assert first["mask"].any() and torch.equal(first["depth"], second["depth"])

    camera = pinhole(210, 220, 118, 99)
    out = infer(model, *frame, num_tokens=110, intrinsics=camera)
    projected = out["points"][out["mask"]].numpy() @ camera.T
    np.testing.assert_allclose(projected[:, 1::-1] / projected[:, 2:], out["mask"].nonzero() + 0.5, atol=1e-3)


def test_image_only_depth_is_labelled(model, frame):
    assert not infer(model, frame[0], None, num_tokens=110).report.measured
    assert infer(model, *frame, num_tokens=110).report.measured


def test_a_batch_equals_its_frames(model, frame):
    frames = [frame, (frame[0][:, ::-1], 1.5 * frame[1][:, ::-1], frame[2][:, ::-1])]
    for out, single in zip(infer_batch(model, *zip(*frames, strict=True), num_tokens=110), frames, strict=True):
        assert (out["depth"] / infer(model, *single, num_tokens=110)["depth"] - 1).abs().nanmedian() < 1e-4


def test_the_models_own_infer_method(model, frame):
    image, *sensor = as_tensors(frame)
    out = model.infer(image[0], *sensor, resolution_level=0, apply_mask=False, return_per_step=True)
    assert out["depth_per_step"].shape == (4, 187, 250) and torch.equal(out["depth_per_step"][-1], out["depth"])
    assert out["points"].isfinite().all()
    guessed = model.infer(image, *sensor, num_tokens=110, refine_steps=0, use_prompt=False, metric_from="cls")
    assert torch.equal(guessed["depth"], model.infer(image, num_tokens=110, refine_steps=0)["depth"])


def test_s_loads_nothing_of_the_fast_path():
    script = """
import sys, numpy as np, promptmoge
promptmoge.infer(promptmoge.load_model(), np.zeros((48, 64, 3), np.uint8), np.ones((12, 16), np.float32))
assert not {f"promptmoge.models.moge.{name}" for name in ("private_ops", "packed", "fast")} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Sneaky:
    def __reduce__(self):
        return (print, ("unpickled",))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c["state_dict"].pop("neck.input_blocks.0.bias"), "missing.*neck.input_blocks.0.bias"),
        (lambda c: c["state_dict"].update(extra=torch.ones(1)), "unexpected.*extra"),
        (lambda c: c["state_dict"].update({"refiner.out_proj.bias": torch.ones(2)}), "wrongly shaped"),
        (lambda c: c["state_dict"]["refiner.aq_fuse_proj_0.observed"].zero_(), "uncalibrated"),
        (lambda c: c["lidar_prompt"].update(anchor=0.5), "anchor"),
        (lambda c: c["model_kwargs"]["neck"].pop("res_block_in_norm"), "normalisation"),
        (lambda c: c.pop("lidar_prompt"), "neither"),
        (lambda c: c.update(args=Sneaky()), "plain data"),
    ],
)
def test_a_mismatched_checkpoint_is_refused(standins, tmp_path, capsys, change, cause):
    content = torch.load(standins / "promptmoge_b.pt")
    change(content)
    torch.save(content, tmp_path / "changed.pt")
    with pytest.raises(RuntimeError, match=rf"changed\.pt.*{cause}"):
        load_model(tmp_path / "changed.pt", standins / "model.pt")
    assert "unpickled" not in capsys.readouterr().out


def test_half_precision_files_and_extra_prompt_channels_load(standins, tmp_path):
    content, name = torch.load(standins / "promptmoge_l.pt"), "prompt_stem.stem.0.weight"
    weight = content["state_dict"][name].half()
    content["state_dict"][name] = weight.repeat(1, 2, 1, 1)
    torch.save(content, tmp_path / "wide.pt")
    assert torch.equal(read_published(tmp_path / "wide.pt", standins).stem.layers[0].weight, weight.float())


def test_names_resolve_in_a_local_folder(standins, monkeypatch):
    monkeypatch.setenv("MOGE3_WEIGHTS", str(standins))
    monkeypatch.setenv("PROMPTMOGE_HF_REPO", str(standins))
    assert len(load_model("b").config.neck.widths) == 4 and load_model("moge-3").stem is None
    assert set(MODELS) == {"L", "A", "B"}
    with pytest.raises(ValueError, match="one of S, L, A, B"):
        load_model("C")


@pytest.fixture
def hub(standins):
    """A server on loopback that answers as the hub does, for the two published repositories."""
    served = {"/Ruicheng/moge-3-vitl/resolve/main/model.pt", "/sergmister/PromptMoGe/resolve/main/promptmoge_a.pt"}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = standins / self.path.rsplit("/", 1)[1]
            self.send_response(200 if self.path in served else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{file.stem}"')
            self.send_header("Content-Length", str(file.stat().st_size if self.path in served else 0))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if self.path in served:
                self.wfile.write((standins / self.path.rsplit("/", 1)[1]).read_bytes())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_published_command_downloads_caches_and_writes_its_files(hub, standins, frame, tmp_path):
    Image.fromarray(frame[0]).save(tmp_path / "image.png")
    np.save(tmp_path / "depth.npy", frame[1])
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "MOGE3", "PROMPTMOGE"))}

    def run(offline):
        command = [
            sys.executable,
            "-m",
            "promptmoge.infer",
            "--image",
            "image.png",
            "--depth",
            "depth.npy",
            "--device",
            "cpu",
        ]
        settings = {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": str(int(offline))}
        return subprocess.run(command, cwd=tmp_path, env=clean | settings, capture_output=True, text=True)

    refused = run(offline=True)
    assert refused.returncode == 1 and not (tmp_path / "out").exists()
    assert all(
        word in refused.stderr for word in ("promptmoge_a.pt", "model.pt", "MOGE3_WEIGHTS", "PROMPTMOGE_HF_REPO")
    )
    assert "median depth" in run(offline=False).stdout
    assert "median depth" in run(offline=True).stdout

    expected = infer(load_model(standins / "promptmoge_a.pt", standins), *frame[:2])
    depth, mask = np.load(tmp_path / "out/depth.npy"), expected["mask"].numpy()
    assert np.median(np.abs(depth[mask] / expected["depth"].numpy()[mask] - 1)) < 1e-3
    truncated = np.nan_to_num(np.floor(depth * 1000), posinf=0)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/depth_mm.png"), truncated)
    np.testing.assert_array_equal(trimesh.load(tmp_path / "out/points.ply").vertices[:, 2], depth[np.isfinite(depth)])
