"""The files that `promptmoge infer CAPTURE` writes for one frame."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.io.atomic import staged
from promptmoge.io.preview import preview
from promptmoge.io.results import AXES, camera_of
from promptmoge.io.writers import millimetres, normal_colours, write_cloud, write_png
from promptmoge.reconstruction.predictions import details_of
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction

SUFFIXES = {"depth": "png", "npy": "npy", "normals": "png", "points": "ply", "preview": "png", "uncertainty": "npy"}
_NEEDS = {"normals": "normal", "uncertainty": "uncertainty"}  # outputs of `infer`, by kind of file


class FrameResult(NamedTuple):
    """Parts that no chosen kind of file needs may be missing."""

    name: str
    view: DepthMap  # at the photo's size
    normals: np.ndarray | None
    frame: Frame | None
    details: dict[str, Any]


def path_of(folder: Path, kind: str, name: str) -> Path:
    return folder / kind / f"{name}.{SUFFIXES[kind]}"


def outputs_for(kinds: Collection[str]) -> list[str]:
    return ["depth", "intrinsics", "metric_fit", *(output for kind, output in _NEEDS.items() if kind in kinds)]


def of_prediction(frame: Frame, prediction: Prediction, kinds: Collection[str], keep_doubtful: bool) -> FrameResult:
    maps = {name: tensor.cpu().numpy() for name, tensor in prediction.items()}
    support = prediction.support().numpy() if "points" in kinds and not keep_doubtful else None
    view = DepthMap(maps["depth"], camera_of(prediction), np.eye(4), support, maps.get("uncertainty"))
    return FrameResult(frame.name, view, maps.get("normal"), frame, details_of(prediction))


def of_reconstruction(scan: Reconstruction, name: str, kinds: Collection[str]) -> FrameResult:
    depth_only = {"depth", "npy", "normals", "preview"}.issuperset(kinds)
    view = scan.store.read_full_size(name) if depth_only else scan.full_view(name, photo=False)
    normals = scan.normals(name, view.depth.shape) if "normals" in kinds else None
    frame = scan.frame(name) if "points" in kinds or "preview" in kinds else None
    return FrameResult(
        name, view, normals, frame, scan.store.details(name) | {"multi_view": name in scan.store.refined}
    )


def write_files(folder: Path, result: FrameResult, kinds: Collection[str]) -> None:
    """All of the frame's files, or none."""
    name, view, normals, frame, _ = result

    def write_points(path: Path) -> None:
        assert frame is not None
        keep = view.on_surface() & (view.trusted().depth > 0)
        write_cloud(path, view.points(), frame.image, keep, f"metres; {AXES}")

    def write_preview(path: Path) -> None:
        assert frame is not None
        write_png(path, preview(frame.image, frame.depth, view.depth))

    def write_normals(path: Path) -> None:
        assert normals is not None
        write_png(path, normal_colours(normals))

    def write_uncertainty(path: Path) -> None:
        if view.uncertainty is None:
            raise InputError(f"frame {name} has no uncertainty to save: this model has no error head")
        np.save(path, view.uncertainty)

    writers: dict[str, Callable[[Path], None]] = {
        "depth": lambda path: write_png(path, millimetres(view.depth)),
        "npy": lambda path: np.save(path, np.where(view.depth > 0, view.depth, np.inf)),
        "normals": write_normals,
        "points": write_points,
        "preview": write_preview,
        "uncertainty": write_uncertainty,
    }
    with staged(folder) as scratch:
        for kind in kinds:
            (scratch / kind).mkdir()
            writers[kind](path_of(scratch, kind, name))
