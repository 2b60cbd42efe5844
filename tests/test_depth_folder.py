"""`promptmoge infer` on whole scans."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from unittest.mock import patch

import apps
import numpy as np
import pytest
from PIL import Image
from scans import run, wall

from promptmoge import open_capture
from promptmoge.io.atomic import locked


def test_infer_reports_a_corrupt_frame_and_keeps_the_rest(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[:5])
    apps.save(tmp_path / "scan/frame_00002.jpg", b"not a photo")
    said = run(
        capsys, "infer", tmp_path / "scan", "--out", tmp_path / "out", "--save", "normals", "points", "npy", "preview"
    )
    assert "frame_00002.jpg" in said and float(re.search(r"agree to ([\d.]+) mm", said)[1]) < 15
    cameras = json.loads((tmp_path / "out/cameras.json").read_text())["frames"]
    assert [camera["name"][-1] for camera in cameras] == list("0134")
    np.testing.assert_allclose(cameras[2]["pose"], tour[3].pose, atol=5e-3)
    depth = np.asarray(Image.open(tmp_path / "out/depth/frame_00003.png")) / 1000
    assert np.median(np.abs(depth[4::8, 4::8] / tour[3].depth - 1)) < 0.005
    assert all(len(list((tmp_path / "out" / kind).iterdir())) == 4 for kind in ("normals", "points", "npy", "preview"))
    assert open_capture(tmp_path / "scan", tmp_path / "out/cameras.json").records[2].pose is None


def test_infer_takes_keyframes_unless_asked_for_all(tour, tmp_path, capsys):
    for name in "ab":
        apps.scanner_app(tmp_path / name, [tour[0]] * 3 + [tour[1]] * 3)
    run(capsys, "infer", tmp_path / "a", tmp_path / "b", "--single-frame", "--out", tmp_path / "out")
    assert len(list(tmp_path.glob("out/*/depth/*"))) == 4
    assert "2 were already there" in run(
        capsys, "infer", tmp_path / "a", "--single-frame", "--frames", "all", "--out", tmp_path / "out/a"
    )
    assert len(list(tmp_path.glob("out/a/depth/*"))) == 6


def test_infer_resumes_after_a_kill(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[:6])
    arguments, out = ["infer", tmp_path / "scan", "--out", tmp_path / "out"], tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "promptmoge", *arguments]) as process:
        while not (refined := list(out.glob(".unfinished/*/*.refined-view.npz"))) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert refined and not (out / "cameras.json").exists()
    with patch("promptmoge.reconstruction.predictions.infer_frame", side_effect=AssertionError("done before")):
        run(capsys, *arguments)
        first = (out / "depth/frame_00000.png").stat().st_mtime_ns
        assert "already there" in run(capsys, *arguments)
    assert (out / "depth/frame_00000.png").stat().st_mtime_ns == first and not list(out.glob(".*"))
    run(capsys, "infer", tmp_path / "scan", "--out", tmp_path / "whole")
    for path in [tmp_path / "whole/cameras.json", *tmp_path.glob("whole/depth/*")]:
        assert path.read_bytes() == (out / path.relative_to(tmp_path / "whole")).read_bytes()
    with pytest.raises(SystemExit, match="another calibration"):
        run(capsys, *arguments, "--calibration", "arkitscenes")


def written(out, number):
    return np.median(np.asarray(Image.open(out / f"depth/frame_{number:05}.png"))) / 1000


@pytest.mark.parametrize("mode", [["--single-frame"], []])
def test_a_changed_input_is_done_again_and_leaves_no_old_file(tour, tmp_path, capsys, mode):
    frames, out = wall(tour, count=3), tmp_path / "out"
    apps.scanner_app(tmp_path / "scan", frames)
    run(capsys, "infer", tmp_path / "scan", *mode, "--out", out, "--save", "npy")
    nearer = frames[2].pose.copy()
    nearer[2, 3] = 0.2
    apps.scanner_app(tmp_path / "scan", [*frames[:2], replace(frames[2], depth=frames[2].depth - 0.2, pose=nearer)])
    said = run(capsys, "infer", tmp_path / "scan", *mode, "--out", out)
    assert written(out, 2) == pytest.approx(1.8, abs=0.01) and not (out / "npy/frame_00002.npy").exists()
    assert ("2 were already there" in said) == bool(mode)


def test_others_files_and_other_scans_are_replaced_only_on_request(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "a", wall(tour, 2, count=2))
    apps.scanner_app(tmp_path / "b", wall(tour, 3, count=1))
    out = tmp_path / "out"
    run(capsys, "infer", tmp_path / "a", "--single-frame", "--out", out)
    apps.save(out / "normals/frame_00000.png", b"mine")
    for arguments, cause in ((["b"], "another scan"), (["a", "--save", "normals"], "normals: exists")):
        with pytest.raises(SystemExit, match=f"{cause}.*--overwrite"):
            run(capsys, "infer", tmp_path / arguments[0], *arguments[1:], "--single-frame", "--out", out)
    with locked(out), pytest.raises(SystemExit, match="another run"):
        run(capsys, "infer", tmp_path / "a", "--single-frame", "--out", out)
    assert written(out, 0) == pytest.approx(2, abs=0.01)
    run(capsys, "infer", tmp_path / "b", "--single-frame", "--out", out, "--overwrite")
    assert written(out, 0) == pytest.approx(3, abs=0.01) and len(list(out.glob("depth/*"))) == 1
    assert (out / "normals/frame_00000.png").read_bytes() == b"mine"


def test_a_folder_of_version_1_is_taken_up(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", wall(tour, count=2))
    run(capsys, "infer", tmp_path / "scan", "--single-frame", "--out", out := tmp_path / "out")
    identity = json.loads((out / "run.json").read_text())["identity"]
    del identity["single_frame"]
    apps.save(out / "run.json", {"format_version": 1, "identity": identity, "app": "3D Scanner App"})
    apps.save(out / "frames.jsonl", b'\n{"name": "frame_00000", "pose": null}')
    assert "Wrote depth for 2 frames" in run(capsys, "infer", tmp_path / "scan", "--out", out)
    assert json.loads((out / "run.json").read_text())["format_version"] == 2


def test_a_frame_with_no_pose_still_gets_the_models_depth(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[:4])
    cameras = [{"name": f"frame_{n:05}", "pose": tour[n].pose.tolist()} for n in range(3)]
    apps.save(tmp_path / "poses.json", {"frames": cameras})
    run(
        capsys,
        "infer",
        tmp_path / "scan",
        "--frames",
        "all",
        "--poses",
        tmp_path / "poses.json",
        "--out",
        tmp_path / "out",
    )
    entries = json.loads((tmp_path / "out/cameras.json").read_text())["frames"]
    assert [(e["pose"] is None, e.get("multi_view")) for e in entries] == [(False, True)] * 3 + [(True, None)]
    assert written(tmp_path / "out", 3) == pytest.approx(np.median(tour[3].depth), rel=0.02)


@pytest.mark.parametrize("command", [["infer"], ["export", "--format", "colmap"]])
def test_a_scans_own_depth_is_never_overwritten(tour, tmp_path, capsys, command):
    apps.stray(tmp_path, tour[:2])
    with pytest.raises(SystemExit, match="--out"):
        run(capsys, *command, tmp_path, "--out", tmp_path)
    assert Image.open(tmp_path / "depth/000000.png").size == (64, 48)


def test_wrong_poses_and_an_odd_frame_are_called_out(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "halved", [replace(frame, depth=frame.depth / 3) for frame in tour[:6]])
    assert "that is poor" in run(capsys, "infer", tmp_path / "halved", "--single-frame", "--out", tmp_path / "a")
    frames = wall(tour, count=8)
    frames[5] = replace(frames[5], depth=frames[5].depth * 1.1)
    apps.scanner_app(tmp_path / "odd", frames)
    said = run(capsys, "infer", tmp_path / "odd", "--single-frame", "--out", tmp_path / "b")
    assert re.search(r"worst of 7 pairs \(.*frame_00005.*\) to 20\d mm; 2 of the pairs differ", said)
