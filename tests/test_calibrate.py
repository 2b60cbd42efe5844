"""`promptmoge calibrate`."""

import json
import re
from dataclasses import replace

import apps
import cv2
import numpy as np
import panels
import pytest
from PIL import Image
from scans import run
from scipy.spatial.transform import Rotation

from promptmoge import infer_frame, open_capture
from promptmoge.calibration.board import Board
from promptmoge.geometry.camera import centred
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import rigid
from promptmoge.types.calibration import calibrate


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
    run(capsys, "calibrate", "--print-board", tmp_path / "board.pdf")  # the same board again
    with pytest.raises(SystemExit, match="not this board"):
        run(capsys, "calibrate", "--print-board", tmp_path / "board.pdf", "--square-mm", 30)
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


def test_calibrate_from_any_scan_learns_the_range_bias_but_no_scale(tmp_path, capsys):
    frames, _ = panels.photographed(panels.sideways(6), bow=0)
    apps.plain(tmp_path / "scan", [replace(f, depth=1.03 * f.depth * (f.depth / 1.6) ** 0.06) for f in frames])
    said = run(capsys, "calibrate", tmp_path / "scan", "--out", tmp_path / "table.json")
    table = json.loads((tmp_path / "table.json").read_text())
    near, far = np.log(calibrate(readings := np.float32([1.15, 1.75]), table) / readings)
    assert near - far == pytest.approx(0.06 * np.log(1.6 / 1.2), abs=0.006) and abs(far) < 0.004
    assert table["truth"] == "multi-view" and "only how the bias changes with range" in said


def test_the_real_board_measures_its_printed_size(shared, small):
    for frame in open_capture(shared / "data/captures/3dscannerapp__charuco")[::5]:
        on_board, pixels = Board().corners(frame.image)
        points = infer_frame(small, frame)["points"].numpy()[tuple(pixels[:, ::-1].astype(int).T)]
        assert np.linalg.norm(points[0] - points[-1]) == pytest.approx(
            np.linalg.norm(on_board[0] - on_board[-1]), rel=0.01
        )
