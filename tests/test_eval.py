import io
import json

import layouts
import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scans import run

from promptmoge import infer
from promptmoge.cli.main import main
from promptmoge.datasets.detect import open_datasets
from promptmoge.datasets.rendered import rendered_rooms
from promptmoge.evaluation.cases import Case, make_case
from promptmoge.evaluation.measures import Measured, Scorer, gap_closed
from promptmoge.evaluation.predictors import Estimate
from promptmoge.evaluation.run import evaluate
from promptmoge.evaluation.scores import Scores
from promptmoge.evaluation.tables import FUSED, choose_tables
from promptmoge.geometry.camera import typical_phone
from promptmoge.simulation import sensor


def scorer(truth, reading=None):
    return Scorer(Case(None, reading or sensor.clean(truth, truth.shape), truth, typical_phone(truth.shape), None))


def tables_in(folder, number=0):
    return {
        title: table["rows"]
        for title, table in json.loads((folder / "eval.json").read_text())["sets"][number]["tables"].items()
    }


def test_measures_of_a_known_error():
    truth = np.where(np.arange(200) < 100, 1.5, 2.5).astype(np.float32) * np.ones((100, 1), np.float32)
    depth, reading = 1.1 * truth, sensor.clean(truth, truth.shape)
    depth[:10], reading.depth[50:60, :20], reading.confidence[-5:] = 0, 3, 0
    found = scorer(truth, reading)(Estimate(depth), thorough=True)
    pixels = {"all": 18000, "edges": 8 * 90, "thin": 3 * 90, "sensor wrong": 200, "holes": 1000, "1–2 m": 9000}
    assert {name: found[name] for name in pixels} == {n: (pytest.approx(0.1), count) for n, count in pixels.items()}
    values = {"coverage": 0.9, "L1": 0.2, "RMSE": 0.0425**0.5, "δ 1.25": 1, "δ 1.05": 0}
    assert {name: found[name].value for name in values} == pytest.approx(values, abs=1e-3)
    assert [scorer(truth)(Estimate(np.roll(truth, n, 1)), True)["boundary F"].value > 0.6 for n in (2, 6)] == [
        True,
        False,
    ]


@given(st.floats(1, 40))
def test_the_normal_error_is_the_angle_between_planes(degrees):
    rays = (np.arange(80) + 0.5 - 40) / typical_phone((60, 80))[0, 0] * np.ones((60, 1))
    turned = np.float32(2 / (1 - np.tan(np.radians(degrees)) * rays))
    found = scorer(np.full((60, 80), 2, np.float32))(Estimate(turned), True)
    assert found["normals"].value == pytest.approx(degrees, abs=0.05) and found["normals ¼"].value == pytest.approx(
        degrees, abs=0.3
    )


def test_the_ranking_gap():
    errors, noise = np.random.default_rng(0).exponential(size=(2, 20_000))
    assert (
        gap_closed(errors, errors**2) == 1 and abs(gap_closed(errors, noise)) < 0.05 and gap_closed(errors, -errors) < 0
    )


def test_intervals_resample_rooms_not_frames():
    def change(copies):
        scores = Scores()
        for room, ratio in enumerate(np.linspace(0.7, 1.1, 12)):
            for frame in (f"{room}/{n}" for n in range(copies)):
                scores.rooms[frame] = str(room)
                for method, value in (("ours", ratio), ("theirs", 1)):
                    scores.frames["c", method][frame] = {"all": Measured(value, 1)}
        return scores.change("c", "ours", "theirs", "all")

    assert change(1) == pytest.approx(change(30)) and change(1) == pytest.approx((-10, -17, -3), abs=0.5)


