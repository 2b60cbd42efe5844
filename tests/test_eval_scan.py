"""`promptmoge eval` on a scan that has no truth."""

import json
from dataclasses import replace

import apps
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from panels import photographed, sideways
from scans import run

from promptmoge import Capture, InputError
from promptmoge.evaluation.predictors import Estimate, Predictor
from promptmoge.evaluation.scan.bundle import adjust, triangulate
from promptmoge.evaluation.scan.run import evaluate_scan
from promptmoge.evaluation.scan.summary import scan_record
from promptmoge.evaluation.scan.tracks import Observations
from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import exponential, inverse, transform
from promptmoge.models.contract import Options


def scored(frames, **models):
    return scan_record(evaluate_scan(Capture.from_frames(frames), "scan", models, Options(), 40, print))


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_the_bundle_adjustment_recovers_the_shape_from_rough_poses(seed):
    rng, poses = np.random.default_rng(seed), np.array(sideways(5))
    points, camera = rng.uniform((-1, -1, 1), (1, 1, 3), (60, 3)), pinhole(0.8, 0.8, 0.5, 0.4)
    local = np.concatenate([transform(pose, points) for pose in inverse(poses)])
    seen = Observations(*np.divmod(np.arange(300), 60), (local @ camera.T)[:, :2] / local[:, 2:])
    rough = poses @ exponential(rng.normal(0, 0.003, (5, 6)))
    bundle = adjust(triangulate(seen, np.stack([camera] * 5), rough), cauchy_scale=0.01)
    assert bundle.errors().max() < 1e-6 and np.ptp(np.log(bundle.in_cameras()[:, 2] / local[:, 2])) < 1e-4


def test_true_depth_scores_best_whatever_the_sensor_and_the_poses_say():
    frames, truths = photographed(sideways())
    rng = np.random.default_rng(1)
    frames = [replace(frame, pose=frame.pose @ exponential(rng.normal(0, 0.002, 6))) for frame in frames]
    truth_of = {frame.image.tobytes(): truth for frame, truth in zip(frames, truths, strict=True)}
    asked = []

    def oracle(request):
        asked.append(request.image.tobytes())
        return Estimate(1.3 * truth_of[asked[-1]])

    record = scored(frames, oracle=Predictor(oracle, "raw"))
    sensor, truth = record["rows"].values()
    assert record["withheld"] == ["2", "6"] and not {frames[n].image.tobytes() for n in (2, 6)} & set(asked)
    assert truth["error"] < 0.004 and sensor["error"] > 0.007 and sensor["points"] == 1
    assert truth["photos"] < 0.9 and truth["edge photos"] < 0.9


@pytest.mark.parametrize(
    ("poses", "contrast", "cause"),
    [
        (sideways(5), 0, "too little texture"),
        (sideways(5, 0.01), 1, "too little baseline"),
        (sideways(3), 1, "5 posed"),
    ],
)
def test_a_scan_that_proves_nothing_is_refused(poses, contrast, cause):
    with pytest.raises(InputError, match=cause):
        scored(photographed(poses, contrast)[0])


def test_the_command_scores_single_frames_and_multi_view(tmp_path, capsys):
    apps.plain(tmp_path / "scan", photographed(sideways())[0])
    said = run(capsys, "eval", tmp_path / "scan", "--out", tmp_path / "out")
    (record,) = json.loads((tmp_path / "out/eval.json").read_text())["scans"]
    _, single, multi = record["rows"].values()
    assert "5 photos given, 2 withheld" in said and "S, multi-view" in said
    assert multi["points"] < 0.7 * single["points"] and 0 < multi["bound holds"] <= 1
