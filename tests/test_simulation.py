import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.surfaces import surface_normals, unproject
from promptmoge.models.sensor import SensorConfig, SensorModel
from promptmoge.simulation import depth_cameras, learned, phone_lidar, scenes, sensor
from promptmoge.simulation.render import render
from promptmoge.training.rendered import LAYOUTS, RenderedCrops

CAMERA, SIZE = pinhole(200, 210, 125, 99), (192, 256)


def tensors(view):
    return torch.from_numpy(view.depth).double()[None], torch.from_numpy(view.intrinsics)[None]


@pytest.mark.parametrize("make", [scenes.room, scenes.yard, scenes.still_life])
def test_scenes_are_seeded_and_closed(make):
    def picture(seed):
        rng = np.random.default_rng(seed)
        scene = make(rng)
        return render(scene, scenes.random_pose(rng, scene), CAMERA, SIZE)

    first, again, other = picture(1), picture(1), picture(2)
    assert np.array_equal(first.image, again.image) and np.array_equal(first.depth, again.depth)
    assert not np.array_equal(first.image, other.image)
    assert first.depth.min() > 0


def test_depth_and_pose_put_the_ceiling_at_its_height():
    scene = scenes.room(np.random.default_rng(3))
    view = render(scene, scenes.look_at((0, 2.0, 0), (0.05, 3, 0.1)), CAMERA, SIZE)
    world = unproject(*tensors(view))[0].numpy() @ view.pose[:3, :3].T + view.pose[:3, 3]
    ceiling = scene.mesh.vertices[scene.mesh.faces[scene.face_material == 1]][..., 1].min()
    assert np.median(np.abs(world[..., 1] - ceiling)) < 1e-6


def test_normals_agree_with_depth(view):
    cosine = (surface_normals(*tensors(view))[0].numpy() * view.normal).sum(-1)
    assert np.median(cosine) > 0.99999 and np.mean(cosine > 0.99) > 0.8


