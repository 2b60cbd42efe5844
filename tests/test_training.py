import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from promptmoge import InputError, infer, load_model
from promptmoge.cli.main import main
from promptmoge.datasets.sample import Entry, Sample
from promptmoge.models.store import read_model, save_model
from promptmoge.simulation import sensor
from promptmoge.training.muon import Muon
from promptmoge.training.real_pairs import RealCrops, without_warp

VERSION_1 = Path(__file__).parent / "version1"  # written by release 0.1.0
TINY = "train small --steps 60 --batch-size 2 --cells 16 --widths 16 16 16 --validation-batches 2 --device cpu"
TINY = [*TINY.split(), "--save-every", "5", "--validate-every", "20", "--learning-rate", "0.004"]


def command(out):
    return [sys.executable, "-m", "promptmoge", *TINY, "--out", out]


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    subprocess.run(command(whole), check=True)
    with subprocess.Popen(command(killed)) as process:
        while not (killed / "checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 0 < torch.load(killed / "checkpoint.pt")["step"] < 60
    subprocess.run(command(killed), check=True)

    ours, theirs = (torch.load(folder / "checkpoint.pt")["states"][0] for folder in (whole, killed))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)
    assert (whole / "recipe.json").read_text() == (killed / "recipe.json").read_text()
    assert [row["step"] for row in json.loads((whole / "recipe.json").read_text())["history"]] == [20, 40, 60]
    assert load_model(whole).boundary_head.correct.weight.any()
    with pytest.raises(SystemExit, match="seed = 0"):
        main([*TINY, "--seed", "1", "--out", str(whole)])


def test_training_lowers_the_error_on_unseen_scenes(tmp_path):
    main([*TINY, "--steps", "200", "--validate-every", "1000", "--validation-batches", "12", "--out", str(tmp_path)])
    assert json.loads((tmp_path / "recipe.json").read_text())["history"][-1]["dense"] < 0.97


def test_training_never_replaces_a_finished_model(tmp_path, small):
    save_model(tmp_path, small, {})
    with pytest.raises(SystemExit, match="already holds a model"):
        main([*TINY, "--out", str(tmp_path)])


def test_model_files_are_versioned_and_checked(tmp_path, small):
    save_model(tmp_path, small, {})
    assert all(map(torch.equal, read_model(tmp_path).parameters(), small.parameters()))
    file = tmp_path / "model.safetensors"
    whole = file.read_bytes()
    for data, cause in ((whole.replace(b'version\\": 3', b'version\\": 9'), "newer"), (whole[:9999], "not a model")):
        file.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            load_model(tmp_path)


def test_error_heads_change_no_depth(tmp_path, view):
    main([*TINY, "--steps", "10", "--out", str(tmp_path / "plain")])
    options = ["--steps", "30", "--cells", "16", "--validation-batches", "10", "--start-from", str(tmp_path / "plain")]
    main(["train", "errors", *options, "--out", str(tmp_path / "heads")])
    reading = sensor.clean(view.depth, (48, 64))
    before, after = (infer(load_model(tmp_path / name), view.image, *reading) for name in ("plain", "heads"))
    assert torch.equal(before["depth"], after["depth"]) and "uncertainty" in after.keys() - before.keys()
    record = json.loads((tmp_path / "heads/recipe.json").read_text())
    assert 0.75 < record["history"][-1]["covered"] < 0.98 and record["after"]["step"] == 10


def test_fine_tuning_can_mix_the_starting_weights_back_in(tmp_path):
    def moved(kept_share):
        options = ["--steps", "2", "--cells", "16", "--validation-batches", "1", "--learning-rate", "0.05"]
        main(["train", "small", "--start-from", "S", *options, "--kept-share", kept_share, "--out", str(tmp_path)])
        return (read_model(tmp_path).stem.weight - load_model(precision="float32").stem.weight).norm().item()

    assert moved("0.75") == pytest.approx(0.25 * moved("0"), rel=0.05)


def test_a_version_1_model_gives_the_depth_that_it_gave():
    stored = np.load(VERSION_1 / "result.npz")
    depth = infer(load_model(VERSION_1, precision="float32"), stored["image"], stored["sensor"])["depth"]
    np.testing.assert_allclose(depth, stored["depth"], rtol=1e-5)
    config = load_model(VERSION_1).config  # it also keeps the grids that it was trained for
    assert (config.min_coverage, config.halves_arkit) == (0.004, False)


