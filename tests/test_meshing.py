"""Fusion, simplification and texturing, on exact depth."""

import cv2
import numpy as np
import pytest
import trimesh
from furniture import CAMERA, FLOOR, SIZE, STOOL, circle, distances, looking, pattern, photograph, reconstruction, shots
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from promptmoge.geometry.poses import rigid
from promptmoge.meshing.evidence import Evidence
from promptmoge.meshing.fusion import fuse
from promptmoge.meshing.raster import project, rasterise
from promptmoge.meshing.simplify import simplify
from promptmoge.meshing.surface import choose_voxel
from promptmoge.meshing.texture.atlas import unwrap
from promptmoge.meshing.texture.tone import tone_map
from promptmoge.meshing.topology import close_holes, without_fringes, without_islands
from promptmoge.types.exceptions import InputError

WALL = ((-9, -9, -2.1), (9, 9, -2), (200, 190, 170))
ALONG_THE_WALL = [looking((0.06 * n, 0, 0), (0.06 * n, 0, -2)) for n in range(10)]


@pytest.fixture(scope="module")
def stool():
    return shots([FLOOR, *STOOL], circle())


@pytest.fixture(scope="module")
def wall():
    return shots([WALL], ALONG_THE_WALL)


def colour_error(mesh, box, margin=0.02):
    """Root mean square, in 8-bit levels after one gain, on the parts of the mesh that lie on the box."""
    points, colours = mesh.sample(20_000)
    on_box = distances(points, [box]) < margin
    truth = pattern(points[on_box])[:, None] * box[2]
    return np.sqrt(np.mean((colours[on_box] * truth.mean() / colours[on_box].mean() - truth) ** 2))


def test_a_passer_by_leaves_no_ghost_and_no_paint_while_a_pole_that_was_missed_survives(tmp_path, wall):
    person, pole = ((0, -9, -1.2), (0.4, 0.3, -1), (20, 200, 20)), ((0.7, -9, -1.33), (0.73, 9, -1.3), WALL[2])
    frames = shots([WALL, person, pole], ALONG_THE_WALL[:3]) + shots([WALL, pole], ALONG_THE_WALL[3:7]) + wall[7:]
    mesh = fuse(reconstruction(tmp_path, frames), 0.012)
    assert distances(mesh.vertices, [WALL, pole]).max() < 0.03
    assert np.ptp(mesh.vertices[distances(mesh.vertices, [pole]) < 0.01, 1]) > 1.1
    assert "contradict" in mesh.notes[0] and colour_error(mesh, WALL) < 4


def test_depth_that_reads_through_a_wall_makes_no_second_one(tmp_path, wall):
    image, depth, pose = wall[4]
    mirror = depth.copy()
    mirror[40:140, 70:170] = 2.6
    mesh = fuse(reconstruction(tmp_path, [*wall[:4], (image, mirror, pose), *wall[5:]]), 0.02, texture=False)
    assert distances(mesh.vertices, [WALL]).max() < 0.005


def test_a_far_wall_survives_a_near_object(tmp_path):
    depth = np.broadcast_to(np.float32(np.where(np.arange(SIZE[1]) < 150, 0.3, 3)), SIZE).copy()
    frame = np.zeros((*SIZE, 3), np.uint8), depth, ALONG_THE_WALL[0]
    mesh = fuse(reconstruction(tmp_path, [frame]), texture=False).to_trimesh()
    assert mesh.area_faces[mesh.triangles_center[:, 2] < -2.9].sum() == pytest.approx(
        90 * 180 * (3 / 190) ** 2, rel=0.05
    )


def test_voxels_suit_the_range_and_the_noise(tmp_path, wall):
    rng, near = (
        np.random.default_rng(0),
        [(i, d / 8, pose * [1, 1, 1, 1 / 8] + np.diag([0, 0, 0, 7 / 8])) for i, d, pose in wall],
    )
    noisy = [(i, d + cv2.resize(np.float32(rng.normal(0, 0.007, (9, 12))), SIZE[::-1]), pose) for i, d, pose in near]
    far, close, rough = (choose_voxel(Evidence(reconstruction(tmp_path, frames))) for frames in (wall, near, noisy))
    assert far == pytest.approx(0.008, abs=0.001) and close == 0.002 and 0.0025 < rough < 0.006


