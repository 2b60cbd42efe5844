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
# Hypersim's own tone map: it exposes the 90th percentile of brightness to 0.8 after gamma.
_LUMA, _GAMMA = np.array([0.3, 0.59, 0.11]), 2.2
_EXPOSED_QUANTILE, _EXPOSED_VALUE = 0.9, 0.8
_DARKEST = 1e-4  # keeps a black frame from dividing by zero


def _array(file: File) -> np.ndarray:
    with needs_extra("research"):
        import h5py
    with reading(file, "Hypersim array") as data, h5py.File(io.BytesIO(read_all(data))) as arrays:
        stored = arrays["dataset"]
        if not isinstance(stored, h5py.Dataset) or stored.ndim < 2 or not stored.size:
            raise InputError("holds no picture")
        check_size(len(stored), stored.size // len(stored), "array")
        return np.nan_to_num(stored[()].astype(np.float32), nan=0, posinf=0, neginf=0)


def _tone_mapped(colour: np.ndarray, known: np.ndarray) -> np.ndarray:
    bright = float(np.quantile(colour[known] @ _LUMA, _EXPOSED_QUANTILE)) if known.any() else 1
    exposure = _EXPOSED_VALUE**_GAMMA / max(bright, _DARKEST)
    return np.rint(255 * (colour * exposure).clip(0, 1) ** (1 / _GAMMA)).astype(np.uint8)


def _load(colour: File, distance: File, normal: File | None, from_uv: np.ndarray) -> Sample:
    lengths = _array(distance)
    height, width = lengths.shape
    # Most cameras have a tilted image plane. QR splits them into a rotation and a pinhole square to that plane.
    to_uv = np.array([[2 / width, 0, -1], [0, -2 / height, 1], [0, 0, 1]])
    turn, to_ray = np.linalg.qr(_TO_OPENCV[:, None] * from_uv @ to_uv)
    signs = np.sign(to_ray.diagonal())
    turn = turn * signs  # so that the focal lengths are positive
    to_ray = to_ray * signs[:, None] / abs(to_ray[2, 2])  # the inverse of the intrinsics
    y, x = np.mgrid[:height, :width] + 0.5
    rays = (np.dstack([x, y, np.ones_like(x)]) @ to_ray.T).astype(np.float32)  # [H, W, 3], with z = 1
    normals = None
    if normal:
        normals = ((_array(normal) * _TO_OPENCV) @ turn).astype(np.float32)
        normals *= -np.sign((normals * rays).sum(-1, keepdims=True))  # some are stored facing away
    camera = pinhole(*np.linalg.inv(to_ray).flat[[0, 4, 2, 5]])
    depth = lengths / np.linalg.norm(rays, axis=-1)
    return Sample(_tone_mapped(_array(colour), lengths > 0), depth, camera, None, normals)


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
        matches = (re.fullmatch(r"(scene_cam_\d+)_final_hdf5", name) for name in sorted(images.folders))
        for camera in (match[1] for match in matches if match):
            final, geometry = images.folder(f"{camera}_final_hdf5"), images.folder(f"{camera}_geometry_hdf5")
            colours = numbered(final, r"frame\.(\d+)\.color\.hdf5")
            distances = numbered(geometry, r"frame\.(\d+)\.depth_meters\.hdf5")
            normals = numbered(geometry, r"frame\.(\d+)\.normal_cam\.hdf5")
            for number in sorted(colours.keys() & distances.keys()):
                load = partial(_load, colours[number], distances[number], normals.get(number), from_uv)
                entries.append(Entry(f"{room}/{camera}/{number}", room, f"{room}/{camera}", load))
    return DataSet("Hypersim", entries, "rendered")
