"""`manifest.json`, which tells a runtime what an export holds and in what order to run it."""

import json
from pathlib import Path
from typing import Any

from promptmoge import migrations
from promptmoge.device.self_test import SelfTest

MANIFEST_FILE = "manifest.json"


def save_manifest(folder: Path, test: SelfTest, tolerance: float, **entries: Any) -> dict[str, Any]:
    """With the self-test's arrays. `tolerance` is the limit of its median relative difference."""
    manifest = migrations.DEVICE_MANIFEST.stamp(
        {
            "photo": test.frame.image.shape[:2],
            "sensor": test.frame.lidar_depth.shape,
            "output": test.expected.shape,
            "self_test": test.write(folder, tolerance),
            **entries,
        }
    )
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest) + "\n")
    return manifest
