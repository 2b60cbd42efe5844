"""Multi-view depth, on a wall and a pole that are ray-cast here."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from promptmoge import Capture, Frame, infer_frame, reconstruct
from promptmoge.geometry.camera import centred, rescale
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import rigid, transform
from promptmoge.reconstruction.multiview.aggregation import aggregate
from promptmoge.reconstruction.multiview.refinement import reconciled
from promptmoge.reconstruction.multiview.selection import select_sources, summarise
from promptmoge.reconstruction.multiview.smoothing import SurfaceFilter
from promptmoge.reconstruction.multiview.upsampling import upsample
from promptmoge.reconstruction.multiview.view import CoarseView, StereoView
from promptmoge.reconstruction.store import ViewStore

SIZE, GRID = (192, 256), (24, 32)
CAMERA = centred(240, SIZE)
PAINT = cv2.normalize(cv2.GaussianBlur(np.random.default_rng(0).random((512, 512)), (0, 0), 1.5), None, -40, 290, 32)
SLIDE = [rigid(Rotation.identity(), (0.09 * n, 0.02 * (n % 2), 0)) for n in range(-2, 3)]
MIDDLE = 2


def plane(pose, z):
    """The photo and the depth of a painted plane at this z, and the world's x at each pixel."""
    rays = DepthMap(np.ones(SIZE, np.float32), CAMERA, pose).points() @ pose[:3, :3].T
    depth = (z / rays[..., 2]).astype(np.float32)
    world = (pose[:3, 3] + rays * depth[..., None]).astype(np.float32)
    texels = world[..., :2] * np.float32(240 / z) + np.float32(37 * z)
    return cv2.remap(PAINT, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP), depth, world[..., 0]


def frame_of(number, pose, grey, depth, confidence=None):
    photo = (grey[..., None] + np.random.default_rng(number).normal(0, 2, (*SIZE, 3))).clip(0, 255).astype(np.uint8)
    sensor = cv2.resize(depth, GRID[::-1], interpolation=cv2.INTER_AREA)
    return Frame(str(number), photo, sensor, confidence, CAMERA, pose=pose)


def middle_view(small, frames):
    scan = reconstruct(Capture.from_frames(frames, up=(0, -1, 0)), small, frames="all", refine=False)
    return scan.view(str(MIDDLE)), scan.truth(str(MIDDLE))


def error(depth, truth, where=np.s_[16:-16, 32:-32]):
    return np.abs(depth / truth - 1)[where].mean()


def warped_wall(poses, contrast=1.0):
    """The sensor has the same smooth error in every frame, which no averaging can remove."""
    y, x = np.indices(SIZE, np.float32)
    warp = 1 + 0.012 * np.sin(x / 45) * np.cos(y / 40)
    walls = [plane(pose, 2) for pose in poses]
    frames = [frame_of(n, poses[n], 128 + contrast * (w[0] - 128), w[1] * warp) for n, w in enumerate(walls)]
    return frames, walls[MIDDLE][1]


def test_texture_takes_out_the_sensors_warp(small):
    frames, truth = warped_wall(SLIDE)
    view, sure = middle_view(small, frames)
    assert error(view.depth, truth) < 0.4 * error(infer_frame(small, frames[MIDDLE])["depth"].numpy(), truth)
    assert np.mean(np.abs(view.depth - truth) <= view.uncertainty) > 0.9
    assert np.mean(sure > 0) > 0.8


@pytest.mark.parametrize("silence", ["bare wall", "pure rotation"])
def test_where_the_views_say_nothing_the_model_stays(small, silence):
    turning = [rigid(Rotation.from_euler("y", 4 * n, degrees=True), 0) for n in range(-2, 3)]
    frames, truth = warped_wall(SLIDE, contrast=0) if silence == "bare wall" else warped_wall(turning)
    view, sure = middle_view(small, frames)
    assert error(view.depth, truth) <= 1.001 * error(infer_frame(small, frames[MIDDLE])["depth"].numpy(), truth)
    assert np.mean(sure > 0) < 0.01


