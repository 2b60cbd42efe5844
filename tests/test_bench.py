"""That `bench` runs and reports. Its times are never asserted."""

import json
import sys

from scans import run

from promptmoge import open_capture
from promptmoge.bench import inputs, stopwatch


def test_it_times_stages_and_commands(tmp_path, miniature, capsys, monkeypatch, open3d):
    monkeypatch.setattr(inputs, "SIZES", {inputs.USUAL: (240, 320)})
    options = ["--model", "S", miniature, "--parts", "stages", "scans", "--frames", 3, "--runs", 1]
    assert "GiB" in run(capsys, "bench", *options, "--out", tmp_path)
    timed = {row["what"] for row in json.loads((tmp_path / "bench.json").read_text())["rows"]}
    assert timed > {"decoding", "S, to return depth", f"{miniature.name}: refiner", "fuse", "view, until it serves"}


def test_a_long_scan_has_every_frame_posed(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SIZES", {inputs.USUAL: (48, 64)})
    inputs.write_scan(tmp_path, 50, 0)
    assert [record.pose is not None for record in open_capture(tmp_path).photo_records] == [True] * 50


def test_the_stopwatch_runs_without_the_resource_module(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(sys, "platform", "win32")
    stopwatch.main("", "-S", "-c", "pass")
    seconds, peak = json.loads(capsys.readouterr().out)
    assert seconds > 0 and peak is None
