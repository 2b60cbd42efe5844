"""What the input checks accept, and what they say when they refuse."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from promptmoge import InputError
from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import rigid
from promptmoge.io.loose_files import read_frame
from promptmoge.io.maps import read_depth
from promptmoge.io.reading import reading, reading_json
from promptmoge.types import checks

PHONE, SIZE = np.array([1448.0, 1448, 967, 692]), (1440, 1920)


@pytest.mark.parametrize(
    ("numbers", "size"),
    [
        (PHONE, SIZE),
        ((721.5, 721.5, 596.6, 149.9), (352, 1216)),  # KITTI's usual crop
        ((721.5, 721.5, 596.6, 53.9), (256, 1216)),  # and with the sky cut off
        ((999.4, 999.4, 294.2, 252.9), (497, 741)),  # Middlebury
        ((559.6, 558.1, 361.9, 242.0), (480, 640)),  # iBims-1
        ((1448, 1448, 967, 692), (1440, 1100)),  # the left part
        ((1448, 1448, 67, 692), (800, 1020)),  # a corner
        ((210, 280, 128, 128), (256, 256)),  # squeezed to a square
    ],
)
def test_real_cameras_and_crops_are_accepted_as_four_numbers_or_a_matrix(numbers, size):
    for given_as in (tuple(numbers), pinhole(*numbers)):
        np.testing.assert_array_equal(checks.check_intrinsics(given_as, size), pinhole(*numbers))


@given(st.floats(0.1, 0.8) | st.floats(1.25, 8))
def test_intrinsics_for_a_resized_photo_are_refused(factor):
    with pytest.raises(InputError, match=f"photo of about {2 * 967 * factor:.0f}×"):
        checks.check_intrinsics(factor * PHONE, SIZE)


def test_intrinsics_in_any_other_order_or_normalised_are_refused():
    for order in set(permutations(PHONE)) - {tuple(PHONE)}:
        with pytest.raises(InputError, match=r"would be 1448,1448,967,692|about 1384×1934"):
            checks.check_intrinsics(order, SIZE)
    with pytest.raises(InputError, match=r"normalised.*by 1920.*by 1440"):
        checks.check_intrinsics(PHONE / (1920, 1440, 1920, 1440), SIZE)


@pytest.mark.parametrize("check", [checks.check_image, checks.check_depth, checks.check_pose])
@pytest.mark.parametrize("path", ["photo.jpg", Path("photo.jpg")])
def test_a_path_in_place_of_an_array_is_explained(check, path):
    with pytest.raises(InputError, match="must be an array, not a path"):
        check(path)


@given(st.integers(100, 4000), st.integers(100, 4000), st.floats(1, 12), st.sampled_from([np.floor, np.rint, np.ceil]))
def test_any_rounding_of_a_coarser_grid_is_the_same_view(height, width, factor, rounding):
    assert checks.same_aspect((int(rounding(height / factor)), int(rounding(width / factor))), (height, width))


def test_more_than_a_cell_is_another_view():
    assert checks.same_aspect((33, 57), (149, 263))
    assert not checks.same_aspect((34, 57), (149, 263)) and not checks.same_aspect((8, 8), SIZE)


@given(st.integers(0, 99), st.floats(1e-3, 1e3), st.booleans())
def test_a_similarity_or_a_transposed_matrix_gives_the_rigid_pose(seed, scale, transposed):
    pose = rigid(Rotation.random(random_state=seed), (5e5, 4e6, 30))
    stored = pose @ np.diag([scale, scale, scale, 1])
    np.testing.assert_allclose(checks.check_pose(stored.T if transposed else stored), pose, atol=1e-9)
    np.testing.assert_allclose(checks.check_pose(pose @ np.diag([1, -1, 1, 1])), pose, atol=1e-9)
    assert checks.as_pose(pose @ np.diag([1, 2, 1, 1])) is None and checks.as_pose(0 * pose) is None


def test_centimetres_are_pointed_out(tmp_path):
    Image.new("RGB", (32, 24)).save(tmp_path / "photo.png")
    for name, stored in (("floats", np.float32(47.9)), ("integers", np.uint16(48)), ("room", np.float32(250))):
        np.save(tmp_path / f"{name}.npy", np.full((24, 32), stored))
    floats, integers = (read_frame(tmp_path / "photo.png", tmp_path / f"{n}.npy") for n in ("floats", "integers"))
    assert "in metres, so from 47.9 to 47.9 m (if not, give --depth-unit 0.01 for centimetres" in floats.assumptions[0]
    assert "in millimetres" in integers.assumptions[0] and "0.01 for centimetres" in integers.assumptions[0]
    with pytest.raises(InputError, match=r"--depth-unit 0\.01 for centimetres \(a median of 2\.5 m\)"):
        read_depth(tmp_path / "room.npy")
    stated = read_frame(tmp_path / "photo.png", tmp_path / "floats.npy", depth_unit=0.01)
    assert stated.depth.max() == pytest.approx(0.479) and not stated.assumptions


@pytest.mark.parametrize("bug", [TypeError, AttributeError, IndexError])
@pytest.mark.parametrize("opening", [reading, reading_json])
def test_our_own_bugs_are_not_blamed_on_the_file(tmp_path, opening, bug):
    (tmp_path / "sound.json").write_text("{}")
    with pytest.raises(bug), opening(tmp_path / "sound.json", "record"):
        raise bug
