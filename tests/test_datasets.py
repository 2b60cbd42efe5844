import shutil

import apps
import cv2
import layouts
import numpy as np
import panels
import pytest

from promptmoge import InputError, open_capture
from promptmoge.datasets.detect import open_datasets
from promptmoge.training.mixture import Source, pool_for, split_by_room


def only(path, split="validation"):
    (dataset,) = open_datasets(path, split)
    return dataset


def zipped(folder):
    return shutil.make_archive(str(folder), "zip", folder.parent, folder.name), shutil.rmtree(folder)


def test_arkitscenes_is_upright_grouped_by_visit_and_kept_to_its_split(tmp_path, view):
    videos = {(11, "400.0", "Left"): [view] * 2, (12, "400.0", "Down"): [view], (13, "NA", "Up"): [view]}
    layouts.arkitscenes(tmp_path / "upsampling", videos)
    layouts.arkitscenes(tmp_path / "upsampling", {(21, 500, "Up"): [view]}, "Training")
    zipped(tmp_path / "upsampling/Validation/13")
    dataset = only(tmp_path)
    assert [entry.room for entry in dataset.entries] == ["400", "400", "400", "13"] and dataset.calibration
    assert [entry.room for entry in only(tmp_path, "training").entries] == ["500"]
    for entry in dataset.entries[2:]:
        sample = entry.load()
        assert np.array_equal(sample.image, view.image) and np.abs(sample.truth - view.depth).max() < 1e-3
    for part in split_by_room(dataset):
        assert len({entry.room for entry in part}) == 1


def test_hypersim_gives_planar_depth_and_facing_normals_through_a_tilted_camera(tmp_path, view):
    layouts.hypersim(tmp_path, {"ai_001_001": [view], "ai_001_002": [view] * 2})
    zipped(tmp_path / "ai_001_002")
    dataset = only(tmp_path)
    assert len(dataset.entries) == 3
    sample = dataset.entries[-1].load()
    assert sample.truth[0, 0] == 0 and np.abs(sample.truth / view.depth - 1)[1:].max() < 1e-3
    np.testing.assert_allclose(sample.intrinsics, view.intrinsics, atol=1e-3)
    assert np.mean(np.abs(sample.normal - view.normal).max(-1) < 2e-3) > 0.999
    assert np.quantile((sample.image / 255) ** 2.2 @ (0.3, 0.59, 0.11), 0.9) == pytest.approx(0.8**2.2, rel=0.03)
    (tmp_path / "metadata_camera_parameters.csv").unlink()
    with pytest.raises(InputError, match="needs metadata_camera_parameters"):
        only(tmp_path)


def test_moge_sets_are_decoded_and_brought_to_their_size(tmp_path, view):
    for name in ("NYUv2", "Sintel", "Mine"):
        layouts.moge(tmp_path / name, [view])
    zipped(tmp_path / "NYUv2")
    mine, nyu, sintel = (dataset.entries[0].load() for dataset in open_datasets(tmp_path, "validation"))
    assert not mine.truth[0, 0] and not mine.truth[-1, -1] and np.abs(mine.truth / view.depth - 1)[8:-8].max() < 1e-4
    assert nyu.image.shape == (480, 640, 3) and np.allclose(nyu.intrinsics[:2], 1.25 * view.intrinsics[:2])
    assert sintel.truth.shape == (436, 872) and np.allclose(sintel.intrinsics[:2, 2], (436, 218))


def test_a_scan_is_trained_on_by_its_multi_view_depth_which_is_made_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMOGE_CACHE", str(tmp_path / "cache"))
    frames, truths = panels.photographed(panels.sideways(5))
    apps.plain(tmp_path / "scan", frames)
    only(tmp_path / "scan", "training")
    monkeypatch.setattr("promptmoge.datasets.multi_view.reconstruct", None)
    dataset = only(tmp_path / "scan", "training")
    sample = dataset.entries[2].load()
    assert dataset.truth == "multi-view" and np.mean(sample.truth > 0) > 0.3

    truth = open_capture(tmp_path / "scan")[2].orientation.map(truths[2])
    sensor = cv2.resize(sample.sensor.depth, truth.shape[::-1])
    spreads = [np.subtract(*np.quantile((x / truth)[sample.truth > 0], (0.9, 0.1))) for x in (sample.truth, sensor)]
    assert spreads[0] < 0.5 * spreads[1]


def test_a_scan_with_no_poses_is_trained_on_by_its_confident_readings(tmp_path, walk):
    apps.plain(tmp_path, walk)
    (tmp_path / "cameras.json").unlink()
    dataset = only(tmp_path, "training")
    sample = dataset.entries[0].load()
    assert np.array_equal(sample.truth > 0, sample.sensor.confidence == 2)
    assert dataset.truth == "sensor" and "no poses" in dataset.notes[0]
    with pytest.raises(InputError, match="no frame with ground truth"):
        only(tmp_path)


def test_frames_are_mixed_three_to_one_and_a_damaged_one_is_passed_over(tmp_path, view):
    layouts.arkitscenes(tmp_path / "real", {(n, n, "Up"): [view] * 2 for n in (11, 12, 13)}, "Training")
    layouts.hypersim(tmp_path / "synthetic", {"ai_001_001": [view], "ai_001_002": [view]})
    for file in tmp_path.glob("real/Training/*/wide/*_100.000.png"):
        file.write_bytes(b"cut short")
    source, rng = Source((tmp_path,), 0, 0, (0, 0), (0, 0)), np.random.default_rng(0)
    assert [pool_for(source, False, place).draw(rng)[0].name for place in range(8)] == (
        ["ARKitScenes"] * 3 + ["Hypersim"]
    ) * 2
    trained, held_out = ({entry.room for _, entry in pool_for(source, part, 0).frames} for part in (False, True))
    assert len(trained) == 2 and trained | held_out == {"11", "12", "13"}
