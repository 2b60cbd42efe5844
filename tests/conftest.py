import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from standins import make_standins

from promptmoge import Frame, load_model
from promptmoge.cli.main import main
from promptmoge.geometry.camera import pinhole, typical_phone
from promptmoge.simulation import scenes, sensor, walks
from promptmoge.simulation.render import best_view, render

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """With REQUIRE_ALL_TESTS set, as in CI, a test that "needs" something it lacks fails instead of skipping."""
    report = yield
    if report.skipped and os.environ.get("REQUIRE_ALL_TESTS") and "needs" in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROMPTMOGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def open3d():
    try:
        import open3d
    except ImportError as error:
        pytest.skip(f"needs the system libraries of Open3D: {error}")
    return open3d


@pytest.fixture(scope="session")
def shared():
    """Reference data kept beside the repository: real captures, full-size golden vectors and independent scorers.

    Its absence is no fault, even with REQUIRE_ALL_TESTS. Where it is present, every test that uses it runs.
    """
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data/captures").is_dir():
        pytest.skip("uses real data from ../shared, which is not part of the repository")
    return folder


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    """A folder of seeded checkpoints in the published format; full-size ones with STANDIN_SIZE=full."""
    folder = tmp_path_factory.mktemp("standins")
    make_standins.write(folder, os.environ.get("STANDIN_SIZE", "tiny"))
    yield folder
    for file in folder.iterdir():
        file.unlink()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*quiet, "--enable-unsafe-swiftshader"])


@pytest.fixture(scope="session")
def small():
    return load_model()


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miniature")
    main(["train", "miniature", "--tensorboard", "--out", str(folder)])
    return folder


@pytest.fixture(scope="session")
def view():
    rng = np.random.default_rng(7)
    return best_view(rng, scenes.room(rng), typical_phone((384, 512)), (384, 512))


@pytest.fixture(scope="session")
def room():
    return scenes.room(np.random.default_rng(11))


def film(room, poses, size, grid):
    """Frames with a faultless sensor, whose focal length creeps by 2 % as a phone's does."""
    frames = []
    for number, pose in enumerate(poses):
        focal = 0.72 * size[1] * (1 + 0.02 * number / len(poses))
        view = render(room, pose, pinhole(focal, focal * 1.01, 0.49 * size[1], 0.52 * size[0]), size)
        confidence = np.full(grid, 2, np.uint8)
        confidence[0, :2] = (0, 1)
        depth = sensor.clean(view.depth, grid).depth
        frames.append(
            Frame(str(number), view.image, depth, confidence, view.intrinsics, timestamp=100 + number / 5, pose=pose)
        )
    return frames


@pytest.fixture(scope="session")
def walk(room):
    """Twelve frames, so that unpadded numbers sort wrongly as text."""
    return film(room, walks.loop(room, 48)[:12], (240, 320), (192, 256))


@pytest.fixture(scope="session")
def tour(room):
    """Once round the whole room."""
    return film(room, walks.loop(room, 36), (384, 512), (48, 64))
