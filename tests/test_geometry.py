import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.orientation import Orientation
from promptmoge.geometry.surfaces import on_surface, surface_normals, unproject
from promptmoge.models.small import resampling

sizes = st.tuples(st.integers(2, 700), st.integers(2, 700))
cameras = st.builds(pinhole, st.floats(700, 2000), st.floats(700, 2000), st.floats(0, 700), st.floats(0, 700))


def batch(array):
    return torch.as_tensor(array, dtype=torch.float64)[None]


def pixel_centres(size):
    return np.stack([*np.indices(size)[::-1] + 0.5, np.ones(size)], -1)


@given(sizes, cameras)
def test_points_reproject_onto_their_own_pixels(size, camera):
    depth = np.random.default_rng(0).uniform(0.2, 9, size)
    projected = unproject(batch(depth), batch(camera))[0].numpy() @ camera.T
    np.testing.assert_allclose(projected, pixel_centres(size) * depth[..., None], atol=1e-3)


@given(sizes, cameras, st.floats(-0.45, 0.45), st.floats(-0.45, 0.45))
def test_normals_of_a_plane_are_exact_and_face_the_camera(size, camera, x, y):
    normal = np.array([x, y, -1]) / np.linalg.norm([x, y, 1])
    depth = -2 / (pixel_centres(size) @ np.linalg.inv(camera).T @ normal)
    assert np.abs(surface_normals(batch(depth), batch(camera))[0].numpy() - normal).max() < 1e-5


def test_normals_do_not_span_a_depth_edge():
    depth = np.where(np.arange(20) < 10, 1.0, 3.0) * np.ones((20, 1))
    assert (surface_normals(batch(depth), batch(pinhole(20, 20, 10, 10)))[..., 2] == -1).all()


def test_streaks_are_found_and_slanted_surfaces_kept():
    row = np.concatenate([np.linspace(1, 1.1, 50), np.linspace(1.1, 2, 12)[1:-1], np.full(49, 2), [np.inf]])
    keep = on_surface(batch(np.tile(row, (5, 1))), batch(pinhole(1400, 1400, 55, 2)))[0, 2]
    assert keep[:49].all() and keep[61:-1].all()
    assert not keep[50:60].any() and not keep[-1]


def test_steps_down_a_large_map_are_found_as_those_across_it_are():
    depth = 1 + np.random.default_rng(0).integers(0, 2, (900, 1)) * np.ones(4000)
    camera = batch(pinhole(1400, 1400, 0, 0))
    keep = on_surface(batch(depth), camera)
    assert 0.15 < keep.float().mean() < 0.35
    assert torch.equal(keep, on_surface(batch(depth.T), camera).mT)


@given(st.integers(1, 8), cameras)
def test_orientation_matches_pillow_and_keeps_each_pixels_ray(tag, camera):
    index = np.arange(35, dtype=np.uint8).reshape(5, 7)
    picture = Image.fromarray(index)
    picture.getexif()[ExifTags.Base.Orientation] = tag
    orientation = Orientation.from_exif(tag)
    np.testing.assert_array_equal(orientation.map(index), ImageOps.exif_transpose(picture))

    def ray_lengths(size, intrinsics):
        return unproject(batch(np.ones(size)), batch(intrinsics))[0].norm(dim=-1).numpy()

    upright = ray_lengths(orientation.size((5, 7)), orientation.intrinsics(camera, (5, 7)))
    np.testing.assert_allclose(upright, orientation.map(ray_lengths((5, 7), camera)))


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 60), st.integers(1, 60))
def test_the_quick_resampling_equals_pytorchs(rows, columns, height, width):
    x = torch.rand(2, 3, rows, columns, generator=torch.manual_seed(0))
    for change in (resampling.halve, lambda x: resampling.resize(x, (height, width))):
        torch.testing.assert_close(change(x), change(x.clone().requires_grad_()), atol=1e-5, rtol=0)
