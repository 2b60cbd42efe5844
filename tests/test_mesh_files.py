"""What `Mesh.save` writes, and what it leaves alone."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from furniture import FLOOR, STOOL, circle, reconstruction, shots
from scipy.spatial import KDTree

from promptmoge.io.meshes import read_surface
from promptmoge.meshing.files import claim_mesh
from promptmoge.meshing.fusion import fuse
from promptmoge.meshing.preview import preview
from promptmoge.types.exceptions import InputError

UTM = np.array([451_230.0, 310, -5_412_340])


@pytest.fixture(scope="module")
def frames():
    return shots([FLOOR, *STOOL], circle(6))


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, frames):
    return fuse(reconstruction(tmp_path_factory.mktemp("stool"), frames), 0.02, triangles=4000)


@pytest.mark.parametrize("textured", [True, False])
@pytest.mark.parametrize("name", ["my room.glb", "my room.OBJ", "my room.ply"])
def test_a_saved_mesh_reads_back(tmp_path, mesh, name, textured):
    mesh = mesh if textured else replace(mesh, texture=None)
    mesh.save(tmp_path / name)
    read = read_surface(tmp_path / name)
    assert (read.texture is not None) == (textured and not name.endswith("ply"))
    np.testing.assert_allclose(read.vertices[read.faces], mesh.vertices[mesh.faces], atol=1e-5)
    everywhere = np.arange(len(mesh.faces)), np.full((len(mesh.faces), 3), 1 / 3)
    expected = (mesh if read.texture else replace(mesh, texture=None)).colours_at(*everywhere)
    assert np.abs(read.colours_at(*everywhere) - expected.astype(int)).mean() < (4 if read.texture else 0.01)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_glb_is_unlit_and_holds_normals_and_the_cameras_of_its_record(tmp_path, mesh, frames):
    mesh.save(tmp_path / "room.glb")
    data, record = (tmp_path / "room.glb").read_bytes(), json.loads((tmp_path / "room.scan.json").read_text())
    document = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
    assert "KHR_materials_unlit" in document["materials"][0]["extensions"]
    assert "NORMAL" in document["meshes"][0]["primitives"][0]["attributes"]
    for camera, entry, frame in zip(
        read_surface(tmp_path / "room.glb").cameras, record["cameras"], frames, strict=True
    ):
        np.testing.assert_allclose([camera.pose, entry["pose"]], [frame[2]] * 2, atol=1e-9)


@pytest.mark.parametrize("textured", [True, False])
def test_a_usdz_passes_usds_validators(tmp_path, mesh, textured):
    from pxr import Usd, UsdGeom, UsdValidation

    (mesh if textured else replace(mesh, texture=None)).save(tmp_path / "room.usdz")
    stage = Usd.Stage.Open(str(tmp_path / "room.usdz"))
    validators = UsdValidation.ValidationRegistry().GetOrLoadAllValidators()
    assert len(validators) > 10
    assert [error.GetMessage() for error in UsdValidation.ValidationContext(validators).Validate(stage)] == []
    np.testing.assert_allclose(UsdGeom.Mesh.Get(stage, "/Scan/Mesh").GetPointsAttr().Get(), mesh.vertices, atol=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["room.scan.json", "room.usdz"]


def test_a_scan_in_map_coordinates_meshes_as_at_the_origin(tmp_path, mesh, frames):
    import laspy

    moved = [(image, depth, pose + np.outer([*UTM, 0], [0, 0, 0, 1])) for image, depth, pose in frames]
    far = fuse(reconstruction(tmp_path / "scan", moved), 0.02, triangles=4000)
    surface = KDTree(mesh.sample(200_000)[0])
    for name, cloud in (("a.glb", False), ("b.ply", False), ("c.obj", False), ("d.ply", True)):
        far.save(tmp_path / name, cloud=cloud)
        assert np.quantile(surface.query(read_surface(tmp_path / name).vertices[::10])[0], 0.95) < 0.01
    np.testing.assert_array_equal(np.array(json.loads((tmp_path / "a.scan.json").read_text())["to_scan"])[:3, 3], UTM)
    assert isinstance(trimesh.load(tmp_path / "d.ply"), trimesh.PointCloud)

    far.save(tmp_path / "e.las")
    cloud, (points, colours) = laspy.read(tmp_path / "e.las"), far.cloud()
    assert np.abs(np.column_stack([cloud.x, cloud.z, -np.array(cloud.y)]) - points).max() < 1e-4
    assert np.quantile(surface.query(points[::10] - UTM)[0], 0.95) < 0.01
    np.testing.assert_array_equal(cloud.red >> 8, colours[:, 0])


def test_only_our_own_result_of_the_same_scan_is_replaced(tmp_path, mesh):
    (theirs := tmp_path / "raw.glb").write_text("the app's mesh")
    with pytest.raises(InputError, match=r"raw\.glb.*--overwrite"):
        mesh.save(theirs)
    assert list(tmp_path.iterdir()) == [theirs] and theirs.read_text() == "the app's mesh"
    for overwrite in (True, False):
        mesh.save(theirs, overwrite=overwrite)
    with pytest.raises(InputError, match="another input"):
        replace(mesh, capture=mesh.capture[:3]).save(theirs)
    with claim_mesh(theirs, mesh.capture, False), pytest.raises(InputError, match="another run"):
        mesh.save(theirs)


def test_the_preview_shows_the_stool_from_above(mesh):
    red, green, _ = np.moveaxis(preview(mesh).astype(int), 2, 0)
    lines, columns = np.nonzero(red > 2 * green)
    assert len(lines) > 2000 and columns.max() < red.shape[1] / 2 and lines.mean() < red.shape[0] / 2
