"""`promptmoge view` in a real browser. Set SCREENSHOTS to a folder to keep its pictures."""

import io
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import apps
import numpy as np
import pytest
import trimesh
from PIL import Image
from playwright.sync_api import expect

from promptmoge.cli.main import main
from promptmoge.io.meshes import write_mesh
from promptmoge.viewer.content import Layer
from promptmoge.viewer.picking import distance_bound, pick

expect.set_options(timeout=30_000)


@contextmanager
def viewing(browser, path):
    command = [sys.executable, "-m", "promptmoge", "view", path, "--port", "18080"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        browser.new_page(viewport={"width": 1000, "height": 560}) as page,
    ):
        try:
            url = next(
                match[1] for line in server.stdout if (match := re.match(r"Open (http://127\.0\.0\.1:\d+)", line))
            )
            requests = []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(url)
            expect(field(page, "Distance")).to_have_value("Click two points")
            yield page
            assert all(request.startswith((url, "blob:", "data:")) for request in requests)
        finally:
            server.terminate()


def field(page, label):
    return page.locator(f'xpath=//label[normalize-space()="{label}"]/following::input[1]')


def choose(page, label, option):
    field(page, label).click()
    page.get_by_role("option", name=option).click()


def picture_once(page, name, shows):
    """The 3-D view, as soon as it has come to rest on what is awaited."""
    picture = None
    for _ in range(100):
        whole = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        previous, picture = picture, np.asarray(whole, float)[160:460, 150:500]
        if np.array_equal(picture, previous) and shows(picture):
            if folder := os.environ.get("SCREENSHOTS"):
                whole.save(f"{folder}/{name}.png")
            return picture
        page.wait_for_timeout(200)
    pytest.fail(f"the page never showed {name}")


def drawn(picture):
    return (picture.min(-1) < 240).mean() > 0.3


def unlike(other):
    return lambda picture: drawn(picture) and np.abs(picture - other).mean() > 3


def measure(page, pixels_apart):
    box = page.locator("canvas").first.bounding_box()
    for side, awaited in ((-1, "second"), (1, r"\d m")):
        page.mouse.click(box["x"] + (box["width"] + side * pixels_apart) / 2, box["y"] + box["height"] / 2)
        expect(field(page, "Distance")).to_have_value(re.compile(awaited))
    return float(field(page, "Distance").input_value().split()[0]), box["height"]


def test_a_scan_can_be_compared_coloured_and_stepped_through(browser, tour, tmp_path):
    apps.scanner_app(tmp_path, tour[::6])
    with viewing(browser, tmp_path) as page:
        picture_once(page, "photo", drawn)
        choose(page, "Colour by", "Uncertainty")
        picture = picture_once(
            page, "uncertainty", lambda p: np.allclose(np.median(p, (0, 1)), (60, 170, 110), atol=20)
        )
        for label, option in (("Colour by", "Depth"), ("Show", "Sensor")):
            choose(page, label, option)
            picture = picture_once(page, option.lower(), unlike(picture))
        page.get_by_role("button", name="Next").click()
        expect(field(page, "Name")).to_have_value("frame_00001")
        picture_once(page, "next", unlike(picture))


def test_two_clicks_on_a_frame_give_the_true_distance(browser, tour, tmp_path):
    apps.plain(tmp_path, [replace(tour[0], depth=np.full((48, 64), 2, np.float32))])
    out = tmp_path / "<img src=x onerror=alert(1)> **name**"
    main(
        [
            "infer",
            "--image",
            str(tmp_path / "Color/0.JPG"),
            "--depth",
            str(tmp_path / "depth/0000.png"),
            "--out",
            str(out),
        ]
    )
    with viewing(browser, out) as page:
        picture_once(page, "frame", drawn)
        metres, height = measure(page, 300)
        assert metres == pytest.approx(300 / height * 2 * 2 * np.tan(0.5), rel=0.01)
        expect(field(page, "Distance")).to_have_value(re.compile(r"± 0\.00\d m"))
        expect(field(page, "Name")).to_have_value(out.name)


def test_a_mesh_can_be_measured(browser, tmp_path):
    ball = trimesh.creation.icosphere(4)
    ball.visual.vertex_colors = np.uint8(120 + 100 * ball.vertices)
    write_mesh(tmp_path / "ball.glb", ball)
    with viewing(browser, tmp_path / "ball.glb") as page:
        before = picture_once(page, "mesh", drawn)
        assert 0.3 < measure(page, 200)[0] < 1
        picture_once(page, "measured", lambda picture: not np.array_equal(picture, before))


def test_a_click_lands_on_the_first_surface_that_faces_the_camera():
    cube = trimesh.creation.box((2, 2, 2))
    origin, direction = np.array([0.1, 0.2, 5]), np.array([0.1, 0, -1])
    np.testing.assert_allclose(pick(Layer(cube.vertices, {}, 1, cube.faces), origin, direction), (0.5, 0.2, 1))
    np.testing.assert_allclose(
        pick(Layer(cube.vertices, {}, 1, cube.faces[:, ::-1]), origin, direction), (0.7, 0.2, -1)
    )
    assert pick(Layer(cube.vertices, {}, 1, cube.faces), origin, -direction) is None


def test_only_the_error_along_a_measured_line_counts():
    ends = np.array([[0, 0, 1.0], [0, 0, 2], [1, 0, 2]])
    layer = Layer(ends, {}, 0.01, uncertainty=np.array([0.03, 0.04, 0.1]))
    assert [distance_bound(layer, ends[pair]) for pair in ([0, 1], [1, 2])] == pytest.approx([0.05, 0.05])
