"""`promptmoge export` and `Scan.export`."""

import json
from pathlib import Path

import apps
import numpy as np
import pycolmap
import pytest
import trimesh
from furniture import FLOOR, SIZE, STOOL, circle, distances, looking, photograph, reconstruction, shots
from PIL import Image
from scans import run, sensor_map, surface_of
from scipy.spatial import KDTree

from promptmoge import open_capture
from promptmoge.exports.splats import export
from promptmoge.exports.trainers import trainer_commands
from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.types.exceptions import InputError

OFF_CENTRE = pinhole(190, 192, 124.5, 87)


def read(path):
    return np.asarray(Image.open(path))


@pytest.fixture(scope="module")
def stool(tmp_path_factory):
    frames = [(*photograph([FLOOR, *STOOL], pose, OFF_CENTRE), pose) for pose in circle(8)]
    return reconstruction(tmp_path_factory.mktemp("stool"), frames, OFF_CENTRE)


def test_nerfstudio_export_is_complete_private_and_in_one_frame(tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[:3])
    said = run(
        capsys,
        "export",
        tmp_path / "scan",
        "--format",
        "nerfstudio",
        "--single-frame",
        "--out",
        out := tmp_path / "out",
    )
    assert f"ns-train splatfacto --data {out}" in said
    scene, record = (json.loads((out / name).read_text()) for name in ("transforms.json", "scan.json"))
    camera = pinhole(scene["fl_x"], scene["fl_y"], scene["w"] / 2, scene["h"] / 2)
    for entry, recorded, frame in zip(scene["frames"], record["cameras"], tour[:3], strict=True):
        np.testing.assert_allclose(entry["transform_matrix"], apps.Z_UP @ frame.pose @ apps.GL, atol=3e-3)
        np.testing.assert_allclose(entry["transform_matrix"], recorded["pose"] @ apps.GL, atol=1e-9)
        depth, sensor = read(out / entry["depth_file_path"]), sensor_map(frame)
        places = DepthMap(depth, camera, frame.pose).project(sensor.points().reshape(-1, 3)).astype(int)
        columns, lines = places.clip(0, (scene["w"] - 1, scene["h"] - 1)).T
        assert (
            depth.dtype == np.uint16 and np.median(abs(depth[lines, columns] / 1000 / sensor.depth.ravel() - 1)) < 0.005
        )
        normals = read(out / entry["normal_file_path"].replace("normals", "normals_from_pretrain")) / 127.5 - 1
        assert np.median((normals[lines, columns] * sensor.normals().reshape(-1, 3)).sum(-1)) > 0.98
    seeds = KDTree(trimesh.load(out / scene["ply_file_path"]).vertices)
    assert np.median(seeds.query(transform(apps.Z_UP, surface_of(tour[:3])))[0]) < 0.015
    np.testing.assert_allclose(open_capture(out)[1].intrinsics, camera, rtol=1e-5)
    for path in (path for path in out.rglob("*") if path.is_file()):
        assert not any(secret in path.read_bytes() for secret in (b"secret maker", b"48.858371", bytes(tmp_path)))


def test_colmap_export_has_one_centred_pinhole_that_fits_its_pictures(stool, tmp_path):
    export(stool, tmp_path, "colmap")
    for read_model in (pycolmap.Reconstruction.read_text, pycolmap.Reconstruction.read_binary):
        read_model(model := pycolmap.Reconstruction(), tmp_path / "sparse/0")
        model.update_point_3d_errors()
        assert model.num_reg_images() == 8 and model.num_points3D() > 5000 and model.compute_mean_track_length() > 1
        assert model.compute_mean_reprojection_error() < 0.02
    (camera,) = model.cameras.values()
    assert (camera.principal_point_x, camera.principal_point_y) == (camera.width / 2, camera.height / 2)
    seeds = np.array([point.xyz for point in model.points3D.values()]) @ apps.Z_UP[:3, :3]
    assert np.quantile(distances(seeds, [FLOOR, *STOOL]), 0.99) < 0.006

    pose = stool.poses["2"]
    np.testing.assert_allclose(model.images[3].projection_center(), (apps.Z_UP @ pose)[:3, 3], atol=1e-6)
    photo, depth = photograph([FLOOR, *STOOL], pose, camera.calibration_matrix(), (camera.height, camera.width))
    assert np.median(np.abs(read(tmp_path / "images" / model.images[3].name) - photo.astype(int))) <= 1
    scale = json.loads((tmp_path / "sparse/0/depth_params.json").read_text())["2"]["scale"]
    assert np.median(np.abs(read(tmp_path / "inverse_depth/2.png") / 2**16 * scale * depth - 1)[depth > 0]) < 0.003


def test_unsupported_and_contradicted_depth_stays_out(tmp_path):
    wall, person = ((-9, -9, -2.1), (9, 9, -2), (200,) * 3), ((0.1, -0.3, -1.2), (0.5, 0.3, -1), (20, 200, 20))
    poses = [looking((0.03 * n, 0, 0), (0.03 * n, 0, -2)) for n in range(4)]
    doubted = np.arange(SIZE[1]) < 60
    frames = shots([wall, person], poses[:1]) + shots([wall], poses[1:])
    frames = [(image, np.where(doubted, 9, depth), pose) for image, depth, pose in frames]
    export(reconstruction(tmp_path / "scan", frames, weight=1.0 * ~doubted), out := tmp_path / "out", "colmap")
    depth = read(out / "depth/0.png")
    assert set(np.unique(depth)) == {0, 2000} and 0.5 < np.mean(depth > 0) < 0.7
    assert (read(out / "normals/0.png")[depth == 0] == 128).all() and not read(out / "inverse_depth/0.png")[
        :, :58
    ].any()
    seeds = np.array([point.xyz for point in pycolmap.Reconstruction(out / "sparse/0").points3D.values()])
    assert np.abs(seeds[:, 1] - 2).max() < 0.005


def test_masks_hold_the_object_and_a_second_export_replaces_only_the_first(stool, tmp_path):
    export(stool, tmp_path, "nerfstudio", object=True)
    scene = json.loads((tmp_path / "transforms.json").read_text())
    camera, mask = pinhole(*(scene[key] for key in ("fl_x", "fl_y", "cx", "cy"))), scene["frames"][1]["mask_path"]
    truth, mask = (
        photograph(STOOL, stool.poses["1"], camera, (scene["h"], scene["w"]))[1] > 0,
        read(tmp_path / mask) > 0,
    )
    assert mask[truth].mean() > 0.97 and mask.sum() < 1.4 * truth.sum()
    assert np.abs(trimesh.load(tmp_path / "seeds.ply").vertices[:, :2]).max() < 0.27

    export(stool, tmp_path, "colmap")
    assert {path.name for path in tmp_path.iterdir()} == {
        "images",
        "depth",
        "inverse_depth",
        "normals",
        "sparse",
        "scan.json",
    }
    (tmp_path / "images/mine.jpg").write_text("someone's photo")
    with pytest.raises(InputError, match=r"mine\.jpg.*--overwrite"):
        export(stool, tmp_path, "colmap")


def test_dn_splatter_is_offered_only_where_it_pairs_the_normals_rightly():
    for names, offered in ((["09", "10"], True), (["9", "10"], False)):
        assert ("ns-train dn-splatter" in str(trainer_commands(Path("out"), "nerfstudio", names, False))) == offered
