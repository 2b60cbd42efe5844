"""Photos, depth and confidence as users save them."""

import struct
import zlib

import cv2
import numpy as np
import OpenEXR
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image

from promptmoge import InputError
from promptmoge.geometry.camera import pinhole
from promptmoge.io.loose_files import read_frame
from promptmoge.io.maps import read_confidence, read_depth
from promptmoge.io.photos import read_photo
from promptmoge.io.writers import millimetres

MM = np.random.default_rng(0).integers(500, 4000, (24, 32)).astype(np.uint16)
METRES = (MM / 1000).astype(np.float32)
RGB = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def exr(path, **channels):
    OpenEXR.File({}, channels).write(str(path))


DEPTH_WRITERS = {
    "mm.png": lambda path, mm: Image.fromarray(mm).save(path),
    "UPPER.PNG": lambda path, mm: Image.fromarray(mm).save(path),
    "three equal channels.png": lambda path, mm: cv2.imwrite(str(path), np.dstack([mm] * 3)),
    "mm.npy": lambda path, mm: np.save(path, mm),
    "metres.npy": lambda path, mm: np.save(path, mm / 1000),
    "batched.npy": lambda path, mm: np.save(path, np.asfortranarray(mm / 1000).astype(">f4")[None, ..., None]),
    "mm.tif": lambda path, mm: Image.fromarray(mm).save(path, compression="tiff_lzw"),
    "double.tiff": lambda path, mm: cv2.imwrite(str(path), mm / 1000),
    "red.exr": lambda path, mm: exr(path, R=np.float32(mm / 1000)),
    "z.exr": lambda path, mm: exr(path, Z=np.float32(mm / 1000), R=np.float32(mm)),
    "grey.exr": lambda path, mm: exr(path, **dict.fromkeys("RGB", np.float32(mm / 1000)), A=np.ones(mm.shape, "f")),
}


@pytest.mark.parametrize("name", DEPTH_WRITERS)
@given(mm=arrays(np.uint16, (6, 8), elements=st.integers(100, 9000)))
def test_every_depth_format_gives_the_same_metres(tmp_path_factory, name, mm):
    path = tmp_path_factory.mktemp("depth") / name
    mm[0, 0] = 0
    DEPTH_WRITERS[name](path, mm)
    np.testing.assert_allclose(read_depth(path), mm / 1000, rtol=1e-6)


@pytest.mark.parametrize("name", DEPTH_WRITERS)
@pytest.mark.parametrize("kept", [0, 0.01, 0.3, 0.8])
def test_truncated_depth_is_refused_by_name(tmp_path, name, kept):
    path = tmp_path / name
    DEPTH_WRITERS[name](path, MM)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_depth(path)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("grey.png", lambda path: Image.fromarray(RGB[..., 0]).save(path), "8-bit"),
        ("colour.png", lambda path: Image.fromarray(RGB).save(path), "colour picture"),
        ("portrait.jpg", lambda path: Image.fromarray(RGB).save(path), "Portrait.*Record3D"),
        ("mm.npy", lambda path: np.save(path, np.float32(MM)), "implausible units"),
        ("tenths.png", lambda path: Image.fromarray(MM * 10).save(path), "--depth-unit"),
        ("pickle.npy", lambda path: np.save(path, np.array([{}])), "not a map of numbers"),
        ("missing.png", lambda path: None, "No such file"),
    ],
)
def test_depth_that_is_no_measurement_is_refused(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_depth(tmp_path / name)


def test_a_stated_unit_is_used(tmp_path):
    Image.fromarray(MM * 10).save(tmp_path / "d.png")
    np.testing.assert_allclose(read_depth(tmp_path / "d.png", 1e-4), METRES, rtol=1e-6)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.fromarray(MM).save(tmp_path / "huge.png")
    data = bytearray((tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    for read in (read_depth, read_photo):
        with pytest.raises(InputError, match="110 megapixels"):
            read(tmp_path / "huge.png")


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 127, 255), (0, 128, 255)])
@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_confidence_codes(tmp_path, values, mode):
    Image.fromarray(np.array(values, np.uint8)[MM % 3]).convert(mode).save(tmp_path / "c.png")
    np.testing.assert_array_equal(read_confidence(tmp_path / "c.png", MM.shape), MM % 3)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.dstack([RGB, RGB[..., 0]]), RGB),
        (RGB[..., 0], RGB[..., [0, 0, 0]]),
        (RGB[..., 0] * np.uint16(257), RGB[..., [0, 0, 0]]),
        (RGB * np.uint16(257), RGB),
    ],
    ids=["rgba", "grey", "grey 16-bit", "colour 16-bit"],
)
def test_png_photos(tmp_path, stored, expected):
    cv2.imwrite(str(tmp_path / "p.png"), stored if stored.ndim == 2 else stored[..., [2, 1, 0, 3][: stored.shape[2]]])
    np.testing.assert_array_equal(read_photo(tmp_path / "p.png").image, expected)


