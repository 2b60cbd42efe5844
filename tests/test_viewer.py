"""`promptmoge view` in a real browser. Set SCREENSHOTS to a folder to keep its pictures."""

import csv
import io
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import apps
import numpy as np
import pytest
import trimesh
from PIL import Image
from playwright.sync_api import expect
from rooms import mesh_of
from scans import run

from promptmoge.cli.main import main
from promptmoge.cli.view import View
from promptmoge.geometry.poses import transform
from promptmoge.io.meshes import write_surface
from promptmoge.plans.plan import floor_plan
from promptmoge.simulation.living_room import LAYOUT
from promptmoge.types.exceptions import InputError
from promptmoge.types.surface import Texture
from promptmoge.viewer.layers import Bounds, Layer
from promptmoge.viewer.page import Page
from promptmoge.viewer.picking import distance_bound, pick

expect.set_options(timeout=60_000)
HOSTILE = '=<img src=x onerror=alert(1)> "**name**'
RULER, CAMERA = (255, 0, 200), (30, 110, 230)


@pytest.fixture(scope="module")
def window(browser):
    """Its tabs share a cache, and fetch nothing from outside."""
    with browser.new_context(viewport={"width": 800, "height": 560}) as context:
        # Viser draws without pause, which in software takes all of the processor.
        context.add_init_script("window.requestAnimationFrame = f => setTimeout(() => f(performance.now()), 250)")
        context.add_init_script("window.cancelAnimationFrame = clearTimeout")
        requests = []
        context.on("request", lambda request: requests.append(request.url))
        yield context
        assert all(request.startswith(("http://127.0.0.1:", "blob:", "data:")) for request in requests)


@contextmanager
def tab(window, url):
    with window.new_page() as page:
        page.goto(f"{url}?fixedDpr=1")  # on a busy machine the page would otherwise lower its resolution
        page.add_style_tag(content=".mantine-Notification-root { display: none }")  # about drawing in software
        expect(field(page, "Distance")).not_to_have_value("")
        yield page


@contextmanager
def viewing(window, path):
    """A tab on the content's first state, and a function that brings the next."""
    with closing(View(capture=path, single_frame=True, refine=False).contents()) as contents:
        server = Page(next(contents), 18080)
        try:
            with tab(window, server.url) as page:
                yield page, lambda: server.show(next(contents))
        finally:
            server.server.stop()


def last_content(path):
    return list(View(capture=path).contents())[-1]


def field(page, label):
    return page.locator(f'xpath=//label[normalize-space()="{label}"]/following::input[1]')


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def choose(page, label, option):
    field(page, label).click()
    page.get_by_role("option", name=option).click()


def canvas(page):
    return page.locator("canvas").first.bounding_box()


def picture_once(page, name, shows):
    """The 3-D view, as soon as it has come to rest on what is awaited."""
    picture, width = None, int(canvas(page)["width"])
    for _ in range(30):
        whole = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        previous, picture = picture, np.asarray(whole, float)[:, : width - 10]
        if folder := os.environ.get("SCREENSHOTS"):
            whole.save(f"{folder}/{name}.png")
        if np.array_equal(picture, previous) and shows(picture):
            return picture
        page.wait_for_timeout(300)
    pytest.fail(f"the page never showed {name}")


def drawn(picture):
    return (picture.min(-1) < 240).mean() > 0.1


def unlike(other):
    return lambda picture: drawn(picture) and np.abs(picture - other).mean() > 3


def coloured(picture, colour):
    return np.abs(picture - colour).max(-1) < 45


def click(page, right=0, down=0, **options):
    box = canvas(page)
    page.mouse.click(box["width"] / 2 + right, box["height"] / 2 + down, **options)


def measure(page, first, second):
    for place, awaited in ((first, "second"), (second, r"\d m")):
        click(page, *place)
        expect(field(page, "Distance")).to_have_value(re.compile(awaited))
    return float(field(page, "Distance").input_value().split()[0])


@pytest.fixture(scope="module")
def few_frames(tour):
    """With small photos, since each pixel is a point to draw."""
    return [replace(f, image=f.image[2::4, 2::4], intrinsics=f.intrinsics / [[4], [4], [1]]) for f in tour[::6]]


