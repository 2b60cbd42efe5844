"""`reconstruct` and `Capture.from_frames`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scans import surface_of
from scipy.spatial import KDTree

from promptmoge import Capture, InputError, reconstruct


def test_arrays_become_a_mesh_and_an_export_in_silence(small, tour, tmp_path, capsys):
    frames = [replace(f, confidence=None, intrinsics=f.intrinsics.flat[[0, 4, 2, 5]]) for f in tour[:3]]
    with reconstruct(Capture.from_frames(frames, up=(0, 1, 0)), small) as scan:
        mesh = scan.mesh(voxel=0.04, texture=False)
        scan.export(tmp_path / "splat", format="colmap")
    mesh.save(tmp_path / "room.glb")
    assert np.median(KDTree(surface_of(tour[:3])).query(mesh.vertices)[0]) < 0.04
    assert scan.report.used == ["0", "1", "2"] and len(list(tmp_path.glob("splat/images/*"))) == 3
    assert capsys.readouterr() == ("", "") and not scan.store.folder.exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "../up"}, "its name"),
        ({"name": "1"}, "a name of its own"),
        ({"depth": np.full((48, 64), 2000.0)}, "frame 0: .*units"),
        ({"depth": None}, "frame 0: .*depth"),
        ({"pose": np.zeros((4, 4))}, "frame 0: .*pose"),
    ],
)
def test_a_wrong_frame_is_refused_at_once(tour, change, cause):
    with pytest.raises(InputError, match=cause):
        Capture.from_frames([replace(tour[0], **change), tour[1]])


def test_infer_stays_the_function_once_its_namesake_module_is_imported():
    code = "import promptmoge.infer; from promptmoge import infer; print(type(infer).__name__)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "function\n"
