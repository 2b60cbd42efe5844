"""Checking, mending and refining poses; keyframes; the verdict."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from promptmoge import Capture, Frame, InputError
from promptmoge.geometry.camera import TYPICAL, centred, rescale
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import FLIP_YZ, adjoint, exponential, inverse, logarithm, rigid
from promptmoge.reconstruction.consistency import measure_agreement
from promptmoge.reconstruction.keyframes import select_frames
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.poses.solve import solve_poses
from promptmoge.reconstruction.report import ScanReport
from promptmoge.reconstruction.store import ViewStore
from promptmoge.simulation import walks

ROBOT = rigid(Rotation.from_matrix([[0, -1, 0], [0, 0, -1], [1, 0, 0]]), 0)
MIRROR = np.diag([1.0, 1, -1, 1])


class Solved(NamedTuple):
    cameras: dict
    report: ScanReport

    def errors(self, truth):
        """Each camera's distance from its true place, in metres."""
        return np.array([np.linalg.norm((c.pose - truth[int(name)].pose)[:3, 3]) for name, c in self.cameras.items()])


@pytest.fixture
def solve(tmp_path):
    """The pose stage alone, with the sensor's depth in place of the model's."""

    def run(frames, refine=True, **traits):
        views, report = ViewStore(tmp_path), ScanReport(len(frames))
        for frame in frames:
            view = DepthMap(cv2.resize(frame.depth, frame.image.shape[1::-1]), frame.intrinsics, frame.pose)
            views.write(frame.name, replace(view, weight=np.float32(view.on_surface()), image=frame.image))
        capture = replace(Capture.from_frames(frames, (0, 1, 0)), **traits)
        solve_poses(views, capture, ScanOptions(refine=refine), report)
        return Solved(views.cameras, report)

    return run


@pytest.fixture(scope="module")
def scan(walk):
    return walk[:8]


def shift(x, y=0, z=0, degrees=0):
    return rigid(Rotation.from_euler("y", degrees, degrees=True), (x, y, z))


def reposed(frames, change, numbers=range(1000)):
    return [replace(f, pose=change(f.pose)) if n in numbers else f for n, f in enumerate(frames)]


def scaled(frames, factor):
    return reposed(frames, lambda pose: rigid(Rotation.from_matrix(pose[:3, :3]), factor * pose[:3, 3]))


def dark(frames):
    return [replace(frame, image=0 * frame.image) for frame in frames]


def warped(frames):
    """A sensor that is smoothly wrong by about 1 %, differently in each frame."""
    waves = np.random.default_rng(0).normal(1, 0.01, (len(frames), 3, 4)).astype(np.float32)
    waves = (cv2.resize(wave, frames[0].depth.shape[::-1], interpolation=cv2.INTER_CUBIC) for wave in waves)
    return [replace(frame, depth=frame.depth * wave) for frame, wave in zip(frames, waves, strict=True)]


def long_at(frames, number):
    return [replace(f, depth=np.float32(1.1) * f.depth) if n == number else f for n, f in enumerate(frames)]


@given(st.lists(st.floats(-1.5, 1.5), min_size=6, max_size=6))
def test_the_laws_of_rigid_motions(numbers):
    pose, step = exponential(np.array(numbers)), 1e-6 * np.arange(1, 7)
    np.testing.assert_allclose(logarithm(pose), numbers, atol=1e-9)
    np.testing.assert_allclose(inverse(pose) @ pose, np.eye(4), atol=1e-12)
    np.testing.assert_allclose(pose @ exponential(step), exponential(adjoint(pose) @ step) @ pose, atol=1e-9)


@pytest.mark.parametrize(("lighting", "share"), [(list, 0.05), (dark, 0.4)])
def test_drift_goes_round_a_room_with_repeating_wallpaper(solve, tour, lighting, share):
    drifted = walks.drift(np.random.default_rng(0), [frame.pose for frame in tour], degrees=3, metres=0.1)
    solved = solve(lighting([replace(f, pose=pose) for f, pose in zip(warped(tour), drifted, strict=True)]))
    before = np.mean([np.linalg.norm((pose - f.pose)[:3, 3]) for f, pose in zip(tour, drifted, strict=True)])
    assert solved.errors(tour).mean() < share * before and not solved.report.dropped


@pytest.mark.parametrize("lighting", [list, dark])
@pytest.mark.parametrize("count", [1, 2, 8])
def test_exact_poses_are_left_alone_despite_a_warped_sensor(solve, scan, lighting, count):
    solved = solve(lighting(warped(scan[:count])))
    assert len(solved.cameras) == count and solved.errors(scan).max() < 1e-9 and not solved.report.mended


