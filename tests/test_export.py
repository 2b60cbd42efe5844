"""`promptmoge export`."""

import json

import apps
import numpy as np
import pycolmap
import trimesh
from PIL import Image
from scans import run, sensor_map, surface_of
from scipy.spatial import KDTree

from promptmoge import open_capture
from promptmoge.geometry.poses import transform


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
