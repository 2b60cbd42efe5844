"""The CUDA paths against the CPU's. All skip where there is no GPU."""

import json

import numpy as np
import pytest
import torch

from promptmoge import Capture, infer, infer_batch, load_model, reconstruct
from promptmoge.cli.main import main
from promptmoge.models.cuda_graph import Graphed
from promptmoge.simulation import sensor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no CUDA device")
PRECISIONS = pytest.mark.parametrize("precision", ["float32", "bfloat16"])


def difference(ours, theirs):
    relative = (ours.cpu() / theirs.cpu() - 1).abs()
    return float(relative[relative.isfinite()].median())


def test_a_graph_takes_new_inputs_and_has_its_side_effect_once_a_call():
    total = torch.zeros((), device="cuda")

    def doubled(x):
        total.add_(x.sum())
        return {"doubled": 2 * x}

    graphed = Graphed(doubled, torch.device("cuda"))
    inputs = [torch.full((2 + number % 2,), float(number)) for number in range(10)]
    outputs = [graphed(x)["doubled"] for x in inputs]
    assert all(torch.equal(output.cpu(), 2 * x) for output, x in zip(outputs, inputs, strict=True))
    assert total == sum(x.sum() for x in inputs)


@PRECISIONS
def test_s_gives_the_cpus_outputs_alone_and_in_a_batch(view, precision):
    reading = sensor.arkit(np.random.default_rng(0), view.depth, (48, 64))
    expected = infer(load_model(precision="float32"), view.image, *reading)
    model = load_model(device="cuda", precision=precision)
    batch = infer_batch(model, [view.image] * 2, [reading.depth] * 2, [reading.confidence] * 2)
    for out in (infer(model, view.image, *reading), *batch):
        assert difference(out["depth"], expected["depth"]) < {"float32": 1e-5, "bfloat16": 2e-4}[precision]
        assert difference(out["uncertainty"], expected["uncertainty"]) < 0.01
        assert (out["normal"].cpu() * expected["normal"]).sum(-1).median() > 0.9999


@PRECISIONS
@pytest.mark.parametrize("cuda_kernels", [False, True])
@pytest.mark.parametrize("name", "lab")
def test_the_reports_models_give_the_cpus_depth(standins, view, name, cuda_kernels, precision):
    path, reading = standins / f"promptmoge_{name}.pt", sensor.clean(view.depth, (48, 64))
    on_cpu = load_model(path, standins, precision="float32")
    model = load_model(path, standins, "cuda", precision, cuda_kernels=cuda_kernels)
    for image in (view.image, view.image // 2, view.image, view.image // 2):  # the last two replay a graph
        expected, out = (infer(each, image, *reading, num_tokens=48)["depth"] for each in (on_cpu, model))
        assert difference(out, expected) < {"float32": 5e-4, "bfloat16": 3e-3}[precision]


def test_a_scan_gives_the_cpus_depth(small, walk):
    capture, depths = Capture.from_frames(walk[:4], up=(0, 1, 0)), []
    for model in (small, load_model(device="cuda")):
        with reconstruct(capture, model, frames="all") as scan:
            depths.append(torch.from_numpy(scan.view("1").depth))
    assert difference(*depths) < 1e-3


def test_s_learns_as_on_the_cpu_and_gets_error_heads(tmp_path):
    tiny = ["--batch-size", "2", "--cells", "16", "--validation-batches", "4"]
    errors = {}
    for name, device in {"cpu": ["cpu"], "cuda": ["cuda"], "graphs": ["cuda", "--cuda-graphs"]}.items():
        options = ["--steps", "120", "--widths", "16", "16", "16", "--learning-rate", "0.004", "--device", *device]
        main(["train", "small", *tiny, *options, "--out", str(tmp_path / name)])
        errors[name] = json.loads((tmp_path / name / "recipe.json").read_text())["history"][-1]["dense"]
    assert [errors["cuda"], errors["graphs"]] == pytest.approx([errors["cpu"]] * 2, rel=0.05)
    main(["train", "errors", *tiny, "--steps", "5", "--model", str(tmp_path / "cuda"), "--out", str(tmp_path / "out")])
    assert load_model(tmp_path / "out").errors


def test_the_reports_recipe_learns_and_compresses(miniature, tmp_path):
    """The fixture trains on the best device present."""
    teacher = json.loads((miniature / "teacher/recipe.json").read_text())["history"][-1]
    refined = json.loads((miniature / "recipe.json").read_text())["stages"]["refiner"]["history"][-1]
    assert refined["AbsRel"] < 0.8 * teacher["AbsRel"]
    options = "--to B --steps 4 --rooms 3 --size 48 64 --grid 24 32 --validation-frames 2 --device cuda"
    main(["compress", str(miniature), *options.split(), "--out", str(tmp_path)])
    assert load_model(tmp_path, device="cuda").config.refiner.int8