def test_the_texture_is_sharp_and_even_despite_exposure_vignetting_and_blur(tmp_path, wall):
    radius = np.hypot(*(np.indices(SIZE).T / SIZE - 0.5).T)[..., None]
    frames = [
        (
            np.uint8(
                cv2.GaussianBlur(i, (0, 0), 0.1 + 3 * (n % 3 == 1)) * (0.6 + 0.5 * (n % 2)) * (1 - 0.1 * radius**2)
            ),
            d,
            p,
        )
        for n, (i, d, p) in enumerate(wall)
    ]
    mesh = fuse(reconstruction(tmp_path, frames), 0.03, triangles=500)
    assert len(mesh.faces) <= 500 and colour_error(mesh, WALL) < 4


def test_thin_legs_outlast_a_small_budget_and_keep_their_colour(tmp_path, stool):
    mesh = fuse(reconstruction(tmp_path, stool), 0.008, triangles=3000)
    points, colours = mesh.sample(100_000)
    assert 2800 < len(mesh.faces) <= 3000 and np.quantile(distances(points, [FLOOR, *STOOL]), 0.99) < 0.01
    for leg in STOOL[1:]:
        on_leg = (distances(points, [leg]) < 0.006) & (points[:, 1] > 0.03) & (points[:, 1] < 0.33)
        assert np.diff(np.sort(np.r_[0.03, points[on_leg, 1], 0.33])).max() < 0.03
        assert np.mean(colours[on_leg, 0] < 80) > 0.9
    assert colour_error(mesh, FLOOR, 0.003) < 9


def test_the_unseen_side_of_a_leg_has_the_legs_colour(tmp_path):
    mesh = fuse(reconstruction(tmp_path, shots([FLOOR, *STOOL], circle(10, 100))), 0.008, texture=False)
    height = mesh.vertices[:, 1]
    on_legs = (distances(mesh.vertices, STOOL[1:]) < 0.015) & (height > 0.08) & (height < 0.33)
    assert on_legs.sum() > 100 and np.mean(mesh.colours[on_legs, 0] < 80) > 0.97


@pytest.mark.parametrize("against_a_wall", [False, True])
def test_an_object_stands_alone_on_the_origin(tmp_path, stool, against_a_wall):
    behind = ((-2, 0, -0.3), (2, 2, -0.15), (220, 220, 220))
    frames = shots([FLOOR, behind, *STOOL], circle(10, 140)) if against_a_wall else stool
    world = rigid(Rotation.from_euler("y", 0.5), (3, -1, 2))
    scan = reconstruction(tmp_path, [(image, depth, world @ pose) for image, depth, pose in frames])
    mesh = fuse(scan, object=True, texture=False)
    size = np.ptp(mesh.vertices, axis=0)
    np.testing.assert_allclose([*sorted(size[::2]), size[1]], (0.3, 0.5, 0.45), atol=0.015 if against_a_wall else 0.01)
    np.testing.assert_allclose(mesh.vertices.min(0), size * (-0.5, 0, -0.5), atol=1e-4)
    np.testing.assert_allclose(mesh.record["to_scan"] @ mesh.cameras[3].pose, scan.poses["3"], atol=1e-9)


def test_a_scan_that_circles_nothing_has_no_object(tmp_path, wall):
    with pytest.raises(InputError, match="do not circle"):
        fuse(reconstruction(tmp_path, wall), object=True)


@given(st.integers(200, 1500), st.floats(0.03, 0.4))
def test_simplification_keeps_a_closed_surface_closed(triangles, thickness):
    ring = trimesh.creation.torus(1, thickness, 64, 16)
    vertices, faces, _ = simplify(ring.vertices, ring.faces, np.ones(len(ring.vertices)), triangles)
    result = trimesh.Trimesh(vertices, faces, process=False)
    assert triangles - 2 <= len(faces) <= triangles
    assert result.is_watertight and result.euler_number == 0 and result.volume == pytest.approx(ring.volume, rel=0.3)


