import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from promptmoge import load_model
from promptmoge.core.camera import typical_phone
from promptmoge.simulation import scenes
from promptmoge.simulation.render import best_view

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """Reference data kept beside the repository: real captures, golden vectors and an independent scorer."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "checkpoints").is_dir():
        if os.environ.get("REQUIRE_REFERENCE_DATA"):
            pytest.fail(f"{folder} is missing")
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture(scope="session")
def standins(shared, tmp_path_factory):
    """A folder of seeded checkpoints in the published format; full-size ones with STANDIN_SIZE=full."""
    folder, size = tmp_path_factory.mktemp("standins"), os.environ.get("STANDIN_SIZE", "tiny")
    subprocess.run([sys.executable, "-B", shared / "checkpoints/make_standins.py", folder, "--size", size], check=True)
    yield folder
    for file in folder.iterdir():
        file.unlink()


@pytest.fixture(scope="session")
def small():
    return load_model()


@pytest.fixture(scope="session")
def view():
    rng = np.random.default_rng(7)
    return best_view(rng, scenes.room(rng), typical_phone((384, 512)), (384, 512))
