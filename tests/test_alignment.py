"""Checking, mending and refining poses."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from promptmoge import Capture
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.poses.solve import solve_poses
from promptmoge.reconstruction.report import ScanReport
from promptmoge.reconstruction.store import ViewStore
from promptmoge.simulation import walks


@pytest.mark.parametrize("textured", [True, False])
def test_refinement_removes_drift(tour, tmp_path, textured):
    truth = np.array([frame.pose for frame in tour])
    drifted = walks.drift(np.random.default_rng(0), list(truth), degrees=3, metres=0.1)
    views = ViewStore(tmp_path)
    for frame, pose in zip(tour, drifted, strict=True):
        view = DepthMap(cv2.resize(frame.depth, (512, 384)), frame.intrinsics, pose, image=frame.image * textured)
        views.write(frame.name, replace(view, weight=view.on_surface().astype(np.float32)))
    solve_poses(views, Capture.from_frames(tour, (0, 1, 0)), ScanOptions(), ScanReport(len(tour)))
    refined = [camera.pose for camera in views.cameras.values()]
    before, after = (np.linalg.norm((poses - truth)[:, :3, 3], axis=1).mean() for poses in (drifted, refined))
    assert after < 0.4 * before