def test_frames_that_overlap_nothing_are_kept(solve, tour):
    assert solve(tour[::12]).errors(tour).tolist() == pytest.approx([0, 0, 0])


@pytest.mark.parametrize(
    ("change", "numbers", "lighting"),
    [
        (lambda pose: shift(0.3) @ pose, [5, 6, 7], list),
        (lambda pose: shift(0.7) @ pose, [5, 6, 7], dark),
        (lambda pose: shift(1, 0, 2, degrees=40) @ pose, [5, 6, 7], list),
        (lambda pose: shift(10) @ pose, [3], list),
        (lambda pose: np.eye(4), [0, 1, 2], list),
    ],
)
def test_jumps_and_stray_poses_are_mended(solve, scan, change, numbers, lighting):
    solved = solve(lighting(reposed(scan, change, numbers)))
    assert list(solved.report.mended) == [str(number) for number in numbers] and not solved.report.dropped
    assert solved.errors(scan).max() < 0.02


def test_a_stray_frame_that_nothing_places_is_dropped(solve, scan):
    blind = replace(dark(scan)[3], depth=np.ones_like(scan[3].depth), pose=shift(10) @ scan[3].pose)
    solved = solve([*scan[:3], blind, *scan[4:]])
    assert list(solved.report.dropped) == ["3"] and solved.errors(scan).max() < 1e-6


@pytest.mark.parametrize(
    ("change", "said", "lighting"),
    [
        (lambda pose: pose @ FLIP_YZ, "OpenGL", list),
        (lambda pose: pose @ FLIP_YZ, "OpenGL", dark),
        (inverse, "world-to-camera", list),
        (lambda pose: pose @ ROBOT, "robot", list),
    ],
)
def test_other_axes_are_converted(solve, scan, change, said, lighting):
    solved = solve(lighting(reposed(scan, change)))
    assert said in solved.report.notes[0] and not solved.report.mended
    np.testing.assert_allclose([c.pose for c in solved.cameras.values()], [f.pose for f in scan], atol=1e-6)


def test_a_left_handed_world_keeps_its_up(solve, scan):
    solved = solve(reposed(scan, lambda pose: MIRROR @ pose @ MIRROR))
    poses, truth = np.array([c.pose for c in solved.cameras.values()]), np.array([f.pose for f in scan])
    np.testing.assert_allclose(inverse(poses[0]) @ poses, inverse(truth[0]) @ truth, atol=0.005)
    np.testing.assert_allclose(poses[:, 1, :3], truth[:, 1, :3], atol=0.005)


@pytest.mark.parametrize("factor", [1.5, 1000])
def test_poses_take_a_known_depths_scale_and_two_assumed_units_are_refused(solve, scan, factor):
    positions = np.array([camera.pose[:3, 3] for camera in solve(scaled(scan, factor)).cameras.values()])
    np.testing.assert_allclose(positions - positions[0], [(f.pose - scan[0].pose)[:3, 3] for f in scan], atol=0.005)
    with pytest.raises(InputError, match="--depth-unit") as refusal:
        solve(scaled(scan, factor), depth_unit_known=False)
    said = re.search(r"move ([\d.,]+) times", str(refusal.value))[1]
    assert float(said.replace(",", "")) == pytest.approx(factor, rel=0.03)


def test_utm_coordinates_give_what_the_origin_gives(solve, scan):
    nudged, far = reposed(scan, lambda pose: shift(0.01) @ pose, [4]), shift(5e5, 100, 5e6)
    here, there = solve(nudged), solve(reposed(nudged, lambda pose: far @ pose))
    assert here.errors(scan).max() < 0.003
    for name, camera in here.cameras.items():
        np.testing.assert_allclose(there.cameras[name].pose, far @ camera.pose, atol=1e-4, rtol=0)


@pytest.mark.parametrize("lighting", [list, dark])
def test_depth_that_reads_long_is_mended(solve, scan, lighting):
    solved = solve(lighting(long_at(scan, 4)))
    assert list(solved.report.mended) == ["4"] and solved.errors(scan).max() < 0.01
    assert solved.cameras["4"].depth_scale == pytest.approx(1 / 1.1, rel=0.01)


def test_depth_out_of_step_with_the_photos_is_refused(solve, walk):
    with pytest.raises(InputError, match="out of step"):
        solve([replace(frame, depth=later.depth) for frame, later in pairwise(walk[:9])])


