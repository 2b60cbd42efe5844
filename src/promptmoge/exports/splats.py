"""A scan as a folder for splatting or NeRF training: photos, sharp depth, normals, cameras and a seed cloud."""

import json
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.geometry.poses import FLIP_YZ, rigid, transform
from promptmoge.io.atomic import staged
from promptmoge.io.writers import millimetres, normal_colours, write_cloud, write_jpeg, write_png
from promptmoge.reconstruction.predictions import progress
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.types.exceptions import InputError

_Y_TO_Z_UP = rigid(Rotation.from_euler("x", 90, degrees=True), 0)
_SEEDS_PER_FRAME, _SEED_SPACING = 8000, 1 / 100  # the spacing is a share of the scan's typical depth


class _View(NamedTuple):
    name: str
    size: tuple[int, ...]
    camera: np.ndarray
    points: np.ndarray  # [N, 3] seeds in the camera's axes
    colours: np.ndarray
    pose: np.ndarray = np.eye(4)


def _write_frame(folder: Path, scan: Reconstruction, name: str) -> _View:
    whole = scan.full_view(name)
    assert whole.image is not None
    write_jpeg(folder / "images" / f"{name}.jpg", whole.image)
    write_png(folder / "depth" / f"{name}.png", millimetres(whole.depth))
    write_png(folder / "normals" / f"{name}.png", normal_colours(scan.normals(name, whole.depth.shape)))
    view = scan.view(name).trusted()
    points = np.random.default_rng(0).permutation(view.points()[view.depth > 0])[:_SEEDS_PER_FRAME].copy()
    columns, rows = _pixels(points, whole.intrinsics).astype(int).T
    return _View(name, whole.depth.shape, whole.intrinsics, points, whole.image[rows, columns])


def _pixels(points: np.ndarray, camera: np.ndarray) -> np.ndarray:
    return (points @ camera.T)[:, :2] / points[:, 2:]


def _placed(views: list[_View], scan: Reconstruction) -> list[_View]:
    """In a world whose +Z is up, with one seed at most in each small cube."""
    views = [view._replace(pose=_Y_TO_Z_UP @ scan.poses[view.name]) for view in views]
    world = np.concatenate([transform(view.pose, view.points) for view in views])
    cubes = ((world - world.min(0)) / (_SEED_SPACING * scan.typical_depth)).astype(np.int64)
    keep = np.zeros(len(world), bool)
    keep[np.unique(np.ravel_multi_index(tuple(cubes.T), cubes.max(0) + 1), return_index=True)[1]] = True
    shares = np.split(keep, np.cumsum([len(view.points) for view in views]))
    return [
        v._replace(points=v.points[share], colours=v.colours[share]) for v, share in zip(views, shares, strict=False)
    ]


def _write_nerfstudio(folder: Path, views: list[_View]) -> None:
    frames = [
        {
            "file_path": f"images/{view.name}.jpg",
            "depth_file_path": f"depth/{view.name}.png",
            "normal_file_path": f"normals/{view.name}.png",
            "transform_matrix": (view.pose @ FLIP_YZ).tolist(),
            **dict(zip(("fl_x", "fl_y", "cx", "cy"), view.camera.flat[[0, 4, 2, 5]].tolist(), strict=True)),
            "w": view.size[1],
            "h": view.size[0],
        }
        for view in views
    ]
    scene = {"camera_model": "OPENCV", "orientation_override": "none", "ply_file_path": "seeds.ply", "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(scene, indent=1) + "\n")
    points = np.concatenate([transform(view.pose, view.points) for view in views])
    colours = np.concatenate([view.colours for view in views])
    write_cloud(folder / "seeds.ply", points, colours, np.ones(len(points), bool), "metres; +Z up")


def _write_colmap(folder: Path, views: list[_View]) -> None:
    """Each seed has a track of one: the pixel that it came from."""
    cameras, images, points = [], [], list[str]()
    for number, view in enumerate(views, 1):
        cameras.append(_line(number, "PINHOLE", *view.size[::-1], *view.camera.flat[[0, 4, 2, 5]]))
        to_camera, first = np.linalg.inv(view.pose), len(points) + 1
        rotation = Rotation.from_matrix(to_camera[:3, :3]).as_quat(scalar_first=True)
        images.append(_line(number, *rotation, *to_camera[:3, 3], number, f"{view.name}.jpg"))
        pixels = _pixels(view.points, view.camera).tolist()
        images.append(_line(*(f"{x:.2f} {y:.2f} {seed}" for seed, (x, y) in enumerate(pixels, first))))
        seeds = zip(transform(view.pose, view.points).round(5).tolist(), view.colours.tolist(), strict=True)
        points += [_line(first + n, *position, *colour, 0, number, n) for n, (position, colour) in enumerate(seeds)]
    (folder / "sparse/0").mkdir(parents=True)
    for name, lines in (("cameras", cameras), ("images", images), ("points3D", points)):
        (folder / f"sparse/0/{name}.txt").write_text("".join(lines), "utf-8")


def _line(*values: object) -> str:
    return " ".join(map(str, values)) + "\n"


def require_empty(folder: Path) -> None:
    """Trainers read whatever lies in these folders, so old files must not stay; and they are not ours to delete."""
    for name in ("images", "depth", "normals", "sparse", "transforms.json", "seeds.ply"):
        if (folder / name).exists():
            raise InputError(f"{folder / name}: already exists; choose an empty --out")


def export(scan: Reconstruction, folder: Path, layout: Literal["nerfstudio", "colmap"]) -> None:
    require_empty(folder)
    with staged(folder) as scratch:
        for name in ("images", "depth", "normals"):
            (scratch / name).mkdir()
        views = [_write_frame(scratch, scan, name) for name in progress(scan.poses, "writing", scan.options.verbose)]
        (_write_colmap if layout == "colmap" else _write_nerfstudio)(scratch, _placed(views, scan))
