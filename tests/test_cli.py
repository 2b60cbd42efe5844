import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
import trimesh
from PIL import ExifTags, Image

from promptmoge.cli.main import main
from promptmoge.io.atomic import locked
from promptmoge.io.results import FILES


@pytest.fixture
def arguments(tmp_path):
    """A dark box at 1 m before a bright wall at 3 m, in a photo that knows where it was taken."""
    near = np.pad(np.ones((161, 203), bool), ((100, 123), (150, 159)))
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret place"
    Image.fromarray(np.where(near, 60, 200).astype(np.uint8)).save(tmp_path / "photo.jpg", exif=exif, quality=95)
    np.save(tmp_path / "depth.npy", cv2.resize(np.where(near, 1.0, 3.0), (64, 48), interpolation=cv2.INTER_AREA))
    return ["infer", "--image", str(tmp_path / "photo.jpg"), "--depth", str(tmp_path / "depth.npy")]


def test_infer_writes_a_cloud_without_streaks_that_reprojects(arguments, tmp_path):
    out = tmp_path / "new" / "out"
    main([*arguments, "--intrinsics", "400,410,250,190", "--out", str(out)])
    assert sorted(path.name for path in out.iterdir()) == sorted([*FILES, "uncertainty.npy"])
    depth, record = np.load(out / "depth.npy"), json.loads((out / "result.json").read_text())
    assert np.abs(np.asarray(Image.open(out / "depth_mm.png")) - depth * 1000).max() <= 0.501
    assert record["intrinsics"] == {"fx": 400, "fy": 410, "cx": 250, "cy": 190} and record["format_version"] == 1

    x, y, z = trimesh.load(out / "points.ply").vertices.T
    columns, rows = 400 * x / z + 249.5, 410 * y / z + 189.5
    assert np.abs(columns - columns.round()).max() < 1e-3
    np.testing.assert_array_equal(depth[rows.round().astype(int), columns.round().astype(int)], z)
    assert len(z) > 0.97 * depth.size and not ((z > 1.25) & (z < 2.5)).any()
    for path in out.iterdir():
        assert b"secret place" not in path.read_bytes() and str(tmp_path).encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--intrinsics", "1,2,3"], "four numbers"),
        (["--model", "Q"], "Q: not a checkpoint"),
        (["--conf", "absent.png"], "absent.png"),
        (["--calibration", "absent.json"], "absent.json"),
        (["--device", "abacus"], "unknown device"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(arguments, tmp_path, extra, cause):
    before = set(tmp_path.iterdir())
    with pytest.raises(SystemExit, match=f"^error: .*{cause}.*$"):
        main([*arguments, *extra, "--out", str(tmp_path / "out")])
    assert set(tmp_path.iterdir()) == before


def test_an_input_is_never_overwritten(arguments, tmp_path):
    with pytest.raises(SystemExit, match="overwrite"):
        main([*arguments, "--out", str(tmp_path)])
    assert np.load(tmp_path / "depth.npy").shape == (48, 64)


def test_a_failed_write_keeps_the_earlier_result(arguments, tmp_path, monkeypatch):
    main([*arguments, "--out", str(tmp_path / "out")])
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("promptmoge.io.results.preview", full_disk)
    with pytest.raises(SystemExit, match="No space"):
        main([*arguments, "--calibration", "arkitscenes", "--out", str(tmp_path / "out")])
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_it_says_what_it_assumed_and_keeps_the_sky_out_of_the_cloud(arguments, tmp_path, capsys):
    depth = np.load(tmp_path / "depth.npy")
    depth[:12] = 0
    Image.fromarray(np.uint16(256 * depth)).save(tmp_path / "kitti.png")
    main([*arguments[:-1], str(tmp_path / "kitti.png"), "--out", str(tmp_path / "out")])
    said, record = capsys.readouterr().out, json.loads((tmp_path / "out/result.json").read_text())
    assert "millimetres" in said and "from 0.256 to 0.768 m" in said and "leaves out 23%" in said
    assert "millimetres" in record["assumptions"][0] and record["sensor_range"] == [0.256, 0.768]
    _, y, z = trimesh.load(tmp_path / "out/points.ply").vertices.T
    assert (record["intrinsics"]["fy"] * y / z + 192).min() == pytest.approx(88, abs=1)
    assert np.isfinite(np.load(tmp_path / "out/depth.npy")).all()


def test_only_our_own_result_is_replaced(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cloud = tmp_path / "out/points.ply"
    cloud.parent.mkdir()
    cloud.write_text("the user's own")
    with pytest.raises(SystemExit, match=r"points\.ply: exists.*--overwrite"):
        main(arguments)
    assert cloud.read_text() == "the user's own"
    main([*arguments, "--overwrite"])

    Image.open("photo.jpg").save("photo.jpg", quality=50)
    with pytest.raises(SystemExit, match="another input"):
        main(arguments)
    with locked(cloud.parent), pytest.raises(SystemExit, match="another run"):
        main([*arguments, "--overwrite"])
    main([*arguments, "--out", str(cloud.parent)])  # the user chose this name


def test_demo_cuts_the_error(tmp_path, capsys):
    main(["demo", "--out", str(tmp_path)])
    errors = json.loads((tmp_path / "result.json").read_text())["mean_relative_error"]
    assert errors["after"] < 0.7 * errors["before"]
    assert f"{errors['after']:.2%} after" in capsys.readouterr().out


def test_help_does_not_import_pytorch():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "promptmoge", "--help"], capture_output=True, check=True
    )
    assert b"infer" in run.stdout and b"tyro" in run.stderr and b"torch" not in run.stderr
