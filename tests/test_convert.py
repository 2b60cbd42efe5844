"""ONNX in ONNX Runtime and in Chromium; Core ML in the interpreter."""

import json
import os
from functools import partial
from pathlib import Path

import coremltools
import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from scans import run

from promptmoge import InputError, infer, load_model, nearest_fill, open_capture
from promptmoge.cli.main import main
from promptmoge.device import coreml
from promptmoge.device.interpreter import Interpreter
from promptmoge.device.reference import reference_frame
from promptmoge.device.self_test import SelfTest
from promptmoge.device.small_graph import expected_of
from promptmoge.device.split import Stage

WEB = Path(os.environ.get("ONNXRUNTIME_WEB", Path(__file__).parents[1] / "node_modules/onnxruntime-web")) / "dist"
IN_BROWSER = """async () => {
  const ort = await import('/dist/ort.wasm.min.mjs');
  const manifest = await (await fetch('manifest.json')).json();
  const bytes = async name => (await fetch(manifest.self_test[name])).arrayBuffer();
  const {depth} = await (await ort.InferenceSession.create(manifest.model)).run({
    image: new ort.Tensor(new Uint8Array(await bytes('image')), [...manifest.photo, 3]),
    lidar_depth: new ort.Tensor(new Float32Array(await bytes('lidar_depth')), manifest.sensor),
    lidar_conf: new ort.Tensor(new Uint8Array(await bytes('lidar_conf')), manifest.sensor),
  });
  const differences = new Float32Array(await bytes('expected')).map((z, n) => Math.abs(depth.data[n] / z - 1));
  return differences.sort()[differences.length >> 1];
}"""


@pytest.fixture(scope="module")
def onnx_export(tmp_path_factory):
    main(["convert", "--format", "onnx", "--out", str(folder := tmp_path_factory.mktemp("onnx"))])
    return folder


def test_onnx_equals_infer_on_real_frames(onnx_export, shared):
    session, model = onnxruntime.InferenceSession(onnx_export / "model.onnx"), load_model(precision="float32")
    assert b"promptmoge/" not in (onnx_export / "model.onnx").read_bytes()
    for name, nothing in (("3dscannerapp__chair", 0), ("3dscannerapp__charuco", np.nan)):
        frame = open_capture(shared / "data/captures" / name)[5]
        frame.depth[20:40, 30:70] = nothing
        ours = session.run(
            ["depth", "uncertainty"], {"image": frame.image, "lidar_depth": frame.depth, "lidar_conf": frame.confidence}
        )
        theirs = infer(model, frame.image, frame.depth, frame.confidence)
        differences = [
            np.median(np.abs(x / theirs[name].numpy() - 1))
            for x, name in zip(ours, ("depth", "uncertainty"), strict=True)
        ]
        print(differences)
        assert np.less(differences, (1e-4, 0.02)).all()


def test_onnx_runs_in_a_browser(onnx_export, browser):
    if not WEB.is_dir():
        pytest.skip("needs onnxruntime-web: npm install --no-save --no-package-lock onnxruntime-web")

    def serve(route):
        path = route.request.url.removeprefix("http://127.0.0.1/")
        route.fulfill(path=(WEB.parent if path.startswith("dist/") else onnx_export) / path)

    (onnx_export / "index.html").write_text("<!doctype html>")
    with browser.new_page() as page:
        page.route("**/*", serve)
        page.goto("http://127.0.0.1/index.html")
        print(difference := page.evaluate(IN_BROWSER))
        assert difference < 1e-4