def test_noisy_photos_do_not_roughen_a_sensor_whose_frames_agree(small):
    walls, noise = [plane(pose, 2) for pose in SLIDE], np.random.default_rng(1).normal(0, 8, (len(SLIDE), *SIZE))
    frames = [frame_of(n, SLIDE[n], wall[0] + noise[n], wall[1]) for n, wall in enumerate(walls)]
    view, _ = middle_view(small, frames)
    assert error(view.depth, 2) < 1e-4


def test_a_pole_that_the_sensor_missed_is_found_at_its_own_width(small):
    frames, poles = [], []
    for number, pose in enumerate(SLIDE):
        (wall, depth, _), (paint, _, x) = plane(pose, 2), plane(pose, 1.5)
        poles.append(np.abs(x) < 0.025)
        frames.append(frame_of(number, pose, np.where(poles[-1], paint / 8, 60 + wall * 0.7), depth))
    view, _ = middle_view(small, frames)
    found, pole = view.depth < 1.75, poles[MIDDLE]
    assert (found & pole).sum() / (found | pole).sum() > 0.85
    assert np.median(view.depth[pole]) == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize(("confidence", "expected"), [(0, 4), (2, 2.6)])
def test_a_match_far_behind_the_reading_counts_only_if_the_sensor_is_in_doubt(small, confidence, expected):
    """In a window, the photos show a plane at 4 m and the sensor one at 2.6 m: its range's end, or else a mirror."""
    frames, windows = [], []
    for number, pose in enumerate(SLIDE):
        (wall, depth, x), (view, *_) = plane(pose, 2.6), plane(pose, 4)
        windows.append(np.abs(x) < 0.6)
        levels = np.where(windows[-1][4::8, 4::8], confidence, 2)
        frames.append(frame_of(number, pose, np.where(windows[-1], view, wall), depth, levels))
    view, _ = middle_view(small, frames)
    assert error(view.depth, expected, np.s_[16:-16, 104:152]) < 0.03
    assert np.mean(view.weight[16:-16, 104:152] > 0) > 0.95


def test_a_match_too_far_for_the_baseline_stays_out_of_surfaces(small):
    """Through a window that the sensor has no confidence in, the photos show a plane at 20 m."""
    frames = []
    for number, pose in enumerate(SLIDE):
        (wall, depth, x), (view, *_) = plane(pose, 2.6), plane(pose, 20)
        window = np.abs(x) < 0.6
        levels = np.where(window[4::8, 4::8], 0, 2)
        frames.append(frame_of(number, pose, np.where(window, view, wall), depth, levels))
    view, _ = middle_view(small, frames)
    far = view.depth > 8
    assert far.mean() > 0.05 and np.mean(view.weight[far] > 0) < 0.02


def test_a_print_that_moves_between_frames_leaves_the_wall_flat(small):
    frames = []
    for number, pose in enumerate(SLIDE):
        grey, depth, _ = plane(pose, 2)
        grey[60:130, 90:170] = PAINT[80 * number :, 300:][:70, :80]
        frames.append(frame_of(number, pose, grey, depth))
    view, sure = middle_view(small, frames)
    assert np.quantile(np.abs(view.depth[60:130, 90:170] / 2 - 1), 0.99) < 0.015
    assert np.mean(sure[75:115, 105:155] > 0) < 0.1


def view_at(pose, blur=0):
    grey, depth, _ = plane(pose, 2)
    grey = cv2.GaussianBlur(grey, (0, 0), blur) if blur else grey
    image = np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3)
    return DepthMap(depth, CAMERA, pose, np.ones(SIZE, np.float32), None, image)


def test_reconciling_averages_a_surface_by_uncertainty_and_ignores_other_surfaces():
    def wall(metres, bound):
        flat = np.ones((24, 32), np.float32)
        return CoarseView(np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]]), np.eye(4), flat / metres, flat * bound)

    def middle(*sources):
        return reconciled(np.full((48, 64), 2, np.float32), wall(2, 0.02), list(sources))[24, 32]

    assert middle(wall(2.01, 0.02)) == pytest.approx(2.005, abs=2e-4)
    assert middle(wall(2.01, 0.01)) == pytest.approx(2.008, abs=2e-4)
    assert middle(wall(1.5, 0.01), wall(2.5, 0.01)) == pytest.approx(2)