def test_it_agrees_with_the_independent_scorer(shared, small, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(shared / "bench")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    import score

    for name in (
        "ibims1__livingroom_14",
        "middlebury2003__cones",
        "middlebury2014__motorcycle",
        "charuco__board__00018",
    ):
        (tmp_path / name).symlink_to(shared / "data/frames" / name)
    theirs = {
        kind: score.score(
            lambda c: infer(small, c.rgb, c.depth, c.confidence)["depth"].numpy(), score.cases(tmp_path, kind)
        )
        for kind in ("coarse", "real")
    }
    run(capsys, "eval", tmp_path, "--tables", "zero-shot", "accuracy", "--out", tmp_path / "out")
    coarse, real = (
        tables_in(tmp_path / "out")["Prompts made from the truth: AbsRel"],
        tables_in(tmp_path / "out", 1)["AbsRel by subset"],
    )
    for subset in score.SUBSETS:
        assert 1 + coarse["S"][f"×16 {subset}"]["change"]["percent"] / 100 == pytest.approx(
            theirs["coarse"][subset], rel=2e-3
        )
    assert coarse["S"]["×16 all"]["mean"] == pytest.approx(theirs["coarse"]["absrel"], rel=2e-3)
    assert real["S"]["all"]["mean"] == pytest.approx(theirs["real"]["absrel"], rel=2e-3)


def test_the_reports_tables_from_arkitscenes(tmp_path, view, miniature, capsys):
    layouts.arkitscenes(tmp_path / "data", {(11, 1, "Up"): [view], (12, 2, "Down"): [view] * 2})
    (tmp_path / "data/Validation/12/wide/12_101.000.png").write_bytes(b"")
    backbone = {
        "model_type": "dinov2",
        "hidden_size": 16,
        "num_hidden_layers": 4,
        "num_attention_heads": 1,
        "out_indices": [1, 2, 3, 4],
        "reshape_hidden_states": False,
    }
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 4, "head_hidden_size": 4}
    config = transformers.PromptDepthAnythingConfig.from_dict({"backbone_config": backbone, **sizes})
    transformers.PromptDepthAnythingForDepthEstimation(config).save_pretrained(tmp_path / "rival")
    tables = ("accuracy", "attachment", "upsampling", "image-only")
    said = run(
        capsys,
        "eval",
        tmp_path / "data",
        "--model",
        miniature,
        tmp_path / "rival",
        "--tables",
        *tables,
        "--out",
        tmp_path,
    )
    assert "skipped frame 12_101.000" in said and "2 frames of 2 rooms" in said and "against rival" in said
    subsets, _, stages, upsampling, blind = tables_in(tmp_path).values()
    assert list(subsets) == ["sensor", "sensor + table", "interpolation", miniature.name, "rival", "rival + att"]
    assert subsets["sensor + table"]["confident"]["mean"] < subsets["sensor"]["confident"]["mean"]
    assert stages[f"{miniature.name}, stages 1 to 3"]["all"]["mean"] == subsets[miniature.name]["all"]["mean"]
    assert (
        stages[f"{miniature.name}, stages 1 and 2"]["all"]["mean"]
        < stages[f"{miniature.name}, as it is"]["all"]["mean"]
    )
    assert upsampling["sensor"]["×4 all"]["mean"] == pytest.approx(subsets["sensor"]["all"]["mean"], rel=0.1)
    assert blind[f"{miniature.name}, image only"]["all"]["mean"] > subsets[miniature.name]["all"]["mean"]


def test_degraded_prompts_and_a_page_whose_names_stay_text(tmp_path, view, capsys):
    layouts.frame_folders(tmp_path / "data", {"<b>one": view}, lambda v: sensor.clean(v.depth, (48, 64)))
    (tmp_path / "data").rename(data := tmp_path / "<script>")
    run(capsys, "eval", data, "--tables", "degraded", "--out", tmp_path)
    (rows,) = tables_in(tmp_path).values()
    assert all(
        rows["S"][kind]["mean"] < rows["interpolation"][kind]["mean"]
        for kind in ("noise 10 %", "5 % kept", "112 beams")
    )
    page = (tmp_path / "worst.html").read_text()
    assert page.count("<img") == 1 and "<script>" not in page and "<b>" not in page
    assert f"of S: {rows['S']['sensor']['mean']:.2%}" in page and page.count("linear-gradient") == 4
    assert f"interpolated sensor: {rows['interpolation']['sensor']['mean']:.2%}" in page
    (dataset,) = open_datasets(data, "validation")
    assert np.count_nonzero(make_case(dataset, "", dataset.entries[0].load(), "112 beams").sensor.depth) == 112


def test_the_tables_print_to_a_windows_pipe(tmp_path, view, monkeypatch):
    layouts.frame_folders(tmp_path / "data", {"one": view}, lambda v: sensor.clean(v.depth, (48, 64)))
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    main(["eval", str(tmp_path / "data"), "--tables", "accuracy", "--out", str(tmp_path / "out")])
    assert b"1.25" in pipe.buffer.getvalue() and "δ 1.25" in (tmp_path / "out/tables.md").read_text("utf-8")


def test_reconstruction_is_scored_against_the_fused_truth(open3d):
    rooms = rendered_rooms(5, 1, 6, (192, 256), (48, 64), walk=True)
    scores = evaluate(rooms, choose_tables(rooms, {}, ["reconstruction"]), None, print).scores
    near, far = (scores.mean(FUSED, "sensor", f"F@{cm} cm") for cm in (2, 5))
    assert 0.2 < near < far < 1 and scores.mean(FUSED, "sensor", "accuracy, cm") > 0.5
