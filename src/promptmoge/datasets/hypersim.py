"""Hypersim: rendered interiors in HDF5, whose depth is the length of each ray."""

import io
import re
from functools import partial

import numpy as np

from promptmoge.datasets.sample import DataSet, Entry, Sample
from promptmoge.extras import needs_extra
from promptmoge.geometry.camera import pinhole
from promptmoge.io.captures.archive import File, Folder, beside
from promptmoge.io.captures.streams import numbered
from promptmoge.io.captures.text import read_keyed
from promptmoge.io.reading import read_all, reading
from promptmoge.types.checks import check_size
from promptmoge.types.exceptions import InputError

_CAMERAS = "metadata_camera_parameters.csv"
_TO_OPENCV = np.array([1, -1, -1])


def _array(file: File) -> np.ndarray:
    with needs_extra("research"):
        import h5py
    with reading(file, "Hypersim array") as data, h5py.File(io.BytesIO(read_all(data))) as arrays:
        check_size(arrays["dataset"].shape[0], arrays["dataset"].size // arrays["dataset"].shape[0], "array")
        return np.nan_to_num(arrays["dataset"][()].astype(np.float32), nan=0, posinf=0, neginf=0)


def _tone_mapped(colour: np.ndarray, known: np.ndarray) -> np.ndarray:
    brightness = colour[known] @ np.array([0.3, 0.59, 0.11])
    scale = 0.8**2.2 / max(float(np.quantile(brightness, 0.9)) if known.any() else 1, 1e-4)
    return np.rint(255 * (colour * scale).clip(0, 1) ** (1 / 2.2)).astype(np.uint8)


def _load(colour: File, distance: File, normal: File | None, from_uv: np.ndarray) -> Sample:
    lengths = _array(distance)
    height, width = lengths.shape
    # Most cameras have a tilted image plane. Split into a turn and a pinhole, they give depth square to that plane.
    to_uv = np.array([[2 / width, 0, -1], [0, -2 / height, 1], [0, 0, 1]])
    turn, to_ray = np.linalg.qr(_TO_OPENCV[:, None] * from_uv @ to_uv)
    signs = np.sign(to_ray.diagonal())
    turn, to_ray = turn * signs, to_ray * signs[:, None] / abs(to_ray[2, 2])
    y, x = np.mgrid[:height, :width] + 0.5
    rays = (np.dstack([x, y, np.ones_like(x)]) @ to_ray.T).astype(np.float32)
    normals = None
    if normal:
        normals = ((_array(normal) * _TO_OPENCV) @ turn).astype(np.float32)
        normals *= -np.sign((normals * rays).sum(-1, keepdims=True))
    camera = pinhole(*np.linalg.inv(to_ray).flat[[0, 4, 2, 5]])
    return Sample(
        _tone_mapped(_array(colour), lengths > 0), lengths / np.linalg.norm(rays, axis=-1), camera, None, normals
    )


def _camera(scene: Folder) -> np.ndarray:
    if (table := beside(scene, _CAMERAS)) is None:
        raise InputError(f"{scene}: its depth needs {_CAMERAS}, from Hypersim's repository; put it beside the scenes")
    try:
        row = read_keyed(table, "camera table", "scene_name")[scene.path.name.lower()]
        return np.array([[float(row[f"m_cam_from_uv_{i}{j}"]) for j in range(3)] for i in range(3)])
    except (KeyError, ValueError):
        raise InputError(f"{table}: has no M_cam_from_uv numbers for {scene.path.name}") from None


def read(scenes: list[Folder]) -> DataSet:
    entries = []
    for scene in scenes:
        from_uv, images, room = _camera(scene), scene.folder("images"), scene.path.name
        for camera in sorted(
            m[1] for name in images.folders if (m := re.fullmatch(r"(scene_cam_\d+)_final_hdf5", name))
        ):
            colours, distances, normals = (
                numbered(images.folder(f"{camera}_{folder}_hdf5"), rf"frame\.(\d+)\.{kind}\.hdf5")
                for folder, kind in (("final", "color"), ("geometry", "depth_meters"), ("geometry", "normal_cam"))
            )
            for number in sorted(colours.keys() & distances.keys()):
                load = partial(_load, colours[number], distances[number], normals.get(number), from_uv)
                entries.append(Entry(f"{room}/{camera}/{number}", room, f"{room}/{camera}", load))
    return DataSet("Hypersim", entries, "rendered")
