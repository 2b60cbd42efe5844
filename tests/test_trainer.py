"""What every recipe shares: the split into rooms, resuming, and running on Apple's GPUs."""

import shutil
from dataclasses import replace

import apps
import pytest
import torch
from scans import run
from torch.utils._python_dispatch import TorchDispatchMode

from promptmoge.io.atomic import locked
from promptmoge.training.mixture import Source, pool_for

ONE_STEP = "--steps 1 --batch-size 1 --size 48 64 --grid 24 32 --validation-frames 1 --rooms 2 --device cpu"
MINIATURE = ["train", "miniature", *ONE_STEP.split(), "--teacher-steps", 1, "--refiner-steps", 0]


def write_scans(folder, walk, count):
    """Unposed scans of two frames that all have one name, as apps' exports often do."""
    paths = [folder / str(number) / "scan" for number in range(count)]
    for number, path in enumerate(paths):
        apps.plain(path, [replace(frame, depth=frame.depth + number / 100) for frame in walk[:2]])
        (path / "cameras.json").unlink()
    return paths


def rooms(paths, held_out):
    return {entry.room for _, entry in pool_for(Source(tuple(paths), 0, 0, (0, 0), (0, 0)), held_out, 0).frames}


def test_scans_are_split_by_room_in_any_order_and_with_copies(tmp_path, walk):
    paths = write_scans(tmp_path, walk, 20)
    trained, held_out = rooms(paths, False), rooms(paths, True)
    assert (len(trained), len(held_out)) == (18, 2) and not trained & held_out
    copies = [shutil.copytree(path, path.with_name("copy")) for path in paths[:10]]
    assert rooms([*copies, *paths[::-1]], True) == held_out and rooms([*copies, *paths[::-1]], False) == trained
    lone = Source((paths[0],), 0, 0, (0, 0), (0, 0))
    first, last = ([entry.name for _, entry in pool_for(lone, part, 0).frames] for part in (False, True))
    assert len(first) == len(last) == 1 and first != last


def test_a_run_resumes_on_its_own_scan_wherever_that_is_and_on_no_other(tmp_path, walk, capsys):
    first, second = write_scans(tmp_path, walk, 2)
    out = ["--out", tmp_path / "out"]
    assert "only its own readings" in run(capsys, *MINIATURE, "--data", first, *out)
    with pytest.raises(SystemExit, match="other files as --data"):
        run(capsys, *MINIATURE, "--data", second, *out)
    run(capsys, *MINIATURE, "--data", shutil.move(first, tmp_path / "scan"), *out)
    with locked(tmp_path / "out"), pytest.raises(SystemExit, match="another run"):
        run(capsys, *MINIATURE, "--data", tmp_path / "scan", *out)


def test_a_run_does_not_resume_from_another_model_of_the_same_name(tmp_path, capsys):
    for seed in (0, 1):
        run(capsys, *MINIATURE, "--seed", seed, "--out", tmp_path / str(seed))
    tuning = ["train", "paper", *ONE_STEP.split(), "--refiner-steps", 0, "--no-tensorboard", "--stem-width", 8]
    run(capsys, *tuning, "--model", tmp_path / "0/teacher", "--out", tmp_path / "out")
    with pytest.raises(SystemExit, match="other files as --model"):
        run(capsys, *tuning, "--model", tmp_path / "1/teacher", "--out", tmp_path / "out")


class NoFloat64Gradients(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        differentiated = any(isinstance(x, torch.Tensor) and x.requires_grad for x in args)
        assert not (differentiated and getattr(result, "dtype", None) == torch.float64), function
        return result


def test_training_and_compression_keep_within_what_apples_gpus_have(tmp_path, capsys, monkeypatch):
    """MPS has neither the grouped kernels, which PyTorch then refuses to be asked for, nor float64."""
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.ones(1)
    with pytest.raises(RuntimeError, match="foreach"):
        torch.nn.utils.clip_grad_norm_([weight], 1, foreach=True)
    with NoFloat64Gradients():
        run(capsys, *MINIATURE, "--out", tmp_path / "l")
        run(capsys, "compress", tmp_path / "l", "--to", "B", *ONE_STEP.split(), "--out", tmp_path / "b")
    assert (tmp_path / "b/model.safetensors").exists()
