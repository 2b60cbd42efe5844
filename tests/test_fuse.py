"""`promptmoge fuse`."""

import json
import re
from dataclasses import replace

import apps
import numpy as np
import pytest
import trimesh
from scans import ceiling_of, run, surface_of, wall
from scipy.spatial import KDTree

from promptmoge import open_capture
from promptmoge.cli.options import ScanCommand
from promptmoge.io.meshes import read_surface


@pytest.mark.parametrize("app", ["arkitscenes", "tilted record3d"])
def test_fuse_measures_the_room_with_y_up(room, tour, tmp_path, capsys, app):
    if app == "arkitscenes":
        apps.arkitscenes(tmp_path / "scan", tour)
    else:  # relative to a first frame that looks 30° down
        start = tour[int(np.argmin([abs(frame.pose[1, 2] + 0.5) for frame in tour]))]
        frames = [start, *tour]
        apps.record3d(tmp_path / "scan", frames, world=np.linalg.inv(start.pose @ apps.GL))
    options = "--voxel", 0.03, "--calibration", "none", "--single-frame"
    said = run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "room.glb", *options)
    length, width, ceiling = map(float, re.search(r"Size: (\S+) x (\S+) m.*Ceiling height: (\S+) m", said).groups())
    np.testing.assert_allclose([width, length], np.sort(np.ptp(room.eyes, axis=0)[::2] + 0.8), atol=0.05)
    assert ceiling == pytest.approx(ceiling_of(room), abs=0.015)
    assert ("Levelled from the floor" in said) == (app != "arkitscenes")
    vertices, colours = read_surface(tmp_path / "room.glb").sample(300_000)
    assert np.ptp(vertices[:, 1]) == pytest.approx(ceiling_of(room), abs=0.15)
    assert abs(colours.mean() - np.mean([frame.image for frame in tour])) < 20
    if app == "arkitscenes":
        assert np.median(KDTree(vertices).query(surface_of(tour[::6]))[0]) < 0.02


@pytest.mark.parametrize("distance", [2, 12])
def test_a_wall_fuses_thin_at_any_range(tour, tmp_path, capsys, distance):
    apps.scanner_app(tmp_path / "scan", wall(tour, distance))
    assert "Ceiling" not in run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "wall.PLY", "--single-frame")
    mesh = trimesh.load(tmp_path / "wall.PLY", process=False)
    assert np.abs(mesh.vertices[:, 2] / distance - 1).max() < 0.002 and mesh.area > distance**2
    assert np.median(mesh.face_normals[:, 2]) < -0.99


def test_depth_only_frames_fill_what_no_photo_saw_until_the_tracking_jumps(tour, tmp_path, capsys):
    frames = wall(tour, count=24)
    for frame in frames[20:]:
        frame.pose[2, 3] -= 0.3
    apps.scanner_app(tmp_path / "scan", frames, photos=(0,))
    assert "depth-only" in run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "wall.ply")
    vertices = trimesh.load(tmp_path / "wall.ply").vertices
    assert vertices[:, 0].max() > 3 and np.abs(vertices[:, 2] - 2).max() < 0.01


def test_doubtful_depth_is_left_out_and_an_empty_mesh_is_an_error(tour, tmp_path, capsys):
    half = np.where(np.arange(64) < 32, 2, 0).astype(np.uint8) * np.ones((48, 1), np.uint8)
    for name, confidence in (("half", half), ("none", 0 * half)):
        apps.scanner_app(tmp_path / name, [replace(wall(tour)[0], confidence=confidence)])
    out = tmp_path / "mesh.ply"
    for arguments, cause in (
        (["none"], "no confidence.*--keep-doubtful"),
        (["half", "--voxel", 1], "empty.*too large"),
    ):
        with pytest.raises(SystemExit, match=cause):
            run(capsys, "fuse", tmp_path / arguments[0], *arguments[1:], "--out", out)
    assert not out.exists()
    assert "Left out 45%" in run(capsys, "fuse", tmp_path / "half", "--out", out)
    area = trimesh.load(out).area
    run(capsys, "fuse", tmp_path / "half", "--keep-doubtful", "--out", out)
    assert area / trimesh.load(out).area == pytest.approx(0.55, abs=0.03)


def test_a_taken_name_is_refused_before_the_work(tour, tmp_path, capsys, monkeypatch):
    apps.scanner_app(tmp_path / "a", wall(tour, count=2))
    apps.scanner_app(tmp_path / "b", wall(tour, 3, count=2))
    monkeypatch.chdir(tmp_path)
    said = run(capsys, "fuse", "a", "--voxel", 0.05)
    assert json.loads((tmp_path / "room.scan.json").read_text())["verdict"] in said.split("\n")
    assert sorted(path.name for path in tmp_path.glob("*.*")) == ["room.glb", "room.preview.jpg", "room.scan.json"]
    monkeypatch.setattr(ScanCommand, "reconstruct", None)
    with pytest.raises(SystemExit, match=r"another input.*--overwrite"):
        run(capsys, "fuse", "b")


def test_without_poses_depth_works_and_fusion_says_what_is_missing(tour, tmp_path, capsys):
    apps.arkitscenes(tmp_path / "scan", tour[:12])
    trajectory = tmp_path / "scan/lowres_wide.traj"
    trajectory.write_text("\n".join(trajectory.read_text().splitlines()[:2]))
    assert "Left out 10 frames" in run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "room.glb")
    trajectory.unlink()
    assert "Wrote depth" in run(capsys, "infer", tmp_path / "scan", "--out", tmp_path / "out")
    with pytest.raises(SystemExit, match=r"lowres_wide\.traj is missing"):
        run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "room.glb")


def test_a_scan_whose_depth_is_mirrored_is_refused_whole(tour, tmp_path, capsys):
    apps.plain(tmp_path / "scan", [tour[0], *(replace(frame, depth=frame.depth[:, ::-1]) for frame in tour[1:8])])
    with pytest.raises(SystemExit, match=r"mirrored.*photos that can tell"):
        run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "room.glb")


def test_the_real_chair_is_where_the_apps_own_mesh_has_it(shared, tmp_path, capsys):
    scan = shared / "data/captures/3dscannerapp__chair"
    run(capsys, "fuse", scan, "--out", tmp_path / "chair.glb")
    theirs = read_surface(scan / "export.obj").vertices
    # The app keeps ARKit's poses, which are 4.5 % short of its LiDAR here: up to 8 cm along the walk.
    assert np.median(KDTree(read_surface(tmp_path / "chair.glb").sample(10**6)[0]).query(theirs)[0]) < 0.025


def test_the_demos_scan_opens_and_replaces_nothing_of_the_users(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("promptmoge.cli.demo.Demo._run_frame", lambda _: None)
    for name, value in (("FRAMES", 3), ("PHOTO", (96, 128)), ("SENSOR", (48, 64))):
        monkeypatch.setattr(f"promptmoge.cli.demo_scan.{name}", value)
    for _ in range(2):
        assert "promptmoge fuse" in run(capsys, "demo", "--scan", "--out", tmp_path)
    frames = list(open_capture(tmp_path / "scan"))
    assert len(frames) == 3 and all(frame.pose is not None and 1 < np.median(frame.depth) < 5 for frame in frames)
    (tmp_path / "scan/cameras.json").write_text("{}")
    with pytest.raises(SystemExit, match="--overwrite"):
        run(capsys, "demo", "--scan", "--out", tmp_path)