def test_arkit_fattens_and_smears_outlines_and_doubts_them():
    truth = np.full((384, 512), 3, np.float32)
    truth[128:256, 128:384] = 1.5
    clean = sensor.clean(truth, (48, 64)).depth
    readings = [sensor.arkit(np.random.default_rng(seed), truth, (48, 64)) for seed in range(30)]
    depth, confidence = (np.stack(maps) for maps in zip(*readings, strict=True))
    outline = cv2.morphologyEx(clean, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    assert (depth < 2.25).mean() > 1.03 * (clean < 2.25).mean()
    assert ((depth > 1.7) & (depth < 2.8)).sum() > 30 * 50
    assert confidence[:, outline].mean() < 1 < 1.7 < confidence[:, :8].mean()
    noise = depth[:, :8] / 3 - 1
    assert 0.0005 < noise.std() < 0.01
    assert np.corrcoef(noise[..., 1:].ravel(), noise[..., :-1].ravel())[0, 1] > 0.7


def test_faults_remove_the_readings_they_should(view):
    rng, whole = np.random.default_rng(0), sensor.clean(view.depth, (48, 64))
    assert 0.39 < np.mean(sensor.punch_holes(rng, whole, 0.4, 12).depth == 0) < 0.47
    assert np.mean(sensor.scatter(rng, whole, 0.05).depth > 0) == pytest.approx(0.05, abs=0.015)
    cut = sensor.cut_range(whole, np.median(whole.depth))
    assert cut.depth.max() <= np.median(whole.depth) and np.array_equal(cut.confidence == 0, cut.depth == 0)


def post_before_a_wall():
    truth = np.full((64, 96), 3, np.float32)
    truth[20:, 40:56] = 1.5
    return truth, np.repeat(np.uint8(70 * truth)[..., None], 3, 2)


def test_a_shadow_is_as_wide_as_the_disparity_and_lies_on_the_background():
    truth, _ = post_before_a_wall()
    hidden = depth_cameras.occluded(18 / truth)  # 12 cells at the post, and 6 at the wall
    assert not hidden[:20].any() and np.flatnonzero(hidden[30]).tolist() == list(range(35, 40))  # and 34 grazes it


def test_structured_light_reads_in_terraces():
    slope = np.tile(np.linspace(2, 2.2, 96, dtype=np.float32), (64, 1))
    reading = depth_cameras.structured_light(np.random.default_rng(0), slope, post_before_a_wall()[1], slope.shape)
    levels = np.unique(1 / reading.depth[reading.depth > 0])
    assert 5 < len(levels) < 55 and np.diff(levels).std() < 0.01 * np.diff(levels).mean()


def test_a_cars_lidar_sees_the_wall_behind_the_top_of_a_post_and_nothing_nearer():
    truth, image = post_before_a_wall()
    rngs = map(np.random.default_rng, range(20))
    ratio = np.stack([depth_cameras.spinning_lidar(rng, truth, image, truth.shape).depth for rng in rngs]) / truth
    rows, columns = np.nonzero((ratio > 1.5).any(0))
    assert len(rows) > 10 and rows.min() >= 20 and rows.max() < 33 and columns.min() >= 40 and columns.max() < 56
    assert ratio[ratio > 0].min() > 0.98 and 0.02 < np.mean(ratio > 0) < 0.3


def test_feature_points_lie_on_corners_and_take_the_nearer_depth():
    truth, image = post_before_a_wall()
    depth = depth_cameras.feature_points(np.random.default_rng(1), truth, image, truth.shape).depth
    np.testing.assert_allclose(sorted(np.argwhere(depth).tolist()), [(20, 40), (20, 55)], atol=1)
    np.testing.assert_allclose(depth[depth > 0], 1.5, rtol=0.04)


@pytest.mark.parametrize(("guided_filter_chance", "share"), [(0, 0.5), (1, 0.8)])
def test_spread_beams_follow_the_photos_edges(monkeypatch, guided_filter_chance, share):
    monkeypatch.setattr(phone_lidar, "_GUIDED_FILTER_CHANCE", guided_filter_chance)
    truth, image = post_before_a_wall()

    def error(photo):
        rngs = map(np.random.default_rng, range(5))
        return np.mean([abs(phone_lidar.spread_along_photo(rng, truth, photo, truth.shape) - truth) for rng in rngs])

    assert error(image) < share * error(0 * image)


def test_far_readings_level_off_in_order_and_lose_their_confidence():
    truth = np.float32([[1, 3.9, 5, 6.9, 10, 29, 1000]])
    depth, confidence = phone_lidar.level_off(sensor.confident(truth), knee=7, headroom=7)
    assert (
        np.array_equal(depth[:, :4], truth[:, :4])
        and (np.diff(depth) > 0).all()
        and 12 < depth[0, 5] < depth.max() < 14
    )
    assert confidence.tolist() == [[2, 2, 1, 0, 0, 0, 0]]


@pytest.mark.parametrize("simulate", dict.fromkeys(kind for layout in LAYOUTS for kind in layout.sensors))
def test_every_training_sensor_reads_about_the_truth(view, simulate):
    truth, ratios = cv2.resize(view.depth, (128, 96), interpolation=cv2.INTER_NEAREST), []
    for seed in range(12):
        depth, confidence = simulate(np.random.default_rng(seed), truth, cv2.resize(view.image, (128, 96)), (48, 64))
        assert depth.dtype == np.float32 and confidence.dtype == np.uint8 and np.isfinite(depth).all()
        assert depth.min() >= 0 and confidence.max() <= 2 and not confidence[depth == 0].any()
        ratios.append((depth / sensor.clean(truth, (48, 64)).depth)[depth > 0])
    errors = np.concatenate(ratios) - 1
    assert abs(np.median(errors)) < 0.02 and np.median(np.abs(errors)) < 0.05  # on this grid a cell's slope is 2 %


def test_a_batch_depends_only_on_seed_and_step():
    first, second = RenderedCrops(5, 2, 16), RenderedCrops(5, 2, 16)
    first[0]
    assert all(map(torch.equal, first[3], second[3]))
    assert not torch.equal(first[3].baseline, first[4].baseline)


def test_the_data_feed_needs_only_pytorch_numpy_numba_and_opencv():
    absent = "scipy PIL safetensors tyro OpenEXR pi_heif huggingface_hub trimesh open3d av"
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()}));"
        "from promptmoge.training.rendered import RenderedCrops; RenderedCrops(0, 1, 16)[0]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_learned_sensor_takes_the_place_of_the_photo_guided_one():
    model, grids = SensorModel(SensorConfig(width=4)), []

    def simulate(rng, truth, image, grid):
        grids.append(grid)
        return learned.draw(model, rng, truth, image, grid)

    batches = [RenderedCrops(5, 2, 16, learned=simulate)[step] for step in range(10)]
    assert grids and all(batch.depth.isfinite().all() and batch.baseline.isfinite().all() for batch in batches)
