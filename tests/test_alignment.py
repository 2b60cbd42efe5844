"""Pose refinement."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scans import sensor_map

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.poses.features import find_features
from promptmoge.reconstruction.poses.refinement import refine_poses
from promptmoge.simulation import walks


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
