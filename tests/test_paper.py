"""`train paper`, `train miniature` and `train sensor`."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import apps
import layouts
import numpy as np
import pytest
import torch
from panels import photographed, sideways
from scans import run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from promptmoge import InputError, infer, load_model
from promptmoge.datasets.rendered import UNSEEN, rendered_rooms
from promptmoge.inference.loading import read_moge
from promptmoge.models.store import read_model
from promptmoge.simulation import learned, sensor
from promptmoge.training.objective import WEIGHTS
from promptmoge.training.paper import copy_to_tune, with_prompt_path
from promptmoge.training.recipes import Paper

BRIEF = "--rooms 3 --tokens 12 --validation-frames 2 --no-tensorboard --device cpu --precision float32"


def history(folder, stage):
    return json.loads((folder / "recipe.json").read_text())["stages"][stage]["history"]


def test_the_miniature_beats_its_teacher_on_held_out_rooms_and_logs(miniature):
    teacher = json.loads((miniature / "teacher/recipe.json").read_text())["history"]
    assert history(miniature, "refiner")[-1]["AbsRel"] < 0.8 * teacher[-1]["AbsRel"]
    tags = EventAccumulator(str(miniature / "stages/prompt/logs")).Reload().Tags()
    assert {f"training/{name}" for name in WEIGHTS} < set(tags["scalars"]) and tags["images"] == ["validation"]


@pytest.mark.parametrize("change", [{}, {"zero": "projections"}, {"paths": "tokens"}, {"paths": "pyramid"}])
def test_a_new_student_equals_its_base_bit_for_bit(standins, change):
    base, image, depth = read_moge(standins / "model.pt"), torch.rand(1, 3, 60, 80), 1 + torch.rand(1, 1, 12, 16)
    student = with_prompt_path(base, Paper(pyramid_widths=(8,) * 5, **change))
    with torch.no_grad():
        ours, theirs = (model(image, depth, 0 * depth + 2, num_tokens=12, refine_steps=1) for model in (student, base))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_each_stage_trains_only_its_parts_on_data_in_the_real_layouts(standins, tmp_path, view, capsys):
    layouts.arkitscenes(tmp_path / "real", {(n, n, "Up"): [view] for n in (11, 12)}, "Training")
    layouts.hypersim(tmp_path / "synthetic", {"ai_001_001": [view], "ai_001_002": [view]})
    data, out = (
        ["--data", tmp_path / "real", tmp_path / "synthetic", "--replay", tmp_path / "real/Training/11/wide"],
        tmp_path / "out",
    )
    run(
        capsys,
        "train",
        "paper",
        *BRIEF.split(),
        *data,
        "--base",
        standins,
        "--steps",
        3,
        "--refiner-steps",
        2,
        "--workers",
        1,
        "--out",
        out,
    )
    base, trained = read_moge(standins / "model.pt").state_dict(), read_model(out).state_dict()
    assert {name.split(".")[0] for name in base if not torch.equal(base[name], trained[name])} == {
        "neck",
        "heads",
        "refiner",
    }
    assert all(tensor.any() for name, tensor in trained.items() if name.endswith(".gate"))
    assert not any(
        name.startswith("encoder.backbone") for name in torch.load(out / "stages/prompt/checkpoint.pt")["states"][0]
    )


def test_fine_tuning_an_int8_model_on_a_scan_leaves_its_ranges(standins, tmp_path, walk, capsys):
    apps.stray(tmp_path / "scan", photographed(sideways(5))[0])
    start = ["--model", standins / "promptmoge_b.pt", "--base", standins]
    run(
        capsys,
        "train",
        "paper",
        *BRIEF.split(),
        *start,
        "--data",
        tmp_path / "scan",
        "--steps",
        2,
        "--refiner-steps",
        2,
        "--out",
        tmp_path / "out",
    )
    before, after = read_moge(start[1], standins).refiner, read_model(tmp_path / "out").refiner
    assert all(map(torch.equal, before.buffers(), after.buffers())) and not torch.equal(
        before.out.weight, after.out.weight
    )
    assert infer(load_model(tmp_path / "out"), walk[0].image, walk[0].depth, num_tokens=12)["mask"].any()


def test_two_processes_equal_one_and_a_killed_run_resumes_to_the_same_weights(miniature, tmp_path):
    def command(out, *launcher):
        options = "--steps 6 --refiner-steps 3 --save-every 1 --validate-every 1 --optimiser muon"
        options += " --stem-width 8 --pyramid-widths 8 8 8 8 8"
        return [
            sys.executable,
            *launcher,
            "-m",
            "promptmoge",
            "train",
            "paper",
            *BRIEF.split(),
            *options.split(),
            "--model",
            miniature / "teacher",
            "--out",
            out,
        ]

    one, two, killed = (tmp_path / name for name in ("one", "two", "killed"))
    subprocess.run(command(one), check=True)
    subprocess.run(
        command(
            two, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29617"
        ),
        check=True,
    )
    for stage in ("prompt", "refiner"):
        assert [row["loss"] for row in history(two, stage)] == pytest.approx(
            [row["loss"] for row in history(one, stage)], rel=1e-3
        )

    with subprocess.Popen(command(killed)) as process:
        while not (killed / "stages/prompt/checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not (killed / "model.safetensors").exists()
    subprocess.run(command(killed), check=True)
    assert (killed / "model.safetensors").read_bytes() == (one / "model.safetensors").read_bytes()


def test_error_heads_bound_the_error_and_change_no_depth(miniature, tmp_path, capsys):
    options = "--steps 150 --batch-size 2 --learning-rate 0.005 --validation-batches 48 --rooms 30 --grid 24 32"
    run(capsys, "train", "errors", "--start-from", miniature, *options.split(), "--device", "cpu", "--out", tmp_path)
    before, after = load_model(miniature), load_model(tmp_path)
    errors, bounds = [], []
    for entry in rendered_rooms(UNSEEN, 8, 3, (72, 96), (24, 32)).entries:
        sample = entry.load()
        plain, out = (infer(model, sample.image, *sample.sensor) for model in (before, after))
        assert torch.equal(plain["depth"], out["depth"])
        errors.append(np.abs(sample.truth / out["depth"].numpy() - 1))
        bounds.append((out["uncertainty"] / out["depth"]).numpy())
    errors, bounds = np.ravel(errors), np.ravel(bounds)
    widest = bounds > np.median(bounds)
    print(np.mean(errors <= bounds), errors[widest].mean() / errors[~widest].mean())
    # Three held-out rooms calibrate it and eight test it, so the share is only roughly 90 %.
    assert 0.8 < np.mean(errors <= bounds) < 0.97 and errors[widest].mean() > 1.2 * errors[~widest].mean()
    assert "uncertainty" not in infer(after, sample.image, None)
    assert copy_to_tune(read_moge(tmp_path)).state_dict().keys() == read_moge(miniature).state_dict().keys()


def test_a_published_model_gets_both_error_heads(standins, tmp_path, view, walk, capsys):
    file, reading = standins / "promptmoge_b.pt", sensor.clean(view.depth, (48, 64))
    options = "--steps 1 --batch-size 1 --validation-batches 2 --rooms 2 --tokens 12 --device cpu"
    command = ["train", "errors", "--model", file, "--base", standins, *options.split()]
    run(capsys, *command, "--out", tmp_path / "out")
    models = load_model(file, standins), load_model(tmp_path / "out")
    before, after = (infer(model, view.image, *reading, num_tokens=48) for model in models)
    assert after.keys() - before.keys() == {"uncertainty", "sensor_err"}
    assert all(torch.equal(before[key], after[key]) for key in before)
    assert torch.equal(after["uncertainty"].isfinite(), after["mask"])
    apps.plain(tmp_path / "scan", walk[:2])
    (tmp_path / "scan/cameras.json").unlink()
    with pytest.raises(SystemExit, match="no truth"):
        run(capsys, *command, "--data", tmp_path / "scan", "--out", tmp_path / "refused")


def statistics(pairs):
    """Of (reading, truth on its grid) pairs."""
    ratio, confidence, truth = (
        np.stack(x) for x in zip(*((np.log(r.depth / t), r.confidence, t) for r, t in pairs), strict=True)
    )
    sure, farthest = confidence == 2, np.maximum(np.roll(truth, 1, 2), np.roll(truth, -1, 2))
    centred = ratio - np.median(ratio[sure])
    return {
        "bias": np.median(ratio[sure]),
        "confident": sure.mean(),
        "noise": np.median(np.abs(centred[sure])),
        "doubtful noise": np.median(np.abs(centred[~sure])),
        "behind edges": np.mean(centred[truth > 1.2 * np.minimum(np.roll(truth, 1, 2), np.roll(truth, -1, 2))]),
        "before edges": np.mean(centred[farthest > 1.2 * truth]),
        "likeness": np.mean((centred[..., 2:] > 0) == (centred[..., :-2] > 0)),
    }


def test_the_learned_sensor_recovers_the_statistics_of_its_pairs(tmp_path, capsys):
    def short_reading(view):
        reading = sensor.arkit(rng, view.depth, grid)
        return reading._replace(depth=0.97 * reading.depth)

    rng, grid = np.random.default_rng(0), (48, 64)
    samples = [entry.load() for entry in rendered_rooms(3, 30, 4, (96, 128), grid).entries]
    views = [
        SimpleNamespace(image=s.image, depth=s.truth, intrinsics=s.intrinsics) for s in samples if s.truth.min() > 0.25
    ]
    layouts.frame_folders(tmp_path / "pairs", {str(n): view for n, view in enumerate(views[:90])}, short_reading)
    options = [
        "train",
        "sensor",
        "--data",
        tmp_path / "pairs",
        "--grid",
        *grid,
        "--width",
        8,
        "--batch-size",
        8,
        "--learning-rate",
        0.004,
    ]
    run(capsys, *options, "--steps", 400, "--out", tmp_path / "dense")
    run(capsys, *options, "--steps", 20, "--form", "beams", "--out", tmp_path / "beams")

    def measured(sense):
        return statistics([(sense(view), sensor.clean(view.depth, grid).depth) for view in views[90:] * 4])

    known = measured(short_reading)
    dense, beams = (
        measured(lambda view, model=read_model(tmp_path / form): learned.draw(model, rng, view.depth, view.image, grid))  # noqa: B008
        for form in ("dense", "beams")
    )
    print(known, dense, beams, sep="\n")
    limits = {"bias": 0.003, "confident": 0.07, "noise": 0.003, "doubtful noise": 0.025, "likeness": 0.06}
    limits |= {"behind edges": 0.06, "before edges": 0.04}
    assert dense == {name: pytest.approx(known[name], abs=limit) for name, limit in limits.items()}
    assert beams["noise"] > 2 * dense["noise"]
    with pytest.raises(InputError, match="sensor simulator"):
        load_model(tmp_path / "dense")
    simulators = ["--sensor", tmp_path / "dense", "--beam-sensor", tmp_path / "beams", "--beam-share", 0.5]
    run(
        capsys,
        "train",
        "miniature",
        *simulators,
        *["--teacher-steps", "1", "--steps", "2", "--refiner-steps", "0", "--rooms", "2"],
        "--out",
        tmp_path / "out",
    )
    assert np.isfinite(history(tmp_path / "out", "prompt")[-1]["loss"])


def test_no_recipe_replaces_another_recipes_model(miniature, capsys):
    for command in (["train", "small"], ["train", "sensor"], ["compress", miniature, "--to", "A"]):
        with pytest.raises(SystemExit, match="already holds a model"):
            run(capsys, *command, "--out", miniature)
