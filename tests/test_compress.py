import json

import numpy as np
import pytest
import torch
from scans import run
from standins.make_standins import MANIFESTS
from torch.utils.flop_counter import FlopCounterMode

from promptmoge import InputError, infer, load_model
from promptmoge.compression import shapes
from promptmoge.compression.rescaling import rescale
from promptmoge.datasets.rendered import UNSEEN, rendered_rooms
from promptmoge.inference.loading import read_moge
from promptmoge.models.attachment.prompt import prompt_channels
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.published import parse_config


def published_config(name):
    base, overlay = (json.loads((MANIFESTS / f"{n}.json").read_text())["entries"] for n in ("base", name))
    return parse_config(base["model_config"] | (overlay.get("model_kwargs") or {}), overlay["lidar_prompt"])


def test_at_full_size_it_makes_the_published_shapes_and_the_reports_savings():
    full = published_config("l")
    a = shapes.with_int8(shapes.with_narrow_refiner(shapes.with_cheap_pyramid(full)))
    b = shapes.with_int8(shapes.with_a_level_fewer(shapes.with_cheap_pyramid(full)))
    with torch.device("meta"):
        for config, name in ((a, "a"), (b, "b")):
            ours, theirs = (
                {n: t.shape for n, t in MogeModel(c).state_dict().items() if "sensor_error" not in n}
                for c in (config, published_config(name))
            )
            assert ours == theirs
        for config, gflops, millions in ((full, 431, 39.4), (a, 29, 17.2)):
            with FlopCounterMode(display=False) as counter:
                (model := MogeModel(config)).pyramid(torch.zeros(1, 4, 480, 640))
                model.stem(torch.zeros(1, 4, 420, 560))  # the report counts the whole prompt path
            assert round(counter.get_total_flops() / 1e9) == gflops
            assert round(sum(p.numel() for p in model.refiner.parameters()) / 1e6, 1) == millions


@torch.no_grad()
def test_rescaling_is_exact_and_refuses_sums_that_could_overflow(standins, view):
    model, depth = (
        read_moge(standins / "promptmoge_l.pt", standins),
        torch.from_numpy(view.depth[::8, ::8].copy())[None, None],
    )
    image, prompt = torch.from_numpy(view.image).permute(2, 0, 1)[None] / 255, prompt_channels(depth, 0 * depth + 2)
    model.neck.inputs[0].weight *= 100
    expected = model.decode(image, prompt, 48)
    before, after = rescale(model, lambda: model.decode(image, prompt, 48))
    print(before.peaks, after.peaks, max(after.worst_sums.values()))
    assert max(before.peaks.values()) > 100 and max(after.peaks.values()) <= 8
    torch.testing.assert_close(model.decode(image, prompt, 48), expected, atol=1e-6, rtol=0)
    model.heads["mask"].outputs[-1].weight *= 1e6
    with pytest.raises(InputError, match=r"heads\.mask\.outputs"):
        rescale(model, lambda: model.decode(image, prompt, 48))


@pytest.mark.parametrize("kind", ["A", "B"])
def test_a_compressed_model_loads_and_stays_close(miniature, tmp_path, capsys, kind):
    options = [
        "--to",
        kind,
        "--steps",
        40,
        "--rooms",
        6,
        "--size",
        48,
        64,
        "--grid",
        24,
        32,
        "--no-checkpointing",
        "--rate-scale",
        5,
    ]
    assert "peak after" in run(capsys, "compress", miniature, *options, "--out", tmp_path)
    samples = [entry.load() for entry in rendered_rooms(UNSEEN, 3, 2, (72, 96), (24, 32)).entries]
    before, after = (
        np.mean(
            [np.median(np.abs(infer(model, s.image, s.sensor.depth)["depth"].numpy() / s.truth - 1)) for s in samples]
        )
        for model in (load_model(miniature), load_model(tmp_path))
    )
    assert after < 1.25 * before
    model = read_moge(tmp_path)
    assert model.config.refiner.int8 and len(model.config.neck.widths) == {"A": 5, "B": 4}[kind]
    watched = {int(count) for name, count in model.named_buffers() if name.endswith("observed")}
    assert watched == {{"A": 8, "B": 5}[kind]}  # every fourth step of the first three quarters, and never after
    with pytest.raises(SystemExit, match=r"not yet int8"):
        run(capsys, "compress", tmp_path, "--to", "A", "--out", tmp_path / "again")
