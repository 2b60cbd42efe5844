import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from promptmoge import ARKITSCENES_TABLE, InputError, nearest_fill
from promptmoge.models.attachment.attach import attach, fit_to_sensor
from promptmoge.models.attachment.fit import trimmed_fit
from promptmoge.models.attachment.gauge import fit_gauge, gauge_factor
from promptmoge.models.attachment.prompt import prompt_channels
from promptmoge.types.calibration import calibrate


def relief(seed, shape=(2, 1, 48, 64), dtype=torch.float32):
    return 1 + 2 * torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def everywhere(like):
    return torch.ones_like(like, dtype=torch.bool)


@given(st.floats(0.1, 10), st.floats(-0.05, 2), st.integers(0, 99))
def test_fit_recovers_scale_and_shift_despite_outliers(scale, shift, seed):
    relative = relief(seed)
    metres = scale * relative + shift
    metres[..., ::3, ::4] *= 1.6
    metres[..., 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    fit = trimmed_fit(relative, metres, everywhere(metres))
    assert torch.allclose(fit.scale, torch.tensor(scale), rtol=1e-4)
    assert torch.allclose(fit.shift, torch.tensor(shift), atol=1e-3)


def test_each_frame_of_a_batch_is_fitted_alone():
    relative, metres, usable = relief(0, (3, 500)), relief(0, (3, 500)) + relief(1, (3, 500)), relief(2, (3, 500)) > 1.5
    usable[1, 200:], usable[2, 20:] = False, False
    together = trimmed_fit(relative, metres, usable)
    for n in range(3):
        alone = trimmed_fit(relative[n, usable[n]][None], metres[n, usable[n]][None], everywhere(metres[:1, usable[n]]))
        assert torch.allclose(torch.stack(together)[:, n], torch.stack(alone)[:, 0], atol=1e-5)
    assert (together.scale[2], together.shift[2]) == (1, 0)


@pytest.mark.parametrize("through_fit", [True, False])
def test_a_loss_behind_the_fit_is_blind_to_global_scale_and_shift(through_fit):
    gauge = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    shape = relief(0, dtype=torch.float64).requires_grad_()
    truth, relative = 2 * shape.detach() + 0.3 * relief(1), gauge[0] * shape + gauge[1]
    fit = trimmed_fit(relative if through_fit else relative.detach(), truth * 1.02, everywhere(truth))
    (fit.apply(relative) / truth).log().abs().mean().backward()
    assert shape.grad.abs().sum() > 0.1
    assert gauge.grad.abs().max() < 1e-12 if through_fit else gauge.grad.abs().min() > 0.01


def test_fit_to_sensor_is_differentiable_on_a_finer_grid():
    relative = relief(0, (1, 1, 96, 128)).requires_grad_()
    sensor = torch.nn.functional.avg_pool2d(relative.detach(), 2) * 3
    fit = fit_to_sensor(relative, everywhere(relative), sensor, torch.full_like(sensor, 2))
    fit.scale.sum().backward()
    assert fit.scale.item() == pytest.approx(3, rel=1e-4)
    assert (relative.grad * relative).sum().item() == pytest.approx(-3, rel=1e-3)


def test_gauge_removes_a_quadratic_error():
    factors = torch.tensor([[0.01, 0.02, -0.03, 0.015, -0.01, 0.02], [0, -0.02, 0, 0, 0.03, 0]])
    depth = relief(0)
    sensor = depth * gauge_factor(factors, (48, 64))
    sensor[..., ::7, ::7] *= 2
    assert torch.allclose(fit_gauge(depth, sensor, everywhere(depth), 2), factors, atol=5e-4)
    assert not fit_gauge(depth, sensor, everywhere(depth), 1)[:, 3:].any()


@pytest.mark.parametrize("cells", [np.s_[12::24, 9::18], np.s_[::10, ::10], np.s_[:40, :40]], ids=str)
def test_gauge_turns_itself_off_for_sparse_or_bunched_readings(cells):
    depth = relief(0, (1, 1, 192, 256))
    usable = torch.zeros_like(depth, dtype=torch.bool)
    usable[0, 0][cells] = True
    assert not fit_gauge(depth, depth * 1.1, usable, 2).any()


def test_attachment_refuses_what_it_cannot_make_metric():
    relative = relief(0)
    confident = torch.full_like(relative, 2)
    with pytest.raises(InputError, match="negative"):
        attach(relative, everywhere(relative), 4 - relative, confident, 2)
    with pytest.raises(InputError, match="32 high-confidence"):
        attach(relative, everywhere(relative), relative, confident / 2, 2)


def test_prompt_channels():
    depth = torch.tensor([1.0, 2, 4, 8, 0, torch.nan]).view(1, 1, 1, 6)
    channels = prompt_channels(depth, torch.tensor([2.0, 2, 2, 1, 2, 2]).view_as(depth))[0, :, 0]
    ln2 = np.log(2)
    expected = [[-ln2, 0, ln2, 2 * ln2, 0, 0], [1, 1, 1, 1, 0, 0], [1, 1, 1, 0.5, 0, 0], [0, 0, 0.5, 1, 1, 1]]
    np.testing.assert_allclose(channels, expected, atol=1e-6)
    assert prompt_channels(0 * depth, 0 * depth + 2)[0, :, 0, 0].tolist() == [0, 0, 0, 1]


def test_nearest_fill_marks_what_it_invents():
    depth, confidence = nearest_fill(np.array([[1, 0, np.nan, np.inf, -1, 5]]), np.array([[0, 2, 2, 2, 2, 2]]))
    assert depth.tolist() == [[1, 1, 1, 5, 5, 5]]
    assert confidence.tolist() == [[0, 1, 1, 1, 1, 2]]


def test_calibration_is_constant_beyond_its_table():
    factors = calibrate(np.array([0.1, 1.118034, 20, 0]), ARKITSCENES_TABLE) / [0.1, 1.118034, 20, 1]
    np.testing.assert_allclose(factors, [1.029889, 1.016096, 1.003857, 0], rtol=1e-5)


@pytest.mark.parametrize(
    "table", [{}, [], {"log_depth": [1, 0], "log_ratio": [0, 0]}, {"log_depth": [0], "log_ratio": []}]
)
def test_malformed_tables_are_refused(table):
    with pytest.raises(InputError, match="calibration table"):
        calibrate(np.ones(1), table)