def test_a_version_1_run_resumes(tmp_path):
    shutil.copy(VERSION_1 / "checkpoint.pt", tmp_path)
    options = "--steps 42 --batch-size 2 --cells 16 --widths 4 4 --validation-batches 1 --learning-rate 0.01"
    main(["train", "small", *options.split(), "--out", str(tmp_path)])
    before, after = (torch.load(folder / "checkpoint.pt") for folder in (VERSION_1, tmp_path))
    assert (before["step"], after["step"]) == (40, 42)
    assert 0 < (after["states"][0]["stem.weight"] - before["states"][0]["stem.weight"]).abs().max() < 5e-3
    assert {int(state["step"]) for state in after["states"][2]["state"].values()} >= {2, 42}


@pytest.mark.filterwarnings("ignore:Detected call")
def test_a_run_that_diverges_says_so(tmp_path):
    with pytest.raises(SystemExit, match="diverged"):
        main([*TINY, "--steps", "100", "--save-every", "100", "--learning-rate", "1e6", "--out", str(tmp_path)])
    assert not (tmp_path / "model.safetensors").exists()


def test_real_pairs_keep_the_truths_edges_and_take_the_sensors_warp():
    truth = np.full((192, 256), 2, np.float32)
    truth[:, 100:108] = 1  # a post that the sensor missed
    truth[:40] = 0
    readings = np.tile(np.linspace(2.08, 2.1, 64, dtype=np.float32), (48, 1))
    target = without_warp(truth, readings)
    assert not target[:40].any()
    np.testing.assert_allclose(target[40:, 104] / target[40:, 110], 0.5, rtol=1e-3)
    np.testing.assert_allclose(target[96, 130], readings[24, 32], rtol=1e-3)


def real_sample(view, truth):
    return Sample(view.image, truth, view.intrinsics, sensor.clean(view.depth, (48, 64)))


def test_real_crops_line_up_and_pass_over_frames_with_no_truth(view):
    good = Entry("good", "", "", lambda: real_sample(view, view.depth))
    empty = Entry("empty", "", "", lambda: real_sample(view, 0 * view.depth))
    batch = RealCrops(lambda: [[good, empty]], seed=0, batch_size=8, cells=16)[0]
    assert batch.photo.shape == (8, 3, 64, 64) and batch.depth.shape == (8, 1, 16, 16)
    assert (torch.nn.functional.avg_pool2d(batch.truth, 4) / batch.depth - 1).abs().median() < 0.002
    with pytest.raises(InputError, match="no truth"):
        RealCrops(lambda: [[empty]], seed=0, batch_size=1, cells=16)[0]


def test_muon_takes_a_step_of_equal_size_in_every_direction():
    kernel = torch.nn.Parameter(torch.zeros(6, 4, 3, 3).to(memory_format=torch.channels_last))
    kernel.grad = torch.randn(6, 4, 3, 3, generator=torch.manual_seed(0)) * torch.logspace(-1, 0, 6).view(6, 1, 1, 1)
    Muon([kernel], rate=1, dtype=torch.float32).step()
    sizes = torch.linalg.svdvals(kernel.detach().flatten(1)) / (0.2 * 36**0.5)
    assert 0.65 < sizes.min() < sizes.max() < 1.25 and (kernel * kernel.grad).sum() < 0


def test_s_and_its_heads_train_on_real_readings_where_the_truth_is_known(tmp_path, view):
    truth = view.depth * (np.arange(512) < 400)
    for name in ("first", "second"):
        (folder := tmp_path / "frames" / name).mkdir(parents=True)
        cv2.imwrite(str(folder / "rgb.png"), view.image)
        np.save(folder / "truth.npy", truth)
        np.save(folder / "lidar.npy", sensor.arkit(np.random.default_rng(0), view.depth, (48, 64)).depth)
    options = ["--data", str(tmp_path / "frames"), "--real-share", "1", "--steps", "4", "--validation-batches", "1"]
    main([*TINY, *options, "--out", str(plain := tmp_path / "plain")])
    assert 0.5 < json.loads((plain / "recipe.json").read_text())["history"][-1]["real"] < 1.2
    main(["train", "errors", *options, "--cells", "16", "--start-from", str(plain), "--out", str(tmp_path / "heads")])
    assert all(tensor.isfinite().all() for tensor in read_model(tmp_path / "heads").state_dict().values())
