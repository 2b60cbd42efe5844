"""Model S through `infer`."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import normalize

from promptmoge import ARKITSCENES_TABLE, InputError, infer, infer_batch, load_model, nearest_fill
from promptmoge.evaluation.measures import gap_closed
from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.normals import smooth_normals
from promptmoge.geometry.surfaces import pixel_rays
from promptmoge.models.contract import Batch, Options
from promptmoge.models.precision import computing_in
from promptmoge.models.small import stencils, uncertainty
from promptmoge.models.small.exact_depth import is_exact
from promptmoge.models.small.model import SmallModel
from promptmoge.models.small.network import SmallConfig
from promptmoge.models.small.preparation import prepare
from promptmoge.models.small.registration import find_shift
from promptmoge.simulation import depth_cameras, phone_lidar, sensor

GRID = (48, 64)
PHOTO, WALL = np.full((192, 256, 3), 128, np.uint8), np.full(GRID, 2, np.float32)


def error(depth, truth):
    return np.abs(np.asarray(depth) / truth - 1).mean()


def test_untrained_it_interpolates_the_sensor(view):
    depth = sensor.clean(view.depth, GRID).depth
    interpolated = np.exp(cv2.resize(cv2.resize(np.log(depth), (128, 96)), (512, 384)))
    np.testing.assert_allclose(infer(SmallModel(SmallConfig()), view.image, depth)["depth"], interpolated, rtol=1e-4)


def sensors(view):
    rng, clean = np.random.default_rng(0), sensor.clean(view.depth, GRID)
    phone, holes = sensor.arkit(rng, view.depth, GRID), sensor.punch_holes(rng, clean, 0.4, 12)
    return {"clean": clean, "coarse": sensor.clean(view.depth, (24, 32)), "phone": phone, "holes": holes}


@pytest.mark.parametrize("kind", ["clean", "coarse", "phone", "holes"])
def test_it_beats_interpolation_and_a_larger_photo_is_no_less_accurate(small, view, kind):
    reading = sensors(view)[kind]
    ours = error(infer(small, view.image, *reading)["depth"], view.depth)
    assert ours < 0.8 * error(cv2.resize(nearest_fill(*reading)[0], (512, 384)), view.depth)
    larger = infer(small, cv2.resize(view.image, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC), *reading)["depth"]
    assert error(larger[1::3, 1::3], view.depth) < 1.03 * ours


def test_it_is_blind_to_scale(view):
    model, depth = load_model(precision="float32"), sensor.clean(view.depth, GRID).depth
    depth[10:20, 30:50] = 0
    near, far = (infer(model, view.image, depth * scale)["depth"] / scale for scale in (0.25, 8))
    assert (near / far - 1).abs().mean() < 1e-5


def test_a_floor_carries_on_past_the_last_reading(small):
    floor = np.tile(1 / np.linspace(0.25, 1, 192, dtype=np.float32)[:, None], (1, 256))
    reading = sensor.cut_range(sensor.clean(floor, GRID), 2.5)
    depth = infer(small, PHOTO, *reading)["depth"].numpy()
    assert np.median(depth[0]) > 3.2
    assert error(depth[:38], floor[:38]) < 0.4 * error(2.5, floor[:38])


def test_print_on_a_flat_wall_leaves_no_relief(small, view):
    assert (infer(small, view.image, WALL)["depth"] / 2 - 1).abs().max() < 1e-3


@settings(max_examples=15)
@given(st.integers(1, 45), st.integers(1, 45), st.sampled_from([1, 3, 7.5, 19]))
def test_any_grid_and_photo_size(small, rows, columns, ratio):
    rng, size = np.random.default_rng(0), (int(2 * rows * ratio) // 2, int(2 * columns * ratio) // 2)
    size = size if abs(size[0] * columns / (size[1] * rows) - 1) < 0.019 else (rows, columns)
    out = infer(small, rng.integers(0, 255, (*size, 3), np.uint8), rng.uniform(1.9, 2.1, (rows, columns)))
    assert out["depth"].shape == out["mask"].shape == size and out["points"].shape == out["normal"].shape == (*size, 3)
    assert out["mask"].all() and (out["depth"] - 2).abs().max() < 0.5
    assert torch.allclose(out["normal"].norm(dim=-1), torch.ones(()))


def test_a_few_points_on_a_photo_sized_grid(small, view):
    photo, truth = (cv2.resize(x, (1024, 768), interpolation=cv2.INTER_NEAREST) for x in (view.image, view.depth))
    points = np.where(np.random.default_rng(0).random(truth.shape) < 0.001, truth, 0)
    assert error(infer(small, photo, points)["depth"], truth) < 0.3 * error(np.median(truth), truth)


@pytest.mark.parametrize(("bar_cells", "gap", "expected"), [(12, False, 96), (12, True, 96), (2, False, 192)])
def test_arkits_grid_is_halved_unless_it_holds_thin_parts(bar_cells, gap, expected):
    depth, photo = torch.full((1, 1, 192, 256), 3.0), torch.zeros(1, 3, 1440, 1920, dtype=torch.uint8)
    depth[..., 100 : 100 + bar_cells] = 2
    depth[..., 50:52, :] *= not gap
    prompt = prepare(SmallConfig(), photo, depth, 2 * (depth > 0))
    assert prompt.depth.shape[2] == expected and not prompt.split
    assert prepare(SmallConfig(halves_arkit=False), photo, depth, 2 * (depth > 0)).depth.shape[2] == 192


def test_every_way_to_say_no_reading_means_the_same(small, view):
    depth, results = sensor.clean(view.depth, GRID).depth, []
    for nothing in (0, np.nan, np.inf, -np.inf, -1, 65535):
        depth[5:15, 5:15] = nothing
        results.append(infer(small, view.image, depth)["depth"])
    assert all(torch.equal(result, results[0]) for result in results)


def test_given_intrinsics_win_and_assumed_ones_are_named(small):
    camera = pinhole(300, 310, 120, 100)
    out = infer(small, PHOTO, WALL, intrinsics=camera)
    np.testing.assert_allclose(out["intrinsics"].numpy() * [[256], [192], [1]], camera, rtol=1e-6)
    np.testing.assert_allclose(camera @ out["points"][7, 11].numpy() / 2, [11.5, 7.5, 1], rtol=1e-3)
    assert out.report.intrinsics_source == "given"
    assert infer(small, PHOTO, WALL).report.intrinsics_source == "typical phone"


def test_calibration_is_applied_only_on_request(small):
    plain, corrected = (infer(small, PHOTO, WALL, calibration_lut=t)["depth"].mean() for t in (None, ARKITSCENES_TABLE))
    assert plain == pytest.approx(2, rel=1e-4) and corrected == pytest.approx(2.0188, rel=1e-4)


def test_a_batch_equals_its_frames_and_inputs_are_left_alone(view):
    model, depth = load_model(precision="float32"), sensor.clean(view.depth, GRID).depth
    depth[:5] = np.nan
    images, depths, before = [view.image, view.image[::-1]], [depth, depth[::-1] * 2], depth.copy()
    for out, image, metres in zip(infer_batch(model, images, depths), images, depths, strict=True):
        assert torch.allclose(out["depth"], infer(model, image, metres)["depth"], rtol=1e-3)
    np.testing.assert_array_equal(depth, before)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lidar_depth": 0 * WALL}, "no usable readings"),
        ({"lidar_depth": np.nan * WALL}, "no usable readings"),
        ({"lidar_depth": np.pad(WALL[:2, :2], ((0, 46), (0, 62)))}, "only 4 usable"),
        ({"lidar_depth": None}, "needs LiDAR"),
        ({"lidar_depth": WALL.astype(np.uint8)}, "8-bit"),
        ({"lidar_depth": 1000 * WALL}, "implausible units"),
        ({"lidar_depth": WALL / 1000}, "implausible units"),
        ({"lidar_depth": np.linspace(0, 1, WALL.size).reshape(GRID)}, "relative"),
        ({"lidar_depth": WALL.T}, "sideways"),
        ({"lidar_depth": WALL[:36]}, "aspect"),
        ({"lidar_conf": np.full(GRID, 7)}, "confidence"),
        ({"lidar_conf": np.zeros((4, 4))}, "confidence"),
        ({"image": PHOTO / 255}, "uint8"),
        ({"image": np.broadcast_to(np.uint8(0), (12_000, 16_000, 3))}, "megapixels"),
        ({"intrinsics": pinhole(0.8, 1.06, 0.5, 0.5)}, "in its pixels"),
        ({"intrinsics": pinhole(50, 50, 32, 24)}, "in its pixels"),
        ({"intrinsics": pinhole(1500, 1500, 960, 720)}, "in its pixels"),
        ({"intrinsics": pinhole(200, 200, 128, 96).T}, "must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(small, change, cause):
    with pytest.raises(InputError, match=cause):
        infer(small, **({"image": PHOTO, "lidar_depth": WALL} | change))


def shift_of(image, depth):
    picture = cv2.resize(image, (2 * depth.shape[1], 2 * depth.shape[0]), interpolation=cv2.INTER_AREA)
    return find_shift(torch.from_numpy(depth)[None, None], torch.from_numpy(picture).permute(2, 0, 1)[None] / 255)


def test_a_sensor_that_is_out_of_place_is_slid_back_and_the_slide_is_returned(small, view):
    clean = sensor.clean(view.depth, (96, 128)).depth
    for shift in ((0, 0), (2, 0), (-1, 3)):
        assert shift_of(view.image, np.roll(clean, shift, (0, 1))) == shift
    shifted = np.pad(clean, ((0, 0), (2, 0)), "edge")[:, :-2].copy()
    photo, depth = torch.from_numpy(view.image).permute(2, 0, 1)[None], torch.from_numpy(shifted)[None, None]
    with torch.no_grad():
        out = small.predict(Batch(photo, depth, torch.full_like(depth, 2).byte(), None), Options(), ["depth"]).tensors
    assert out["sensor_shift"].tolist() == [[0, 2]]
    assert error(out["depth"][0], view.depth) < 0.4 * error(cv2.resize(shifted, (512, 384)), view.depth)


@given(st.integers(4, 40), st.integers(4, 16), st.integers(130, 160), st.sampled_from(["bars", "lattice", "tiles"]))
def test_shadows_never_slide_a_sound_sensor(width, offset, shade, pattern):
    """The shadows have more contrast than what casts them, which may have none at all."""
    y, x = np.indices((256, 384)) % (2 * width + 32)
    near = {"bars": x < width, "lattice": (x < width) | (y < width), "tiles": (x < width) & (y < width)}[pattern]
    grey = np.select([near, np.roll(near, (offset, offset), (0, 1))], [shade, 60], 160)
    photo = np.uint8(grey[..., None] + np.random.default_rng(0).normal(0, 2, (256, 384, 3)))
    assert shift_of(photo, sensor.clean(np.float32(np.where(near, 1.5, 1.7)), (64, 96)).depth) == (0, 0)


@pytest.mark.parametrize(("name", "is_out_of_place"), [("00073", False), ("00258", False), ("00141", True)])
def test_a_real_sensor_that_blanks_its_outlines_is_slid_only_when_out_of_place(small, shared, name, is_out_of_place):
    office = shared / "data/captures/hololens__office"
    photo = cv2.imread(str(next(office.glob(f"rgb/{name}.*"))), cv2.IMREAD_COLOR_RGB)
    depth = cv2.imread(str(office / f"depth/{name}.png"), cv2.IMREAD_UNCHANGED) / 1000
    assert any(infer(small, photo, depth).report.sensor_shift) == is_out_of_place


def test_a_patch_of_a_slope_is_never_slid(view):
    photo, depth = view.image.copy(), np.zeros((96, 128), np.float32)
    photo[96:304, 136:376] = 0  # a dark rectangle, four cells from the patch's rim
    depth[20:76, 30:94] = np.exp(np.linspace(0.25, 0.75, 64))
    assert shift_of(photo, depth) == (0, 0)


def test_exact_depth_comes_back_as_it_was_with_its_gaps_filled(small, view):
    photo, truth = view.image[96:192, 192:320], view.depth[96:192, 192:320].copy()
    out = infer(small, photo, truth)
    assert np.array_equal(out["depth"], truth) and (out["uncertainty"] > 0).all()
    assert not np.shares_memory(out["depth"].numpy(), truth)
    holed = truth.copy()
    holed[10:20, 10:20] = 0
    depth = infer(small, photo, holed)["depth"].numpy()
    assert np.array_equal(depth[holed > 0], truth[holed > 0]) and error(depth[holed == 0], truth[holed == 0]) < 0.05


def test_a_depth_camera_on_the_photos_grid_is_not_taken_for_exact(view):
    rng, size = np.random.default_rng(0), view.depth.shape
    confidence = np.full(size, 2)
    assert is_exact(view.image, view.depth.round(3), confidence)
    assert not is_exact(view.image, view.depth, confidence - 1)
    for spoiled in (
        depth_cameras.structured_light(rng, view.depth, view.image, size).depth,
        depth_cameras.stereo(rng, view.depth, view.image, size).depth,
        cv2.GaussianBlur(view.depth, (0, 0), 12),
        np.roll(view.depth, (3, 3), (0, 1)),
    ):
        assert not is_exact(view.image, spoiled, confidence)


def test_the_error_heads_bound_and_rank_the_local_error(small, view, monkeypatch):
    monkeypatch.setattr(uncertainty, "sensor_bound", lambda log_depth, *_: torch.zeros_like(log_depth))
    reading = sensors(view)["phone"]
    out = infer(small, view.image, *reading)
    miss, bound = np.abs(out["depth"].numpy() - view.depth), out["uncertainty"].numpy()
    assert 0.75 < np.mean(miss <= bound) < 0.99
    assert gap_closed((miss / view.depth).ravel(), (bound / view.depth).ravel()) > 0.6
    sensor_miss = np.abs(reading.depth / sensor.clean(view.depth, GRID).depth - 1)
    assert gap_closed(sensor_miss.ravel(), out["sensor_err"].numpy().ravel()) > 0.5


def test_the_bound_holds_on_a_warped_sensor_that_levels_off_far_away(small):
    truth = np.tile(1 / np.linspace(1 / 30, 1 / 1.5, 192, dtype=np.float32)[:, None], (1, 256))
    levelled = phone_lidar.level_off(sensor.clean(truth, GRID), knee=7, headroom=7)
    out = infer(small, PHOTO, *phone_lidar.warp(np.random.default_rng(0), levelled, 0.006, 24))
    is_covered = np.abs(out["depth"].numpy() - truth) <= out["uncertainty"].numpy()
    for near, far in ((0, 3), (3, 7), (7, 12), (12, 30)):
        assert is_covered[(truth > near) & (truth < far)].mean() > 0.85
    assert (out["uncertainty"] / out["depth"])[truth < 2].median() < 0.03


def test_a_confident_long_range_sensor_keeps_a_narrow_bound(small):
    out = infer(small, PHOTO, 15 * WALL)
    assert (out["uncertainty"] / out["depth"]).max() < 0.03


@given(st.integers(3, 9), st.floats(-0.6, 0.6), st.integers(0, 8))
def test_normals_are_smooth_on_noisy_surfaces_and_clean_along_edges(stride, tilt, extra):
    size = (24 * stride + extra, 32 * stride + extra)
    camera = torch.tensor(pinhole(200 * stride, 200 * stride, size[1] / 2, size[0] / 2)).float()[None]
    x, y = pixel_rays(torch.empty(1, *size), camera)
    is_near = x + 0.3 * y < 0
    exact = torch.where(is_near, 1 / (1 + tilt * x), 2 / (1 + y))
    noise = cv2.resize(np.random.default_rng(0).normal(0, 5e-4, (24, 32)).astype(np.float32), size[::-1])
    normals = smooth_normals(exact * (1 + torch.from_numpy(noise)), camera, stride)
    expected = -normalize(torch.where(is_near[..., None], torch.tensor([tilt, 0, 1]), torch.tensor([0.0, 1, 1])), dim=3)
    degrees = (normals * expected).sum(3).clamp(max=1).acos().rad2deg()
    assert degrees.median() < 1 and degrees.quantile(0.99) < 4


@given(st.integers(1, 9), st.integers(1, 9))
def test_each_quick_stencil_equals_its_twin(rows, columns):
    start, data, logits = torch.rand(1, 16, rows, columns, generator=torch.manual_seed(0)).split([3, 3, 10], 1)
    for stencil in (stencils.blur, lambda x: stencils.dilate(x, 5), lambda x: stencils.dot(x, data)):
        torch.testing.assert_close(stencil(start), stencil(start.clone().requires_grad_()))
    problem = (start, data, logits.softmax(1), 4)
    torch.testing.assert_close(stencils.jacobi_by_convolution(*problem), stencils.jacobi(*problem))


def test_the_quick_layouts_change_nothing_in_either_precision(view):
    """With gradients on, the network takes its plain convolutions."""
    small = load_model(device="cpu")
    photo = torch.from_numpy(view.image[:72, :104].copy()).permute(2, 0, 1)[None]
    depth = torch.from_numpy(sensor.clean(view.depth[:72, :104], (9, 13)).depth)[None, None]
    inputs = (photo, depth, torch.full_like(depth, 2))
    plain = small(*inputs)
    for precision, tolerance in (("float32", 1e-5), ("bfloat16", 1e-3)):
        with torch.no_grad(), computing_in(precision, photo.device):
            assert (small(*inputs) - plain).abs().mean() < tolerance


def test_only_the_outputs_asked_for_are_made(small, view):
    reading = sensors(view)["phone"]
    out = infer(small, view.image, *reading, outputs=["depth"])
    assert list(out) == ["depth"] and torch.equal(out["depth"], infer(small, view.image, *reading)["depth"])
    with pytest.raises(InputError, match="no output 'normals'"):
        infer(small, view.image, *reading, outputs=["normals"])
