import json
import subprocess
import sys
import time

import pytest
import torch

from promptmoge import InputError, load_model
from promptmoge.cli.main import main
from promptmoge.models.store import read_model, save_model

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
    assert load_model(whole).outliner.correct.weight.any()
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
    for data, cause in ((whole.replace(b'version\\": 1', b'version\\": 9'), "newer"), (whole[:9999], "not a model")):
        file.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            load_model(tmp_path)
