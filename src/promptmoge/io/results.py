"""The folder that `promptmoge infer` and `promptmoge demo` write for one frame."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from promptmoge.core.atomic import staged
from promptmoge.core.camera import rescale
from promptmoge.core.frame import Frame
from promptmoge.core.geometry import on_surface
from promptmoge.inference.prediction import Prediction
from promptmoge.io.preview import preview
from promptmoge.io.writers import millimetres, write_cloud, write_png

FORMAT_VERSION = 1
FILES = ("depth.npy", "depth_mm.png", "points.ply", "preview.png", "result.json")
AXES = "camera axes: x right, y down, z forward"


def write_result(folder: Path, frame: Frame, prediction: Prediction, details: dict[str, Any]) -> dict[str, Any]:
    """Writes all of `FILES` or none. Returns what went into `result.json`, which includes `details`."""
    depth, points = prediction["depth"].cpu(), prediction["points"].cpu().numpy()
    camera = rescale(prediction["intrinsics"].cpu().numpy(), (1, 1), depth.shape)
    keep = on_surface(depth[None], torch.from_numpy(camera).float()[None])[0].numpy()
    metres = depth.numpy()
    units = "metres" if prediction.report.measured else "scale guessed from the photo, not measured"
    record = {
        "format_version": FORMAT_VERSION,
        **details,
        "units": units,
        "axes": AXES,
        "width": metres.shape[1],
        "height": metres.shape[0],
        "intrinsics": {name: round(camera.flat[i], 3) for name, i in (("fx", 0), ("fy", 4), ("cx", 2), ("cy", 5))},
        **asdict(prediction.report),
        "confidence_given": frame.confidence is not None,
        "metric_fit": dict(zip(("scale", "shift"), prediction["metric_fit"].tolist(), strict=True)),
        "points": int(np.count_nonzero(keep)),
    }
    depth_file, millimetre_file, cloud_file, preview_file, record_file = FILES
    with staged(folder) as scratch:
        np.save(scratch / depth_file, metres)
        write_png(scratch / millimetre_file, millimetres(metres))
        write_cloud(scratch / cloud_file, points, frame.image, keep, f"{units}; {AXES}")
        write_png(scratch / preview_file, preview(frame.image, frame.depth, metres))
        (scratch / record_file).write_text(json.dumps(record, indent=2) + "\n")
    return record
