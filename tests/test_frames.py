"""What `infer` does around the model: depth that does not match, was enlarged, was moved, or is not there."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from promptmoge import Frame, InputError, infer, infer_batch, infer_frame, open_capture
from promptmoge.geometry.camera import typical_phone
from promptmoge.geometry.orientation import Orientation
from promptmoge.geometry.support import supported
from promptmoge.geometry.surfaces import unproject
from promptmoge.inference.enlargement import undo_enlargement
from promptmoge.inference.mismatch import matches_photo
from promptmoge.models.contract import DepthModel, Outputs
from promptmoge.reconstruction.weights import sensor_weight
from promptmoge.simulation import sensor
from promptmoge.types.prediction import SensorMaps

GRID = (96, 128)


class Enlarger(DepthModel):
    """Follows the sensor, has no uncertainty, and reports the shift that it was made with."""

    def __init__(self, shift=(0.0, 0.0)):
        super().__init__()
        self.shift = torch.tensor([shift])

    def for_inference(self, *_):
        return self

    def predict(self, batch, options, wanted):
        depth = torch.nn.functional.interpolate(batch.depth, batch.image.shape[2:])[:, 0]
        tensors = {"depth": depth, "sensor_shift": self.shift.expand(len(depth), 2)}
        if batch.intrinsics is not None:
            tensors["points"] = unproject(depth, batch.intrinsics * torch.tensor([*depth.shape[:0:-1], 1])[:, None])
        return Outputs(tensors, "typical phone", fitted=False)


@pytest.fixture(scope="module")
def coarse(view):
    return sensor.clean(view.depth, GRID).depth


def magnified(picture, zoom):
    height, width = picture.shape[:2]
    top, left = (round(side * (1 - 1 / zoom) / 2) for side in (height, width))
    return cv2.resize(picture[top:-top, left:-left], (width, height))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda image, depth: (image, depth[:, ::-1]), "mirrored left to right"),
        (lambda image, depth: (image, depth[::-1]), "flipped top to bottom"),
        (lambda image, depth: (image, depth[::-1, ::-1]), "turned by 180°"),
        (lambda image, depth: (image[:, 64:-64], np.rot90(depth[:, 16:-16])), "turned sideways"),
        (lambda image, depth: (magnified(image, 1.3), depth), "1.3 times wider"),
        (lambda image, depth: (image, magnified(depth, 1.2)), "1.2 times narrower"),
    ],
)
def test_depth_of_another_view_is_refused_with_the_cause(view, coarse, spoil, cause):
    with pytest.raises(InputError, match=cause):
        infer(Enlarger(), *spoil(view.image, coarse))
    assert infer(Enlarger(), *spoil(view.image, coarse), check_match=False).report.matches_photo is None


def test_depth_of_another_frame_gets_a_bound_that_holds(walk, small):
    photo, other = walk[2], cv2.resize(walk[5].depth, (64, 48), interpolation=cv2.INTER_AREA)
    truth = cv2.resize(photo.depth, (320, 240))
    for model in (small, Enlarger()):
        out = infer(model, photo.image, other)
        assert out.report.matches_photo is False
        assert np.mean(np.abs(out["depth"].numpy() - truth) <= out["uncertainty"].numpy()) > 0.85


def test_sound_depth_is_neither_refused_nor_doubted(view, coarse):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 2, view.image.shape)
    dark, bare = ((base + noise).clip(0, 255).astype(np.uint8) for base in (0.06 * view.image, 128))
    aside = np.pad(coarse, ((2, 0), (4, 0)), "edge")[:-2, :-4]
    phone = sensor.arkit(rng, view.depth, GRID).depth
    for image, depth in ((view.image, phone), (view.image, aside), (dark, coarse)):
        assert matches_photo(image, depth) is True
    wall, sparse = np.full(GRID, 2, np.float32), coarse * (rng.random(GRID) < 0.02)
    for image, depth in ((bare, coarse), (view.image, wall), (view.image, sparse)):
        assert matches_photo(image, depth) is None


def test_real_lidar_matches_its_own_photo_only(shared):
    frames = list(open_capture(shared / "data/captures/3dscannerapp__chair")[4:9])
    assert all(matches_photo(frame.image, frame.depth) for frame in frames)
    assert matches_photo(frames[0].image, frames[1].depth) is False
    for frame in open_capture(shared / "data/captures/hololens__office")[::20]:
        assert infer_frame(Enlarger(), frame).report.enlargement is None


def undone(depth):
    maps = SensorMaps(np.round(depth, 3).astype(np.float32), np.full(depth.shape, 2, np.uint8))
    (depth, confidence), kernel = undo_enlargement(maps, depth.shape)
    assert confidence.shape == depth.shape
    return depth, kernel


@pytest.mark.parametrize("size", [(256, 192), (384, 288), (500, 375)])
@pytest.mark.parametrize(
    ("kernel", "enlarge"),
    [
        ("bilinear", cv2.resize),
        ("bicubic", lambda depth, size: cv2.resize(depth, size, interpolation=cv2.INTER_CUBIC)),
        ("bicubic", lambda depth, size: np.asarray(Image.fromarray(depth).resize(size, Image.BICUBIC))),
        ("nearest", lambda depth, size: cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST)),
    ],
)
def test_enlarged_depth_goes_back_to_its_grid(coarse, size, kernel, enlarge):
    depth, found = undone(enlarge(coarse, size))
    assert found == kernel and np.abs(depth - coarse)[2:-2, 2:-2].max() < 0.003


@pytest.mark.parametrize("blended", [True, False])
def test_holes_stay_holes_when_an_enlargement_is_undone(coarse, blended):
    holed, size = coarse.copy(), (512, 384)
    holed[20:40, 30:70] = 0
    mask = cv2.resize(holed, size, interpolation=cv2.INTER_NEAREST) > 0
    depth, _ = undone(cv2.resize(holed, size) if blended else cv2.resize(coarse, size) * mask)
    assert ((depth > 0) == (holed > 0)).all() and np.quantile(np.abs(depth - holed), 0.99) < 0.003


def test_fine_depth_is_never_touched(view):
    columns = np.indices(view.depth.shape)[1]
    blocks = np.pad(np.ones((128, 160)), ((128, 128), (160, 192)), constant_values=3)
    bars = np.where(columns % 48 < 8, 1.5, 1.7)
    stepped = 300 / np.rint(300 / view.depth)
    for depth in (view.depth, cv2.GaussianBlur(view.depth, (0, 0), 2), stepped, blocks, bars, 2 + columns / 7300):
        assert undone(depth)[1] is None


def test_a_batch_may_mix_enlarged_and_fine_depth(view, coarse):
    enlarged, fine = infer_batch(Enlarger(), [view.image] * 2, [cv2.resize(coarse, (512, 384)), view.depth])
    assert (enlarged.report.enlargement, enlarged.sensor.depth.shape) == ("bilinear", GRID)
    assert fine.report.enlargement is None and (fine["depth"].numpy() == view.depth).all()


@given(st.integers(1, 8))
def test_a_slide_is_reported_and_moves_the_confidence_on_the_frames_own_axes(exif_tag):
    turn, size = Orientation.from_exif(exif_tag), (40, 48)
    depth = np.linspace(1, 2, 20 * 24, dtype=np.float32).reshape(20, 24)
    confidence = np.full(depth.shape, 2, np.uint8)
    confidence[10, 12] = 0
    frame = Frame("", np.zeros((*size, 3), np.uint8), depth, confidence, typical_phone(size))
    out = infer_frame(Enlarger((1.0, -3.0)), replace(frame, orientation=turn))
    right, down = out.report.sensor_shift
    assert sorted(map(abs, (right, down))) == [1, 3]
    assert np.argwhere(out.sensor.confidence == 0).tolist() == [[10 + down, 12 + right]]
    upright = infer_frame(Enlarger(), frame)
    assert all(torch.allclose(out[name], upright[name], atol=1e-5) for name in ("depth", "points"))


def test_support_spans_a_sensors_gaps_but_not_the_sky_or_a_hole():
    size, rng = (240, 640), np.random.default_rng(0)
    beams = np.zeros(size, np.float32)
    beams[100::12, ::3] = 5
    mask = supported(beams, None, size)
    assert mask[100:232].all() and not mask[:88].any()
    assert supported(np.float32(rng.random(size) < 0.002), None, size).mean() > 0.95

    dense, confidence = np.ones((48, 64), np.float32), np.full((48, 64), 2, np.uint8)
    dense[5:25, 5:25], dense[40, 40] = 0, 0
    confidence[:, 30:33], confidence[:, 50:] = 0, 0
    mask = supported(dense, confidence, dense.shape)
    assert not mask[7:23, 7:23].any() and not mask[:, 54:].any() and mask[:, 26:50].all()
    assert ((sensor_weight(dense, confidence, dense.shape, keep_doubtful=False) > 0) == mask).all()
    assert (sensor_weight(dense, confidence, dense.shape, keep_doubtful=True) > 0).all()
