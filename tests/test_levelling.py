from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from promptmoge.geometry.camera import rescale
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.levelling import find_floor, turn_to_y_up

tilts = st.floats(-0.02, 0.02)


@given(tilts, tilts)
def test_a_world_with_y_down_keeps_its_heading_whatever_its_tilt(x, z):
    up = np.array([x, -1, z]) / np.linalg.norm([x, -1, z])
    turn = turn_to_y_up(up)[:3, :3]
    np.testing.assert_allclose(turn @ up, (0, 1, 0), atol=1e-9)
    np.testing.assert_allclose(turn, np.diag([1, -1, -1]), atol=0.03)


def test_a_noisy_floor_is_level_to_a_tenth_of_a_degree(tour):
    rng, views = np.random.default_rng(0), []
    for frame in tour:
        view = DepthMap(frame.depth, rescale(frame.intrinsics, frame.image.shape, frame.depth.shape), frame.pose)
        views.append(replace(view, depth=view.depth * rng.normal(1, 0.002, view.depth.shape).astype(np.float32)))
    assert np.degrees(np.arccos(find_floor(views, np.array([0.2, 0.98, 0]))[1])) < 0.1