def test_a_passer_by_spoils_no_pose(solve, scan):
    frames, clothes = list(scan), np.random.default_rng(0).integers(0, 256, (30, 10, 3), np.uint8)
    for number in (3, 4, 5):
        image, depth, left = frames[number].image.copy(), frames[number].depth.copy(), 30 * number
        image[:, left : left + 80] = cv2.resize(clothes, (80, 240))
        depth[:, left * 4 // 5 : left * 4 // 5 + 64] = 0.5
        frames[number] = replace(frames[number], image=image, depth=depth)
    solved = solve(frames)
    assert len(solved.cameras) == 8 and solved.errors(scan).max() < 0.003


def test_without_refining_nothing_moves_but_faults_are_still_caught(solve, scan):
    solved = solve(long_at(reposed(scan, lambda pose: shift(10) @ pose, [2]), 5), refine=False)
    assert list(solved.report.dropped) == ["2", "5"] and not solved.errors(scan).any()
    for frames, cause in (
        (reposed(scan, lambda pose: shift(0.3) @ pose, [4, 5, 6, 7]), "jump at frame 4"),
        (reposed(scan, lambda pose: pose @ FLIP_YZ), "OpenGL"),
    ):
        with pytest.raises(InputError, match=cause):
            solve(frames, refine=False)


@pytest.mark.parametrize("factor", [0.8, 1.25])
def test_a_wrong_focal_length_is_not_taken_for_wrong_poses(solve, scan, factor):
    with pytest.raises(InputError, match="times the stated one"):
        solve([replace(frame, intrinsics=frame.intrinsics @ np.diag([factor, factor, 1])) for frame in scan])


def test_a_missing_focal_length_is_found_or_asked_for(solve, scan):
    guess = scan[3].intrinsics @ np.diag([1.4, 1.4, 1])
    guessed = [replace(frame, intrinsics=guess, intrinsics_source=TYPICAL) for frame in scan]
    assert solve(guessed).cameras["3"].focal_scale == pytest.approx(1 / 1.4, rel=0.02)
    with pytest.raises(InputError, match="no focal length"):
        solve(dark(guessed))


def sliding(distance, step, count, unit=1.0):
    """A textured wall, from a camera that slides along it by `step` pixels a frame."""
    noise = np.random.default_rng(0).integers(0, 256, (20, (160 + step * count) // 6, 3), np.uint8)
    wall = cv2.resize(noise, (160 + step * count, 120), interpolation=cv2.INTER_CUBIC)
    depth, camera = np.full((12, 16), distance, np.float32), centred(100, (120, 160))
    frames = []
    for n in range(count):
        pose = shift(n * step * distance / 100 / unit)
        frames.append(Frame(str(n), wall[:, n * step : n * step + 160], depth, None, camera, timestamp=n, pose=pose))
    return frames


def test_a_frozen_photo_stream_says_nothing_of_the_motion(solve):
    frames = sliding(2, 5, 6)
    assert solve([replace(frame, image=frames[0].image) for frame in frames]).errors(frames).max() < 1e-9


def keyframes(frames):
    capture = Capture.from_frames(frames)
    return [int(record.name) for record in select_frames(capture, capture.records, ScanOptions())]


@pytest.mark.parametrize(("distance", "unit"), [(0.25, 1), (1.2, 1), (1.2, 0.001), (1.2, 100)])
def test_keyframes_suit_the_range_in_any_unit_of_the_poses(distance, unit):
    assert keyframes(sliding(distance, 1, 70, unit)) == list(range(0, 70, 7))


def test_a_keyframe_moves_to_a_steadier_frame_close_by():
    frames = [replace(f, timestamp=f.timestamp + 5 * (n >= 9)) for n, f in enumerate(sliding(1.2, 1, 20))]
    assert keyframes(frames) == [0, 8, 14]


def test_the_verdict_names_the_worst_frames_in_millimetres(scan):
    maps = {
        f.name: DepthMap(f.depth, rescale(f.intrinsics, f.image.shape, f.depth.shape), f.pose).reduced()
        for f in reposed(long_at(scan, 7), lambda pose: shift(50) @ pose, [0])
    }
    agreement = measure_agreement(maps)
    assert agreement.median_mm < 2 and agreement.worst_mm == pytest.approx(100 * np.median(scan[7].depth), rel=0.5)
    assert re.search(r"agree to [\d.]+ mm.*\(6 and 7\) to \d+ mm; 1 more could not be checked", agreement.describe())
