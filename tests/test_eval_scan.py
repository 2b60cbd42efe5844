"""`promptmoge eval` on a scan that has no truth."""

import json
from dataclasses import replace

import apps
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import run
from scipy.spatial.transform import Rotation

from promptmoge import Capture, Frame, InputError
from promptmoge.evaluation.predictors import Estimate, Predictor
from promptmoge.evaluation.scan.bundle import adjust, triangulate
from promptmoge.evaluation.scan.run import evaluate_scan
from promptmoge.evaluation.scan.summary import scan_record
from promptmoge.evaluation.scan.tracks import Observations
from promptmoge.geometry.camera import centred, pinhole
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import exponential, inverse, rigid, transform
from promptmoge.models.contract import Options

SIZE = (240, 320)
CAMERA = centred(260, SIZE)


def photographed(poses, contrast=1.0):
    """A mottled panel at z = 1.2 before a mottled wall at z = 1.6; and each frame's true depth.

    The sensor bows by up to 4 %, which no one scale takes out.
    """
    noise = np.random.default_rng(0).normal(size=(600, 600)).astype(np.float32)
    texture = sum(sigma * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (2, 5))
    texture = (128 + contrast * 40 * texture / texture.std()).clip(0, 255)
    rays = DepthMap(np.ones(SIZE, np.float32), CAMERA, np.eye(4)).points()
    frames, truths = [], []
    for number, pose in enumerate(poses):
        directions = rays @ pose[:3, :3].T
        near, far = ((z - pose[2, 3]) / directions[..., 2] for z in (1.2, 1.6))
        on_panel = np.abs((pose[:3, 3] + near[..., None] * directions)[..., :2]).max(2) < 0.3
        truth = np.float32(np.where(on_panel, near, far))
        places = np.float32(300 + 170 * (pose[:3, 3] + truth[..., None] * directions)[..., :2])
        grey = cv2.remap(texture, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        grey = np.where(on_panel, 0.7 * grey, grey)
        sensor = cv2.resize(truth * (1 + 0.1 * rays[..., 0] ** 2), (64, 48), interpolation=cv2.INTER_AREA)
        image, confidence = np.uint8(np.dstack([grey] * 3)), np.full(sensor.shape, 2, np.uint8)
        frames.append(Frame(str(number), image, sensor, confidence, CAMERA, timestamp=number, pose=pose))
        truths.append(truth)
    return frames, truths


def sideways(count=7, step=0.1):
    places = step * (np.arange(count) - count // 2)
    return [rigid(Rotation.from_euler("y", -0.4 * x), (x, 0.2 * x * x, 0)) for x in places]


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
    [(sideways(5), 0, "too little texture"), (sideways(5, 0.01), 1, "too little baseline"), (sideways(3), 1, "5 posed")],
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
