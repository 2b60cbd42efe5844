"""The report's losses, its prompts' damage, and the gradients that training depends on."""

import layouts
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from promptmoge.models.moge.sparse import SparseBlock
from promptmoge.models.moge.voxels import Voxels
from promptmoge.training import losses
from promptmoge.training.examples import ExampleStream
from promptmoge.training.objective import WEIGHTS, objective
from promptmoge.training.recipes import Paper

SMALL = {"rooms": 2, "size": (48, 64), "grid": (24, 32)}


@pytest.fixture(scope="module")
def batch():
    return ExampleStream(Paper(**SMALL, beam_share=0, scattered_share=0), 12, range(2), always_prompted=True)[0]


def maps_of(batch, log_depth):
    zeros = torch.zeros_like(log_depth)
    return {
        "log_depth": log_depth,
        "points": zeros.repeat(1, 3, 1, 1),
        "normal": batch.normal,
        "mask": zeros + 20,
        "sensor_error": zeros,
    }


def test_a_perfect_student_has_nothing_to_learn_and_a_flawed_one_has_every_term(batch):
    exact = F.avg_pool2d(batch.truth, 2) * (batch.clean > 0)
    batch, truth = batch._replace(clean=exact, sensor=exact), maps_of(batch, batch.truth.log())
    terms = objective(truth, truth, batch, Paper())
    assert terms.keys() == WEIGHTS.keys() and {name for name, term in terms.items() if term > 1e-4} == {"sensor error"}
    flawed = {name: x + 0.3 * torch.randn(x.shape, generator=torch.manual_seed(0)) for name, x in truth.items()} | {
        "mask": 0 * truth["mask"]
    }
    assert {name for name, term in objective(flawed, truth, batch, Paper()).items() if term < 1e-4} == {"distillation"}
    unprompted = batch._replace(clean=0 * exact, sensor=0 * exact, exact=~batch.exact)
    active = {name for name, term in objective(flawed, truth, unprompted, Paper()).items() if term > 0}
    assert active == {"distillation", "normal head", "mask", "exact normal"}


@pytest.mark.parametrize("detached", [False, True])
def test_the_metric_loss_is_blind_to_scale_only_with_gradients_through_the_fit(batch, detached):
    scale, teacher = torch.zeros((), requires_grad=True), maps_of(batch, batch.truth.log())
    objective(maps_of(batch, 0.7 * batch.truth.log() + scale), teacher, batch, Paper(detach_fit=detached))[
        "metric"
    ].backward()
    assert (scale.grad.abs() > 1e-3) == detached


def test_fidelity_allows_detail_and_forgives_leaving_a_wrong_reading(batch):
    wall, checks = torch.full((1, 1, 192, 256), 2.0), 0.05 * (-1) ** torch.arange(256)
    assert losses.fidelity(wall * checks.exp(), wall, wall > 0) < 1e-4
    assert losses.fidelity(wall * np.exp(0.01), wall, wall > 0) == pytest.approx(0.007, rel=0.01)
    wrong, truth = F.avg_pool2d(batch.truth, 2), maps_of(batch, batch.truth.log())
    wrong[..., 10:14, 12:20] *= 1.5
    batch = batch._replace(clean=wrong, confidence=torch.full_like(wrong, 2))
    cured, plain = (objective(truth, truth, batch, Paper(agreeing_fidelity=cure))["fidelity"] for cure in (True, False))
    assert cured < 1e-4 and plain > 0.002


def test_prompts_are_removed_and_damaged_at_the_reports_rates():
    examples = ExampleStream(Paper(**SMALL, replay_share=0, beam_share=0, scattered_share=0), 12, range(240))[0]
    prompted = examples.only(examples.sensor.flatten(1).any(1))
    assert len(prompted.image) / 240 == pytest.approx(0.75, abs=0.07)
    assert (prompted.sensor == 0).flatten(1).any(1).float().mean() == pytest.approx(0.8, abs=0.1)
    noise, read = (prompted.sensor / prompted.clean).log(), prompted.clean > 0
    assert not noise[read & (prompted.confidence == 2) & (prompted.clean <= 3)].any()
    assert noise[read & (prompted.confidence == 0)].std() == pytest.approx(0.15, rel=0.05)


def test_beside_real_frames_most_synthetic_prompts_are_removed(tmp_path, view):
    layouts.arkitscenes(tmp_path / "real", {(n, n, "Up"): [view] for n in (11, 12)}, "Training")
    layouts.hypersim(tmp_path / "synthetic", {"ai_001_001": [view], "ai_001_002": [view]})
    recipe = Paper(**SMALL, data=(tmp_path / "real", tmp_path / "synthetic"), replay_share=0)
    examples = ExampleStream(recipe, 12, range(320))[0]
    removed = (~examples.sensor.flatten(1).any(1)).float()
    assert removed[examples.exact].mean() == pytest.approx(0.625, abs=0.12)
    assert removed[~examples.exact].mean() == pytest.approx(0.25, abs=0.07)


def test_the_metric_weight_scales_only_its_own_term(batch):
    wrong = maps_of(batch, batch.truth.log() + torch.linspace(0, 0.2, 64))
    usual, heavy = (objective(wrong, wrong, batch, Paper(metric_weight=weight)) for weight in (1, 20))
    assert usual["metric"] > 0
    torch.testing.assert_close(heavy, usual | {"metric": 20 * usual["metric"]})


def test_the_sparse_convolutions_own_gradients_equal_autograds():
    torch.manual_seed(0)
    block, neighbours = SparseBlock(8, quantised=False), Voxels.lift(torch.rand(2, 40, 40) / 60, 256).neighbours()
    x, direction = torch.randn(len(neighbours), 8, requires_grad=True), torch.randn(len(neighbours), 8)

    def plain(layer, rows):
        return layer(F.pad(rows, (0, 0, 0, 1))[neighbours].flatten(1))

    twin = x + plain(block.second, F.silu(plain(block.first, F.silu(block.norm(x)))))
    ours, theirs = (torch.autograd.grad(y, [x, *block.parameters()], direction) for y in (block(x, neighbours), twin))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
