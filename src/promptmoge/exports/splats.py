"""A scan as a folder for splatting or NeRF training: photos, depth, normals, cameras, a seed cloud and masks."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.exports import folder as names
from promptmoge.exports.cameras import Pinhole, shared_pinholes
from promptmoge.exports.colmap import PosedImage, write_model
from promptmoge.exports.folder import Layout, claim_export
from promptmoge.exports.seeds import SeedCloud, Seeds
from promptmoge.geometry.camera import rescale
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import FLIP_YZ, rigid, transform
from promptmoge.io.outputs import Output
from promptmoge.io.writers import millimetres, normal_colours, write_cloud, write_jpeg, write_png
from promptmoge.meshing.evidence import Evidence
from promptmoge.meshing.objects import fuse_object
from promptmoge.meshing.raster import project, rasterise
from promptmoge.meshing.surface import Geometry, choose_voxel, fuse_surface
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.reconstruction.workers import progress
from promptmoge.types.exceptions import InputError

_Y_TO_Z_UP = rigid(Rotation.from_euler("x", 90, degrees=True), 0)
_TRIANGLES = 100_000  # of the surface that seeds and masks come from
_SEED_VOXELS = 1.5  # times a mesh's voxel, which is about as far apart as the seeds are
_MASK_MARGIN = 0.003  # of the photo's longer side, so that the mask holds the whole outline
_OUTLINE_GAP = 0.01  # of the same: the widest strip of flying pixels
_INVERSE_LEVELS = 2**16  # Inria's trainer divides by this


def _exported_view(
    evidence: Evidence, name: str, cameras: dict[tuple[int, ...], Pinhole]
) -> tuple[DepthMap, np.ndarray]:
    """The frame and its [H, W, 3] uint8 normals, through the shared camera."""
    whole = evidence.cleared(name, evidence.scan.full_view(name))
    assert whole.image is not None and whole.weight is not None
    camera, normals = cameras[whole.depth.shape], normal_colours(evidence.scan.normals(name, whole.depth.shape))
    depth, weight, normals = (
        camera.resampled(picture, whole.intrinsics, cv2.INTER_NEAREST)
        for picture in (whole.depth, whole.weight, normals)
    )
    image = camera.resampled(whole.image, whole.intrinsics, cv2.INTER_CUBIC)
    normals[weight <= 0] = 128
    return DepthMap(depth, camera.intrinsics, evidence.local_pose(whole.pose), weight, image=image), normals


def _inverse_depth(view: DepthMap, scale: float) -> np.ndarray:
    """uint16. Inria's trainer has no value for unknown, and takes 0 for infinity; so outlines keep their depth."""
    assert view.weight is not None
    width = 2 * round(_OUTLINE_GAP * max(view.depth.shape) / 2) + 3
    known = cv2.morphologyEx((view.weight > 0).view(np.uint8), cv2.MORPH_CLOSE, np.ones((width, width), np.uint8))
    levels = np.divide(_INVERSE_LEVELS / scale, view.depth, np.zeros_like(view.depth), where=view.depth * known > 0)
    return np.minimum(levels + 0.5, _INVERSE_LEVELS - 1).astype(np.uint16)


def _mask(view: DepthMap, geometry: Geometry) -> np.ndarray:
    ids = rasterise(project(geometry.vertices, view.intrinsics, view.pose), geometry.faces, view.depth.shape)[1]
    width = 2 * round(_MASK_MARGIN * max(ids.shape)) + 1
    return cv2.dilate(np.uint8(255) * (ids >= 0), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width)))


def _camera_fields(camera: Pinhole) -> dict[str, Any]:
    values = (*camera.intrinsics.flat[[0, 4, 2, 5]].tolist(), *camera.size[::-1])
    return dict(zip(("fl_x", "fl_y", "cx", "cy", "w", "h"), values, strict=True))