def test_small_islands_go_and_small_holes_close_unless_one_sees_through_them():
    ball, crumb = trimesh.creation.icosphere(3), trimesh.creation.icosphere(1, 0.05).apply_translation((5, 0, 0))
    both = trimesh.util.concatenate([ball, crumb])
    np.testing.assert_array_equal(
        without_islands(both.vertices, both.faces, np.full(len(both.vertices), 0.5)), ball.faces
    )
    pierced = ball.faces[np.abs(ball.triangles_center[:, 2]) < 0.98]
    for extent, free_above, closed in ((1, 2, 2), (1, 0, 1), (0.1, 2, 0)):
        vertices, faces, _ = close_holes(ball.vertices, pierced, extent, lambda points, z=free_above: points[:, 2] > z)
        result = trimesh.Trimesh(vertices, faces)
        assert result.euler_number == closed and result.is_winding_consistent


def test_a_weak_fringe_goes_and_a_weak_patch_inside_stays():
    ball = trimesh.creation.icosphere(3)
    height = ball.triangles_center[:, 2]
    bowl, height = ball.faces[height < 0.5], height[height < 0.5]
    np.testing.assert_array_equal(without_fringes(bowl, (height > 0) | (height < -0.8)), bowl[height <= 0])


@pytest.mark.parametrize("white", [255.0, 600.0])
def test_highlights_keep_their_order_and_hue_and_shadows_their_level(white):
    levels = np.linspace(0, white, 40)
    colours = np.empty((len(levels), 3), np.uint8)
    tone_map(3 * np.column_stack([levels, levels / 2, 0 * levels, np.ones(40)]).astype(np.float32), white, colours)
    unchanged = levels <= (255 if white == 255 else 128)
    np.testing.assert_allclose(colours[unchanged, 0], levels[unchanged], atol=0.51)
    np.testing.assert_allclose(colours[:, 1], colours[:, 0] / 2, atol=0.8)
    assert (np.diff(colours[:, 0].astype(int)) > 0).all() and colours[-1, 0] == 255


def test_the_rasteriser_agrees_with_ray_casting():
    box, pose = trimesh.creation.box(bounds=STOOL[0][:2]), circle()[1]
    inverse, _ = rasterise(project(box.vertices, CAMERA, pose), box.faces, SIZE, two_sided=False)
    np.testing.assert_allclose(inverse * (depth := photograph(STOOL[:1], pose)[1]), depth > 0, atol=1e-5)
    assert (inverse > 0).sum() == (depth > 0).sum()


def test_no_texel_serves_two_places_even_on_a_spiral_ramp():
    turn, radius = np.meshgrid(np.linspace(0, 3 * np.pi, 60), np.linspace(0.1, 0.3, 5), indexing="ij")
    vertices = np.dstack([1.5 + radius * np.sin(turn), 0.02 * turn, 1.5 + radius * np.cos(turn)]).reshape(-1, 3)
    first = (5 * np.arange(59)[:, None] + np.arange(4)).reshape(-1, 1)
    faces = np.vstack([first + np.array([0, 1, 6]), first + np.array([0, 6, 5])])
    texels, size, scale = unwrap(vertices, faces, np.tile([0.0, 1, 0], (300, 1)), np.full(len(faces), 400.0))
    corners = np.dstack([texels, np.ones((len(faces), 3))]).reshape(-1, 3)
    covered = (rasterise(corners, np.arange(len(corners)).reshape(-1, 3), size)[1] >= 0).sum()
    assert covered == pytest.approx(1.5 * np.pi * (0.3**2 - 0.1**2) * (400 * scale) ** 2, rel=0.02)


def test_legs_whose_joints_were_never_seen_belong_to_the_object(tmp_path):
    short_legs = [(low, (high[0], 0.25, high[2]), colour) for low, high, colour in STOOL[1:]]
    scan = reconstruction(tmp_path, shots([FLOOR, STOOL[0], *short_legs], circle(8)))
    vertices = fuse(scan, 0.008, object=True, texture=False).vertices
    assert np.ptp(vertices[:, 1]) == pytest.approx(0.45, abs=0.01)
    assert len(np.unique(np.sign(vertices[vertices[:, 1] < 0.1, ::2]), axis=0)) == 4
