"""Whole scans through the command line: infer, fuse, export and calibrate."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace

import apps
import cv2
import numpy as np
import pycolmap
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from promptmoge import infer_frame, open_capture
from promptmoge.cli.main import main
from promptmoge.core.camera import centred
from promptmoge.core.poses import rigid, transform
from promptmoge.io.meshes import read_mesh
from promptmoge.room.alignment import refine_poses
from promptmoge.room.board import Board
from promptmoge.room.depth_map import DepthMap
from promptmoge.room.features import find_features
from promptmoge.room.fusion import tidy
from promptmoge.simulation import walks


def run(capsys, *arguments):
    main([str(argument) for argument in arguments])
    return "".join(capsys.readouterr())


def sensor_map(frame):
    return DepthMap(frame.depth, frame.intrinsics / [[8], [8], [1]], frame.pose)


def surface_of(frames):
    return np.concatenate([transform(f.pose, sensor_map(f).points().reshape(-1, 3)) for f in frames])


def ceiling_of(room):
    return room.mesh.vertices[room.mesh.faces[room.face_material == 1]][..., 1].min()


def wall(tour, distance=2.0, count=20):
    """A wall along z = distance, from a camera that slides along it."""
    depth = np.full((48, 64), distance, np.float32)
    poses = (rigid(Rotation.from_euler("z", np.pi), (0.1 * n, 0, 0)) for n in range(count))
    return [replace(tour[0], depth=depth, pose=pose, timestamp=n) for n, pose in enumerate(poses)]


def test_infer_reports_a_corrupt_frame_and_keeps_the_rest(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[:5])
    apps.save(tmp_path / "scan/frame_00002.jpg", b"not a photo")
    said = run(
        capsys, "infer", tmp_path / "scan", "--out", tmp_path / "out", "--save", "normals", "points", "npy", "preview"
    )
    assert "frame_00002.jpg" in said and float(re.search(r"agree to ([\d.]+)%", said)[1]) < 0.5
    cameras = json.loads((tmp_path / "out/cameras.json").read_text())["frames"]
    assert [camera["name"][-1] for camera in cameras] == list("0134")
    np.testing.assert_allclose(cameras[2]["pose"], tour[3].pose, atol=1e-9)
    depth = np.asarray(Image.open(tmp_path / "out/depth/frame_00003.png")) / 1000
    assert np.median(np.abs(depth[4::8, 4::8] / tour[3].depth - 1)) < 0.005
    assert all(len(list((tmp_path / "out" / kind).iterdir())) == 4 for kind in ("normals", "points", "npy", "preview"))
    assert open_capture(tmp_path / "scan", tmp_path / "out/cameras.json").records[2].pose is None


def test_infer_takes_keyframes_unless_asked_for_all(tour, tmp_path, capsys):
    for name in "ab":
        apps.scanner_app(tmp_path / name, [tour[0]] * 3 + [tour[1]] * 3)
    run(capsys, "infer", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out")
    assert len(list(tmp_path.glob("out/*/depth/*"))) == 4
    assert "2 were already there" in run(
        capsys, "infer", tmp_path / "a", "--frames", "all", "--out", tmp_path / "out/a"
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
    assert "That is poor" in run(capsys, "infer", tmp_path / "halved", "--out", tmp_path / "a")
    frames = wall(tour, count=8)
    frames[5] = replace(frames[5], depth=frames[5].depth * 1.1)
    apps.scanner_app(tmp_path / "odd", frames)
    assert "before: frame_00005, frame_00006." in run(capsys, "infer", tmp_path / "odd", "--out", tmp_path / "b")


@pytest.mark.parametrize("app", ["arkitscenes", "tilted record3d"])
def test_fuse_measures_the_room_with_y_up(room, tour, tmp_path, capsys, app):
    if app == "arkitscenes":
        apps.arkitscenes(tmp_path / "scan", tour)
    else:  # relative to a first frame that looks 30° down
        start = tour[int(np.argmin([abs(frame.pose[1, 2] + 0.5) for frame in tour]))]
        frames = [start, *tour]
        apps.record3d(tmp_path / "scan", frames, world=np.linalg.inv(start.pose @ apps.GL))
    said = run(
        capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "room.glb", "--voxel", 0.03, "--calibration", "none"
    )
    length, width, ceiling = map(float, re.search(r"Size: (\S+) x (\S+) m.*Ceiling height: (\S+) m", said).groups())
    np.testing.assert_allclose([width, length], np.sort(np.ptp(room.eyes, axis=0)[::2] + 0.8), atol=0.15)
    assert ceiling == pytest.approx(ceiling_of(room), abs=0.015)
    assert ("Levelled from the floor" in said) == (app != "arkitscenes")
    vertices, _, colours = read_mesh(tmp_path / "room.glb")
    assert np.ptp(vertices[:, 1]) == pytest.approx(ceiling_of(room), abs=0.15)
    assert abs(colours.mean() - np.mean([frame.image for frame in tour])) < 20
    if app == "arkitscenes":
        assert np.median(KDTree(vertices).query(surface_of(tour[::6]))[0]) < 0.02


@pytest.mark.parametrize("distance", [2, 12])
def test_a_wall_fuses_thin_at_any_range(tour, tmp_path, capsys, distance):
    apps.scanner_app(tmp_path / "scan", wall(tour, distance))
    assert "Ceiling" not in run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "wall.PLY")
    mesh = trimesh.load(tmp_path / "wall.PLY", process=False)
    assert np.abs(mesh.vertices[:, 2] / distance - 1).max() < 0.002 and mesh.area > distance**2
    assert np.median(mesh.face_normals[:, 2]) < -0.99


def test_depth_only_frames_fill_what_no_photo_saw(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", wall(tour), photos=(0,))
    assert "depth-only" in run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "wall.ply")
    assert trimesh.load(tmp_path / "wall.ply").vertices[:, 0].max() > 3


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


def test_small_islands_go():
    pieces = [trimesh.creation.icosphere(1).apply_translation((5, 0, 0)), trimesh.creation.icosphere(4)]
    both = trimesh.util.concatenate(pieces)
    kept = tidy(both.vertices, both.faces, np.zeros((len(both.vertices), 3), np.uint8))
    np.testing.assert_allclose(kept.triangles, pieces[1].triangles, atol=0.01)


def test_without_poses_depth_works_and_fusion_says_what_is_missing(tour, tmp_path, capsys):
    apps.arkitscenes(tmp_path / "scan", tour[:12])
    trajectory = tmp_path / "scan/lowres_wide.traj"
    trajectory.write_text("\n".join(trajectory.read_text().splitlines()[:2]))
    assert "10 of 12 frames have no pose" in run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "room.glb")
    trajectory.unlink()
    assert "Wrote depth" in run(capsys, "infer", tmp_path / "scan", "--out", tmp_path / "out")
    with pytest.raises(SystemExit, match=r"lowres_wide\.traj is missing"):
        run(capsys, "fuse", tmp_path / "scan", "--out", tmp_path / "room.glb")


def features_of(frame):
    depth = cv2.resize(frame.depth, (512, 384))
    depth_map = DepthMap(depth, frame.intrinsics, frame.pose)
    return find_features(frame.image, depth_map, depth_map.on_surface())


@pytest.mark.parametrize("textured", [True, False])
def test_refinement_removes_drift_and_leaves_good_poses_alone(tour, textured):
    features = [features_of(frame if textured else replace(frame, image=0 * frame.image)) for frame in tour]
    maps, truth = [sensor_map(frame) for frame in tour], np.array([frame.pose for frame in tour])
    drifted = walks.drift(np.random.default_rng(0), list(truth), degrees=3, metres=0.1)
    refined = refine_poses([replace(m, pose=pose) for m, pose in zip(maps, drifted, strict=True)], features)
    before, after = (np.linalg.norm((poses - truth)[:, :3, 3], axis=1).mean() for poses in (drifted, refined.poses))
    assert refined.kept and after < 0.4 * before
    np.testing.assert_array_equal(refine_poses(maps, features).poses, truth)


def test_nerfstudio_export_is_complete_private_and_in_one_frame(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[:3])
    run(capsys, "export", tmp_path / "scan", "--format", "nerfstudio", "--out", out := tmp_path / "out")
    scene = json.loads((out / "transforms.json").read_text())
    seeds = KDTree(trimesh.load(out / scene["ply_file_path"]).vertices)
    for entry, frame in zip(scene["frames"], tour[:3], strict=True):
        np.testing.assert_allclose(entry["transform_matrix"], apps.Z_UP @ frame.pose @ apps.GL, atol=1e-6)
        depth = np.asarray(Image.open(out / entry["depth_file_path"]))
        assert depth.dtype == np.uint16 and np.median(np.abs(depth[4::8, 4::8] / 1000 / frame.depth - 1)) < 0.005
        normals = np.asarray(Image.open(out / entry["normal_file_path"]))[4::8, 4::8] / 127.5 - 1
        assert np.median((normals * sensor_map(frame).normals()).sum(-1)) > 0.98
    assert np.median(seeds.query(transform(apps.Z_UP, surface_of(tour[:3])))[0]) < 0.03
    np.testing.assert_allclose(open_capture(out)[1].intrinsics, tour[1].intrinsics, rtol=1e-5)
    for path in (path for path in out.rglob("*") if path.is_file()):
        assert not any(secret in path.read_bytes() for secret in (b"secret maker", b"48.858371", bytes(tmp_path)))


def test_colmap_export_opens_in_pycolmap(tour, tmp_path, capsys):
    apps.polycam(tmp_path / "scan", tour[:3])
    apps.save(tmp_path / "scan/mesh_info.json", {"alignmentTransform": apps.Z_UP.ravel().tolist()})
    run(capsys, "export", tmp_path / "scan", "--format", "colmap", "--out", tmp_path / "out")
    model = pycolmap.Reconstruction(tmp_path / "out/sparse/0")
    model.update_point_3d_errors()
    assert (
        model.num_reg_images() == 3 and model.num_points3D() > 5000 and model.compute_mean_reprojection_error() < 0.02
    )
    for number, frame in enumerate(tour[:3], 1):
        assert (tmp_path / "out/images" / model.images[number].name).is_file()
        np.testing.assert_allclose(model.images[number].projection_center(), (apps.Z_UP @ frame.pose)[:3, 3], atol=1e-6)


def test_calibrate_from_truth_undoes_a_known_bias(tour, tmp_path, capsys):
    for n, frame in enumerate(tour[::2]):
        apps.save(tmp_path / f"rgb/{n}.jpg", frame.image)
        apps.save(tmp_path / f"truth/{n}.png", apps.mm(frame))
        apps.save(tmp_path / f"depth/{n}.png", apps.mm(replace(frame, depth=0.99 * frame.depth - 0.02)))
    said = run(capsys, "calibrate", tmp_path, "--out", tmp_path / "table.json")
    table = json.loads((tmp_path / "table.json").read_text())
    assert "on 6 other frames" in said and table["held_out"]["error_after"] < 0.1 * table["held_out"]["error_before"]
    assert table["log_ratio"][8] == pytest.approx(np.log((2.236 + 0.02) / 0.99 / 2.236), abs=1e-3)
    assert len(table["log_depth"]) == 12 and table["format_version"] == 1


def test_calibrate_from_the_board_that_it_prints(tour, tmp_path, capsys):
    run(capsys, "calibrate", "--print-board", tmp_path / "board.png")
    run(capsys, "calibrate", "--print-board", tmp_path / "board.pdf")
    page = Image.open(tmp_path / "board.png")
    metres_per_dot, camera, frames = 0.0254 / page.info["dpi"][0], centred(1100, (1080, 1440)), []
    points_across = float(re.search(rb"MediaBox \[ ?0 0 ([\d.]+)", (tmp_path / "board.pdf").read_bytes())[1])
    assert points_across / 72 * 0.0254 == pytest.approx(page.width * metres_per_dot, rel=1e-3) and points_across < 792
    small, to_corner = (
        cv2.resize(np.asarray(page), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA),
        [[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]],
    )
    for distance in np.linspace(0.42, 0.62, 6):
        pose = rigid(Rotation.from_euler("xy", (20, 10), degrees=True), (-0.13, -0.1, distance))
        warp = (
            np.linalg.inv(to_corner)
            @ camera
            @ (pose[:3, [0, 1, 3]] * (4 * metres_per_dot, 4 * metres_per_dot, 1))
            @ to_corner
        )
        image = np.dstack([cv2.warpPerspective(small, warp, (1440, 1080), borderValue=255)] * 3)
        rays = DepthMap(np.ones((96, 128), np.float32), camera / [[11.25], [11.25], [1]], pose).points()
        truth = pose[:3, 2] @ pose[:3, 3] / (rays @ pose[:3, 2])
        frames.append(
            replace(
                tour[0], image=image, depth=truth / 1.02, confidence=np.full((96, 128), 2, np.uint8), intrinsics=camera
            )
        )
    apps.scanner_app(tmp_path / "scan", frames)
    run(capsys, "calibrate", tmp_path / "scan", "--out", tmp_path / "table.json")
    ratios = json.loads((tmp_path / "table.json").read_text())["log_ratio"]
    assert ratios[1:3] == pytest.approx([np.log(1.02)] * 2, abs=0.003) and not any(ratios[5:])

    apps.scanner_app(tmp_path / "no board", tour[:3])
    with pytest.raises(SystemExit, match="clear view of the board"):
        run(capsys, "calibrate", tmp_path / "no board")


def test_the_real_board_measures_its_printed_size(shared, small):
    for frame in open_capture(shared / "data/captures/3dscannerapp__charuco")[::5]:
        on_board, pixels = Board().corners(frame.image)
        points = infer_frame(small, frame)["points"].numpy()[tuple(pixels[:, ::-1].astype(int).T)]
        assert np.linalg.norm(points[0] - points[-1]) == pytest.approx(
            np.linalg.norm(on_board[0] - on_board[-1]), rel=0.01
        )


def test_the_real_chair_is_where_the_apps_own_mesh_has_it(shared, tmp_path, capsys):
    scan = shared / "data/captures/3dscannerapp__chair"
    run(capsys, "fuse", scan, "--out", tmp_path / "chair.glb")
    theirs = read_mesh(scan / "export.obj")[0]
    assert np.median(KDTree(read_mesh(tmp_path / "chair.glb")[0]).query(theirs)[0]) < 0.015