def test_s_is_one_package_of_under_15_gflops(tmp_path, capsys):
    run(capsys, "convert", "--format", "coreml", "--out", tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    print(manifest["checked"])
    assert [stage["processor"] for stage in manifest["stages"]] == ["neural_engine"] and "gpu" not in manifest
    assert 8 < manifest["checked"]["gflops"] < 15 and 0 < manifest["checked"]["difference"] < 0.002
    assert len(manifest["self_test"]["probes"]) == 5
    with pytest.raises(SystemExit, match="already holds"):
        run(capsys, "convert", "--format", "onnx", "--out", tmp_path)


@pytest.fixture(scope="module")
def self_test():
    predict = partial(expected_of, load_model(precision="float32"))
    return predict, SelfTest.of(predict, reference_frame((192, 256), (48, 64)))


@pytest.mark.parametrize("fault", ["black", "upside down", "swapped colours", "mirrored", "grey", "no network"])
def test_the_self_test_of_s_fails_for_each_likely_fault(self_test, fault):
    predict, test = self_test
    image, depth, confidence = test.frame
    photos = {
        "black": 0 * image,
        "upside down": image[::-1],
        "swapped colours": image[..., ::-1],
        "mirrored": image[:, ::-1],
        "grey": image[..., [1, 1, 1]],
    }
    if fault in photos:
        result = predict(test.frame._replace(image=photos[fault].copy()))
    else:
        result = cv2.resize(nearest_fill(depth, confidence)[0], (256, 192), interpolation=cv2.INTER_CUBIC)
    assert len(test.probes) == 5 and test.require(test.expected.astype(np.float16), 0.004, "rounded") < 0.001
    with pytest.raises(InputError, match="would show"):  # with no limit on the whole map, so by a probe alone
        test.require(result, 1, fault)


def test_a_is_split_between_the_processors(standins, tmp_path, capsys):
    options = [*"convert --format coreml --tokens 48 --sensor 48 64".split(), "--base", standins]  # noqa: SIM905
    options += ["--out", tmp_path / "out"]
    with pytest.raises(SystemExit, match="int8 refiner"):
        run(capsys, *options, "--model", standins / "promptmoge_l.pt")
    with pytest.raises(SystemExit, match="only S converts"):
        run(capsys, *options, "--model", standins / "promptmoge_a.pt", "--format", "onnx")
    assert not list(tmp_path.iterdir())
    print(run(capsys, *options, "--model", standins / "promptmoge_a.pt"))
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    on_gpu = {stage["name"].rstrip("0123456789") for stage in manifest["stages"] if stage["processor"] == "gpu"}
    assert on_gpu == {"stem", "attention"} and 0 < manifest["checked"]["difference"] < 0.002
    assert all((tmp_path / f"out/metal/{dispatch['kernel']}.metal").exists() for dispatch in manifest["gpu"]["refine"])
    assert 0 < manifest["checked"]["int8_cost"] < 0.005 and manifest["self_test"]["probes"]

    def operations(stage):
        package = coremltools.models.MLModel(str(tmp_path / f"out/{stage}.mlpackage"), skip_model_load=True)
        (block,) = package.get_spec().mlProgram.functions["main"].block_specializations.values()
        return {operation.type for operation in block.operations}

    assert "pixel_unshuffle" in operations("embedding")
    for stage in manifest["stages"]:
        in_int8 = "constexpr_blockwise_shift_scale" in operations(stage["name"])
        assert in_int8 == (stage["processor"] == "neural_engine"), stage["name"]


def test_weights_stay_float16_if_int8_costs_too_much(standins, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(coreml, "_MAX_INT8_COST", 0)
    options = ["convert", "--format", "coreml", "--tokens", 12, "--sensor", 24, 32, "--base", standins]
    options += ["--model", standins / "promptmoge_b.pt"]
    assert "stay float16" in run(capsys, *options, "--out", tmp_path / "tried")
    run(capsys, *options, "--no-int8-weights", "--out", tmp_path / "untried")
    tried, untried = (sorted((tmp_path / name).rglob("weight.bin")) for name in ("tried", "untried"))
    assert tried and [file.read_bytes() for file in tried] == [file.read_bytes() for file in untried]


def test_int8_weights_leave_a_constant_input_as_it_is(tmp_path):
    torch.manual_seed(0)
    constant, kernel = torch.rand(1, 1, 64, 64), torch.ones(1, 1, 1, 1)
    stage = Stage("x", "x", "neural_engine", Layer(lambda x: (x + torch.conv2d(constant, kernel),)), ["a"], ["b"])
    tensors = {"a": 0 * constant}
    coreml.convert_stages([stage], tensors, tmp_path, int8_weights=True)
    assert (tensors["b"] - constant).abs().max() < 5e-4


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("function", "cause"), [(lambda x: (x * x * 30,), "float16's limit"), (lambda x: (x.cumsum(3),), "uses cumsum")]
)
def test_a_package_that_would_not_suit_the_device_is_refused(tmp_path, function, cause):
    with pytest.raises(InputError, match=cause):
        coreml.convert_stages(
            [Stage("x", "x", "gpu", Layer(function), ["a"], ["b"])], {"a": torch.full((1, 1, 4, 4), 30.0)}, tmp_path
        )


def test_a_package_that_differs_from_pytorch_is_not_written(tmp_path, capsys, monkeypatch):
    def interpret(self, package, inputs):
        return {"depth": torch.nn.functional.interpolate(inputs["lidar_depth"], (96, 128)) * 1.01}

    monkeypatch.setattr(coreml, "_save_package", lambda *_: None)
    monkeypatch.setattr(Interpreter, "run", interpret)
    with pytest.raises(SystemExit, match="differs from PyTorch"):
        run(capsys, "convert", "--format", "coreml", "--photo", 96, 128, "--sensor", 24, 32, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())
