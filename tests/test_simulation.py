import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.surfaces import surface_normals, unproject
from promptmoge.simulation import scenes, sensor
from promptmoge.simulation.render import render
from promptmoge.training.rendered import RenderedCrops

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
