"""`promptmoge infer` on whole scans."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace

import apps
import numpy as np
import pytest
from PIL import Image
from scans import run, wall

from promptmoge import open_capture


def test_infer_reports_a_corrupt_frame_and_keeps_the_rest(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[:5])
    apps.save(tmp_path / "scan/frame_00002.jpg", b"not a photo")
    said = run(
        capsys, "infer", tmp_path / "scan", "--out", tmp_path / "out", "--save", "normals", "points", "npy", "preview"
    )
    assert "frame_00002.jpg" in said and float(re.search(r"agree to ([\d.]+)%", said)[1]) < 0.5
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
    apps.scanner_app(tmp_path / "scan", tour)
    arguments, out = ["infer", tmp_path / "scan", "--out", tmp_path / "out"], tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "promptmoge", *arguments]) as process:
        while len(list(out.glob("depth/*"))) < 3 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert not (out / "cameras.json").exists()
    first = (out / "depth/frame_00000.png").stat().st_mtime_ns
    assert "already there" in run(capsys, *arguments)
    assert (out / "depth/frame_00000.png").stat().st_mtime_ns == first and not list(out.glob(".partial*"))
    run(capsys, "infer", tmp_path / "scan", "--out", tmp_path / "whole")
    for path in [tmp_path / "whole/cameras.json", *tmp_path.glob("whole/depth/*")]:
        assert path.read_bytes() == (out / path.relative_to(tmp_path / "whole")).read_bytes()
    with pytest.raises(SystemExit, match="another calibration"):
        run(capsys, *arguments, "--calibration", "arkitscenes")


@pytest.mark.parametrize("command", [["infer"], ["export", "--format", "colmap"]])
def test_a_scans_own_depth_is_never_overwritten(tour, tmp_path, capsys, command):
    apps.stray(tmp_path, tour[:2])
    with pytest.raises(SystemExit, match="--out"):
        run(capsys, *command, tmp_path, "--out", tmp_path)
    assert Image.open(tmp_path / "depth/000000.png").size == (64, 48)


def test_wrong_poses_and_an_odd_frame_are_called_out(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "halved", [replace(frame, depth=frame.depth / 3) for frame in tour[:6]])
    assert "That is poor" in run(capsys, "infer", tmp_path / "halved", "--single-frame", "--out", tmp_path / "a")
    frames = wall(tour, count=8)
    frames[5] = replace(frames[5], depth=frames[5].depth * 1.1)
    apps.scanner_app(tmp_path / "odd", frames)
    assert "before: frame_00005, frame_00006." in run(
        capsys, "infer", tmp_path / "odd", "--single-frame", "--out", tmp_path / "b"
    )