def test_sources_have_a_baseline_and_overlap_and_sharp_ones_come_first():
    places = [(0, 0), (0.001, 0), (0.2, 4), (0.21, 0), (-0.2, 0), (9, 0)]
    views = [view_at(rigid(Rotation.identity(), (x, 0, 0)), blur) for x, blur in places]
    sources = select_sources([summarise(view) for view in views])
    assert sorted(sources[0][:2]) == [3, 4] and sources[0][2:] == [2] and sources[5] == []


@given(st.lists(st.floats(-0.3, 0.3), min_size=6, max_size=6))
def test_a_transfer_agrees_with_projecting_the_point(motion):
    first, second = view_at(np.eye(4)), view_at(rigid(Rotation.from_rotvec(motion[:3]), motion[3:]))
    seen = StereoView.of(first).transfer(SIZE, StereoView.of(second), (96, 128)) @ (70, 40, 1, 1 / 2)
    point = transform(np.linalg.inv(second.pose), first.points()[40, 70]) @ rescale(CAMERA, SIZE, (96, 128)).T
    np.testing.assert_allclose(seen[:2] / seen[2] + 0.5, point[:2] / point[2], atol=1e-3)


def plain_sgm(costs, across, down):
    totals = np.zeros(costs.shape, int)
    for volume, penalties, out in ((costs, down, totals), (costs.swapaxes(0, 1), across.T, totals.swapaxes(0, 1))):
        for order in (1, -1):
            path = np.zeros(volume.shape[1:], int)
            for line, jump, total in zip(volume[::order], penalties[::order], out[::order], strict=False):
                padded = np.pad(path, ((0, 0), (1, 1)), constant_values=999)
                path = line + np.minimum(np.minimum(path, jump[:, None]), np.minimum(padded[:, 2:], padded[:, :-2]) + 4)
                total += path
                path = path - path.min(1, keepdims=True)
    return totals.argmin(2)


@given(st.integers(0, 2**31))
def test_the_aggregation_kernel_matches_its_plain_twin(seed):
    rng = np.random.default_rng(seed)
    costs = rng.integers(0, 31, (7, 9, 32), np.uint8)
    across, down = rng.integers(8, 34, (7, 10), np.uint8), rng.integers(8, 34, (8, 9), np.uint8)
    assert np.abs(aggregate(costs, across, down) - plain_sgm(costs, across, down)).max() <= 0.5


@given(st.floats(-0.003, 0.003), st.floats(-0.003, 0.003))
def test_the_plane_filter_keeps_slopes_and_outlines(across, down):
    y, x = np.indices((40, 60), np.float32)
    inverse = (0.6 + across * x + down * y + 0.3 * (x > 30)).astype(np.float32)
    np.testing.assert_allclose(SurfaceFilter(inverse).plane(inverse, np.ones_like(x), 3), inverse, atol=0.003)


def test_a_moved_outline_is_enlarged_onto_the_photos_edge():
    y, x = np.indices((80, 120))
    near = x + y / 3 < 70
    photo = np.where(near[..., None], np.uint8([200, 40, 40]), np.uint8([40, 40, 200]))
    view = DepthMap(np.float32(3 - 2 * near), centred(100, x.shape), np.eye(4), image=photo).resized((40, 60))
    whole = upsample(view, np.full((40, 60), 3, np.float32), np.full(x.shape, 3, np.float32), photo)
    blocky = view.depth.repeat(2, 0).repeat(2, 1)
    assert np.isin(whole.round(3), (1, 3)).all() and np.sum((whole < 2) != near) < 0.7 * np.sum((blocky < 2) != near)


@given(st.floats(0.01, 10), st.floats(1, 100))
def test_stored_depth_comes_back_within_a_hundredth_of_a_percent(tmp_path_factory, nearest, span):
    depth = np.geomspace(nearest, nearest * span, 600, dtype=np.float32).reshape(20, 30)
    view, store = view_at(np.eye(4)), ViewStore(tmp_path_factory.mktemp("store"))
    depth[0, 1:3] = (0, np.inf)
    store.write_full_size("a", replace(view, depth=depth))
    store.write("a", view)
    np.testing.assert_allclose(store.read_full_size("a").depth, np.nan_to_num(depth, posinf=0), rtol=1e-4)