@pytest.fixture(scope="module")
def scan(few_frames, tmp_path_factory):
    """Its first frame's depth is truncated."""
    folder = tmp_path_factory.mktemp("viewer") / "kitchen"
    apps.scanner_app(folder, few_frames)
    (folder / "depth_00000.png").write_bytes((folder / "depth_00000.png").read_bytes()[:200])
    return folder


class TestOneFrame:
    """A flat wall 2 m away, in one tab that the tests share."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_page(cls, window, few_frames, tmp_path_factory):
        folder = tmp_path_factory.mktemp("frame")
        apps.plain(folder, [replace(few_frames[0], depth=np.full((48, 64), 2, np.float32))])
        inputs = ["--image", str(folder / "Color/0.JPG"), "--depth", str(folder / "depth/0000.png")]
        main(["infer", *inputs, "--out", str(folder / HOSTILE)])
        with viewing(window, folder / HOSTILE) as (page, _):
            picture_once(page, "frame", drawn)
            yield page

    @pytest.fixture
    def page(self, shared_page):
        press(shared_page, "Clear")
        expect(field(shared_page, "Distance")).to_have_value("Click two points")
        return shared_page

    def test_it_gives_hints_and_the_name_as_text(self, page):
        expect(page).to_have_title(f"{HOSTILE} - PromptMoGe")
        expect(field(page, "Name")).to_have_value(HOSTILE)
        for hint in ("Drag to turn", "± is a 90 % bound"):
            expect(page.get_by_text(hint)).to_be_attached()

    def test_measurements_are_listed_undone_and_saved(self, page):
        metres_a_pixel = 2 * 2 * np.tan(0.5) / canvas(page)["height"]
        assert measure(page, (-150, 0), (150, 0)) == pytest.approx(300 * metres_a_pixel, rel=0.01)
        expect(field(page, "Distance")).to_have_value(re.compile(r"± 0\.0\d\d m"))
        measure(page, (0, -50), (0, 50))
        measure(page, (20, 20), (90, 90))
        press(page, "Undo")
        expect(page.get_by_role("listitem")).to_have_count(2)
        with page.expect_download() as download:
            press(page, "Save CSV")
        rows = list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))
        assert [float(row["length_m"]) / metres_a_pixel for row in rows] == pytest.approx([300, 100], rel=0.01)
        assert rows[0]["name"] == f"'{HOSTILE}"
        press(page, "Clear")
        expect(page.get_by_role("listitem")).to_have_count(0)

    def test_a_double_click_is_one_end_and_the_line_is_drawn_whole(self, page):
        click(page, -150, 60, click_count=2)
        expect(field(page, "Distance")).to_have_value("Click a second point")
        click(page, 150, 60)
        expect(page.get_by_role("listitem")).to_have_text(re.compile(r"^1\.1"))
        picture_once(page, "line", lambda picture: coloured(picture, RULER).any(0).sum() >= 300)

    def test_each_colouring_has_its_own_key(self, page):
        choose(page, "Colour by", "Depth")
        expect(page.get_by_role("figure")).to_have_text(re.compile(r"Depth in metres(2\.00|1\.99|2\.01){5}"))
        choose(page, "Colour by", "Uncertainty")
        expect(page.get_by_role("figure")).to_contain_text("90 % bound")
        picture_once(page, "uncertainty", lambda picture: coloured(picture, (60, 170, 110)).mean() > 0.5)

    def test_a_distance_stays_with_its_layer(self, page):
        measure(page, (-100, 0), (100, 0))
        choose(page, "Show", "Sensor")
        expect(field(page, "Distance")).to_have_value("Click two points")
        measure(page, (-100, 0), (100, 0))
        labels = [re.compile(r"± .* on Result"), re.compile(r"^[\d.]+ m on Sensor")]
        expect(page.get_by_role("listitem")).to_have_text(labels)

    def test_each_tab_has_its_own_ruler(self, page, window):
        click(page, -100)
        expect(field(page, "Distance")).to_have_value("Click a second point")
        with tab(window, page.url) as other:
            expect(field(other, "Distance")).to_have_value("Click two points")
            picture_once(other, "other", drawn)
            click(other, 100)
            expect(field(other, "Distance")).to_have_value("Click a second point")
        expect(field(page, "Distance")).to_have_value("Click a second point")


def test_a_scan_survives_a_damaged_frame_and_is_shown_whole(window, scan):
    def shows_the_error():
        expect(page.get_by_text(re.compile(r"depth_00000\.png: .{10}"))).to_be_visible()
        picture_once(page, "damaged", lambda picture: not drawn(picture))
        click(page)
        expect(field(page, "Distance")).to_have_value("Nothing to measure")

    with viewing(window, scan) as (page, reconstruct):
        shows_the_error()
        press(page, "Next")
        expect(field(page, "Name")).to_have_value("frame_00001")
        frame = picture_once(page, "next", drawn)
        press(page, "Previous")
        shows_the_error()

        reconstruct()
        choose(page, "View", "Whole scan")
        expect(field(page, "Name")).to_have_value("kitchen")
        press(page, "Top")
        field(page, "Cameras").click()
        above = picture_once(page, "whole", lambda picture: unlike(frame)(picture) and coloured(picture, CAMERA).any())
        field(page, "Cameras").click()
        cameras = coloured(above, CAMERA) & ~coloured(picture_once(page, "bare", lambda p: (p != above).any()), CAMERA)
        field(page, "Cameras").click()
        places = np.argwhere(cameras)
        y, x = places[np.linalg.norm(places - places[0], axis=1) < 14].mean(0)
        picture_once(page, "whole", lambda picture: coloured(picture, CAMERA)[cameras].mean() > 0.5)
        page.mouse.click(x, y)
        expect(field(page, "Name")).to_have_value(re.compile(r"frame_0000[1-5]"))


def test_a_textured_room_can_be_looked_round_cut_and_planned(window, tmp_path):
    room, red = mesh_of(LAYOUT, cameras=True), (200, 30, 30)
    texture = Texture(np.full((8, 8, 3), red, np.uint8), np.full((len(room.faces), 3, 2), 0.5, np.float32))
    write_surface(tmp_path / "room.glb", replace(room, texture=texture))
    with viewing(window, tmp_path / "room.glb") as (page, _):
        outside = picture_once(page, "mesh", lambda picture: coloured(picture, red).mean() > 0.1)
        press(page, "Inside")
        picture_once(page, "inside", lambda picture: coloured(picture, red).mean() > 0.95)
        press(page, "Reset")
        picture_once(page, "reset", lambda picture: np.abs(picture - outside).mean() < 1)
        cut = page.locator('xpath=//label[normalize-space()="Cut at"]/following::input[@type="text"][1]')
        cut.fill("0.3")
        picture_once(page, "cut", unlike(outside))
        press(page, "Top")
        field(page, "Floor plan").click()
        expect(page.get_by_text("Floor area: 18.0 m²")).to_be_visible()
        picture_once(page, "plan", lambda picture: coloured(picture, (20, 20, 20)).sum() > 1000)
        assert measure(page, (-60, 0), (60, 0)) == pytest.approx(measure(page, (0, -60), (0, 60)), rel=0.02)


def test_the_command_frames_a_cloud_in_world_axes_upright(window, tmp_path):
    points = mesh_of(LAYOUT).spread(20_000)[0]
    points = points[points[:, 1] < 1.9]
    colours = np.where(points[:, 1:2] < 0.05, (0, 0, 255), (255, 0, 0))
    z_up = points[:, [0, 2, 1]] * (1, -1, 1) + (4000, 7000, 30)
    trimesh.PointCloud(z_up, colours).export(tmp_path / "cloud.ply")
    command = [sys.executable, "-m", "promptmoge", "view", tmp_path / "cloud.ply", "--port", "18080"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            said = (re.match(r"Open (http://127\.0\.0\.1:\d+)", line) for line in server.stdout)
            with tab(window, next(filter(None, said))[1]) as page:
                expect(page.get_by_text("Took Z as up")).to_be_visible()
                picture = picture_once(page, "cloud", drawn)
                assert not drawn(picture[:5]) and not drawn(picture[-5:])
                press(page, "Top")
                picture_once(page, "cloud_top", lambda picture: coloured(picture, (0, 0, 255)).mean() > 0.15)
        finally:
            server.terminate()


def test_a_depth_folder_shows_its_frames_and_its_whole(window, scan, tour, tmp_path, capsys):
    run(capsys, "infer", scan, "--out", tmp_path / "depth", "--single-frame", "--no-refine")
    with viewing(window, tmp_path / "depth") as (page, read_whole):
        expect(field(page, "Name")).to_have_value("frame_00001")
        frame = picture_once(page, "depth_frame", drawn)
        read_whole()
        expect(field(page, "Name")).to_have_value("depth")
        picture_once(page, "depth_whole", unlike(frame))
    cameras = last_content(tmp_path / "depth").whole.cameras
    np.testing.assert_allclose([camera.pose for camera in cameras], [f.pose for f in tour[6::6]], atol=1e-5)


def test_a_scan_without_poses_still_has_its_frames(few_frames, tmp_path):
    apps.plain(tmp_path, few_frames[:2])
    (tmp_path / "cameras.json").unlink()
    content = last_content(tmp_path)
    assert content.whole is None and "no frame has a camera pose" in content.status
    assert set(content.frame(1).layers) == {"Result", "Sensor"}


def test_a_saved_plan_opens_with_walls_that_face_the_room(tmp_path):
    floor_plan(mesh_of(LAYOUT, cameras=True)).save(tmp_path / "plan.svg")
    content = last_content(tmp_path / "plan.svg")
    eye = transform(content.plan().plan_to_world, np.array([2.0, 2, 1]))
    ends = [pick(content.whole.layers["Result"], eye, np.array([way, 0, 0.0])) for way in (-1, 1)]
    assert np.linalg.norm(ends[1] - ends[0]) == pytest.approx(4.8, abs=0.005)
    (tmp_path / "plan.plan.json").write_text('{"walls": [], "rooms": 3}')
    with pytest.raises(InputError, match=r"plan\.plan\.json"):
        last_content(tmp_path / "plan.svg")


def test_a_click_lands_on_the_first_surface_that_faces_the_camera():
    cube = trimesh.creation.box((2, 2, 2))
    origin, direction = np.array([0.1, 0.2, 5]), np.array([0.1, 0, -1])
    np.testing.assert_allclose(pick(Layer(cube.vertices, {}, 1, cube.faces), origin, direction), (0.5, 0.2, 1))
    np.testing.assert_allclose(
        pick(Layer(cube.vertices, {}, 1, cube.faces[:, ::-1]), origin, direction), (0.7, 0.2, -1)
    )
    assert pick(Layer(cube.vertices, {}, 1, cube.faces), origin, -direction) is None


def test_only_the_error_along_a_line_counts_and_a_frames_shared_error_stretches_it():
    ends = np.array([[0, 0, 1.0], [0, 0, 2], [1, 0, 2]])
    apart = Layer(ends, {}, 0.01, bounds=Bounds(np.array([0.03, 0.04, 0.1]), np.arange(3), np.stack([np.eye(4)] * 3)))
    assert [distance_bound(apart, ends[pair]) for pair in ([0, 1], [1, 2])] == pytest.approx(
        [np.hypot(0.05, 0.009)] * 2
    )
    all_shared = replace(apart, bounds=Bounds(0.002 * ends[:, 2], np.zeros(3, int), np.eye(4)[None]))
    assert distance_bound(all_shared, ends[:2]) == pytest.approx(0.009)  # the scale's error alone


def test_close_ends_in_one_frame_share_the_sensors_warp():
    ends = np.array([[0, 0, 1.0], [0, 0, 1.05]])
    poses = np.stack([np.eye(4)] * 2)
    one, two = (Layer(ends, {}, 0.01, bounds=Bounds(0.012 * ends[:, 2], np.array([0, n]), poses)) for n in (0, 1))
    assert distance_bound(one, ends) < 0.4 * distance_bound(two, ends)
