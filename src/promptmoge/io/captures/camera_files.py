"""A file that describes one camera, as a table, an array or JSON: its intrinsics, its pose, or both."""

from typing import Any, NamedTuple

import numpy as np

from promptmoge.geometry.camera import pinhole
from promptmoge.io import fields
from promptmoge.io.captures.text import quaternion_pose, read_matrix
from promptmoge.io.maps import decode_npy
from promptmoge.io.reading import reading, reading_json
from promptmoge.types.checks import as_pose
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

_MATRIX_KEYS = ("K", "intrinsics", "intrinsic", "intrinsic_matrix", "camera_matrix", "cam_K")
_SCALAR_KEYS = (("fx", "fy", "cx", "cy"), ("fx", "fy", "ppx", "ppy"), ("fl_x", "fl_y", "cx", "cy"))
_SIZE_KEYS = (("height", "width"), ("h", "w"))
_POSE_KEYS = ("pose", "camera_to_world", "c2w", "transform_matrix", "extrinsic", "extrinsics")
_UNIT_KEYS = ("depth_scale", "png_depth_scale")
_SECTION_KEYS = ("camera", "camera_params", "intrinsics", "intrinsic")
_MIN_FOCAL = 10  # pixels; no entry of a rotation is this large beside a 1
_MIN_VALUES_PER_METRE = 100  # a `depth_scale` nearer to 1 may be either way up, or a factor to millimetres


class Camera(NamedTuple):
    """What one file says; the rest is None."""

    intrinsics: np.ndarray | None = None  # [3, 3]
    size: tuple[int, int] | None = None  # the grid that the intrinsics are for, if not the photo's
    pose: np.ndarray | None = None
    depth_unit: float | None = None  # metres per stored integer
    truth_unit: float | None = None

    @property
    def is_empty(self) -> bool:
        return all(value is None for value in self)

    def over(self, other: "Camera") -> "Camera":
        """This camera, with the other's values where it has none."""
        stated: dict[str, Any] = {name: value for name, value in self._asdict().items() if value is not None}
        merged = other._replace(**stated)
        return merged if self.intrinsics is None else merged._replace(size=self.size)


def intrinsics_matrix(values: np.ndarray) -> np.ndarray:
    """[3, 3] from (fx, fy, cx, cy), from 9 numbers by rows or by columns, or from the corner of a 3×4 or 4×4."""
    if values.size == 4:
        return pinhole(*values.ravel())
    if values.size in (12, 16):
        return values.reshape(-1, 4)[:3, :3]
    if values.size != 9:
        raise InputError(f"intrinsics are 4 numbers or a 3×3 matrix, not {values.size} numbers")
    matrix = values.reshape(3, 3)
    return matrix if matrix[:2, 2].any() else matrix.T


def _from_numbers(values: np.ndarray) -> Camera:
    flat = values.ravel()
    if flat.size in (7, 8):  # x y z qx qy qz qw, perhaps after a time
        return Camera(pose=quaternion_pose(flat[-7:-4], flat[-4:]))
    if flat.size in (12, 16) and not (flat[0] >= _MIN_FOCAL and flat[10] == 1):
        return Camera(pose=as_pose(flat))
    return Camera(intrinsics_matrix(flat))


def _depth_unit(entries: fields.Entries, keys: tuple[str, ...]) -> float | None:
    """Tools write either values per metre or metres per value under the same names."""
    scale = next((fields.optional_number(entries, key) for key in keys if key in entries), None) or 1
    if scale >= _MIN_VALUES_PER_METRE:
        return 1 / scale
    return scale if 0 < scale <= 1 / _MIN_VALUES_PER_METRE else None


def camera_in(entries: fields.Entries) -> Camera:
    for key in _SECTION_KEYS:
        if isinstance(entries.get(key), dict):
            entries = {**entries, key: None, **entries[key]}
    given = {key for key, value in entries.items() if value not in (None, [])}
    intrinsics = size = pose = None
    if matrix_key := next((key for key in _MATRIX_KEYS if key in given), None):
        intrinsics = intrinsics_matrix(fields.numbers(entries, matrix_key))
    elif scalar_keys := next((keys for keys in _SCALAR_KEYS if given.issuperset(keys)), None):
        intrinsics = pinhole(*(fields.number(entries, key) for key in scalar_keys))
    if intrinsics is not None and (size_keys := next((keys for keys in _SIZE_KEYS if given.issuperset(keys)), None)):
        size = fields.size(entries, *size_keys)
    if pose_key := next((key for key in _POSE_KEYS if key in given), None):
        pose = as_pose(fields.numbers(entries, pose_key))
    unit_keys = (*_UNIT_KEYS, "scale") if "fx" in given else _UNIT_KEYS  # a bare "scale" beside fx is Replica's
    truth_unit = fields.optional_number(entries, "truth_scale")
    return Camera(intrinsics, size, pose, _depth_unit(entries, unit_keys), truth_unit)


def read_numbers(path: Source, what: str) -> np.ndarray:
    """[rows, columns] from a text table or an NPY file."""
    if not str(path).lower().endswith(".npy"):
        return read_matrix(path, what)
    with reading(path, what) as file:
        array = np.atleast_2d(decode_npy(file)).astype(float)
        return array.reshape(len(array), -1)


def read_camera(path: Source) -> Camera:
    if str(path).lower().endswith(".json"):
        with reading_json(path, "camera") as entries:
            return camera_in(entries)
    values = read_numbers(path, "camera matrix")
    try:
        return _from_numbers(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