def save_tagged(path, orientation=1, focal=None):
    """A 64×48 photo whose stored top left is bright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if focal:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = focal
    Image.fromarray(np.pad(np.full((16, 16, 3), 255, np.uint8), ((0, 32), (0, 48), (0, 0)))).save(path, exif=exif)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["p.jpg", "p.png", "p.tif"])
def test_exif_turns_photo_depth_confidence_and_intrinsics_alike(tmp_path, name, orientation):
    save_tagged(tmp_path / name, orientation)
    corner = np.pad(np.ones((8, 8)), ((0, 16), (0, 24)))
    np.save(tmp_path / "d.npy", 2 - corner)
    np.save(tmp_path / "c.npy", 2 * corner)
    frame = read_frame(tmp_path / name, tmp_path / "d.npy", tmp_path / "c.npy", pinhole(50, 51, 31, 23))
    bright = frame.image[1::2, 1::2, 0] > 128
    assert frame.image.shape == ((64, 48, 3) if orientation > 4 else (48, 64, 3))
    assert np.array_equal(bright, frame.depth == 1) and np.array_equal(bright, frame.confidence == 2)
    corner_centre = np.argwhere(frame.image[..., 0] > 128).mean(0)[::-1] + 0.5
    ray = (corner_centre - frame.intrinsics[:2, 2]) / frame.intrinsics.diagonal()[:2]
    assert np.linalg.norm(ray) == pytest.approx(np.hypot(23 / 50, 15 / 51))


def test_depth_and_intrinsics_that_are_already_upright_stay_so(tmp_path):
    save_tagged(tmp_path / "p.jpg", 6)
    np.save(tmp_path / "d.npy", METRES.T)
    frame = read_frame(tmp_path / "p.jpg", tmp_path / "d.npy", None, pinhole(50, 51, 23, 31))
    assert np.array_equal(frame.depth, METRES.T) and np.array_equal(frame.intrinsics, pinhole(50, 51, 23, 31))


def test_focal_length_comes_from_exif(tmp_path):
    save_tagged(tmp_path / "p.jpg", focal=26)
    frame = read_frame(tmp_path / "p.jpg", None)
    assert frame.intrinsics_source == "EXIF"
    np.testing.assert_allclose(frame.intrinsics, pinhole(48.07, 48.07, 32, 24), atol=0.01)


def test_heic(request, tmp_path):
    """The fixture is `save_tagged(path, 6, 26)`, written with pillow-heif."""
    photo = request.path.with_name("turned.heic")
    np.save(tmp_path / "d.npy", 2 - np.pad(np.ones((8, 8)), ((0, 16), (0, 24))))
    frame = read_frame(photo, tmp_path / "d.npy")
    assert frame.image.shape == (64, 48, 3) and frame.intrinsics_source == "EXIF"
    assert np.array_equal(frame.image[1::2, 1::2, 0] > 128, frame.depth == 1) and frame.depth[0, -1] == 1
    with pytest.raises(InputError, match="Portrait"):
        read_depth(photo)
    (tmp_path / "cut.heic").write_bytes(photo.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"cut\.heic"):
        read_photo(tmp_path / "cut.heic")


def test_millimetres_never_wrap():
    assert millimetres(np.array([1.2346, 65.535, 65.6, np.inf, np.nan, -1])).tolist() == [1235, 65535, 0, 0, 0, 0]