def _write_nerfstudio(folder: Path, images: list[PosedImage], cloud: SeedCloud, masks: bool) -> None:
    frames = [
        {
            "file_path": f"{names.IMAGES}/{image.name}.jpg",
            "depth_file_path": f"{names.DEPTH}/{image.name}.png",
            "normal_file_path": f"{names.NORMALS}/{image.name}.png",
            **({"mask_path": f"{names.MASKS}/{image.name}.png"} if masks else {}),
            "transform_matrix": (image.pose @ FLIP_YZ).tolist(),
            **_camera_fields(image.camera),
        }
        for image in images
    ]
    scene = {"camera_model": "OPENCV", "orientation_override": "none", "ply_file_path": names.SEEDS}
    if all(image.camera is images[0].camera for image in images):
        scene |= _camera_fields(images[0].camera)
    (folder / names.TRANSFORMS).write_text(json.dumps(scene | {"frames": frames}, indent=1) + "\n")
    write_cloud(folder / names.SEEDS, cloud.points, cloud.colours, np.ones(len(cloud.points), bool), "metres; +Z up")


def _write_colmap(folder: Path, images: list[PosedImage], cloud: SeedCloud, inverse_scale: float) -> None:
    write_model(folder / names.MODEL, images, cloud)
    scales = {image.name: {"scale": inverse_scale, "offset": 0.0} for image in images}
    (folder / names.MODEL / "depth_params.json").write_text(json.dumps(scales, indent=1) + "\n")


def write_export(scan: Reconstruction, output: Output, layout: Layout, masks: bool) -> list[str]:
    """Into an output that was claimed before the work began. Returns what was left out, as sentences."""
    evidence = Evidence(scan, depth_only=False)
    if masks:
        geometry, spacing, _ = fuse_object(evidence, None, _TRIANGLES)
    else:
        spacing = _SEED_VOXELS * choose_voxel(evidence)
        geometry = fuse_surface(evidence, spacing, _TRIANGLES)
    seeds, images = Seeds(geometry, spacing), []
    cameras = shared_pinholes(Pinhole(*scan.camera(name)) for name in scan.poses)
    by_size = {camera.size: camera for camera in cameras.values()}
    # One scale for all frames, since Inria's trainer distrusts those that differ.
    inverse_scale = 1.1 / min(
        float(t.depth.min(initial=np.inf, where=t.depth > 0)) for t in evidence.thumbnails.values()
    )

    with output.staged() as folder:

        def path(kind: str, file: str) -> Path:
            (folder / kind).mkdir(exist_ok=True)
            return folder / kind / file

        for name in progress(scan.poses, "writing", scan.options.verbose):
            view, normals = _exported_view(evidence, name, cameras)
            assert view.image is not None
            trusted, png = replace(view.trusted(), image=view.image), f"{name}.png"
            write_jpeg(path(names.IMAGES, f"{name}.jpg"), view.image)
            write_png(path(names.DEPTH, png), millimetres(trusted.depth))
            write_png(path(names.NORMALS, png), normals)
            if layout == "colmap":
                write_png(path(names.INVERSE_DEPTH, png), _inverse_depth(view, inverse_scale))
            else:
                shutil.copyfile(path(names.NORMALS, png), path(names.DN_SPLATTER_NORMALS, png))
            if masks:
                write_png(path(names.MASKS, png), _mask(view, geometry))
            seeds.look(trusted)
            images.append(PosedImage(name, by_size[view.depth.shape], _Y_TO_Z_UP @ view.pose))

        cloud = seeds.cloud()
        cloud = cloud._replace(points=transform(_Y_TO_Z_UP, cloud.points))
        if layout == "colmap":
            _write_colmap(folder, images, cloud, inverse_scale)
        else:
            _write_nerfstudio(folder, images, cloud, masks)
        record = evidence.record(_Y_TO_Z_UP)
        for entry, image in zip(record["cameras"], images, strict=True):
            entry["normalised_intrinsics"] = rescale(image.camera.intrinsics, image.camera.size, (1, 1)).tolist()
        (folder / names.RECORD).write_text(json.dumps(record), "utf-8")
    return evidence.notes


def export(
    scan: Reconstruction, folder: Path, layout: Layout, *, object: bool = False, overwrite: bool = False
) -> None:
    """With `object`, also masks of the thing that the scan circles, and seeds of that alone."""
    if layout not in get_args(Layout):
        raise InputError(f"format must be 'nerfstudio' or 'colmap', not {layout!r}")
    with claim_export(folder, scan.capture, overwrite) as output:
        write_export(scan, output, layout, object)
