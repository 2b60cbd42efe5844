"""Small data sets, written in the real ones' layouts. Each takes rendered views."""

import json

import cv2
import h5py
import numpy as np
from apps import save
from PIL import Image, PngImagePlugin

from promptmoge.simulation import sensor


def millimetres(depth):
    return np.rint(1000 * depth).astype(np.uint16)


def arkitscenes(root, videos, split="Validation"):
    """The upsampling set. `videos` maps (video, visit, sky) to upright views, stored as the camera saw them."""
    table = root / "metadata.csv"
    rows = table.read_text() if table.exists() else "video_id,visit_id,sky_direction,fold\n"
    for (video, visit, sky), views in videos.items():
        rows += f"{video},{visit},{sky},{split}\n"
        for number, view in enumerate(views):
            reading = sensor.arkit(np.random.default_rng(number), view.depth, (48, 64))
            assets = {
                "wide": view.image,
                "highres_depth": millimetres(view.depth),
                "lowres_depth": millimetres(0.98 * reading.depth),
                "confidence": reading.confidence,
            }
            for asset, picture in assets.items():
                stored = np.rot90(picture, {"Up": 0, "Left": 1, "Down": 2}[sky])
                save(root / f"{split}/{video}/{asset}/{video}_{100 + number:.3f}.png", np.ascontiguousarray(stored))
    table.write_text(rows)


def hypersim(root, scenes, tilt=0.3):
    """Each scene's camera has its image plane turned by `tilt`, as most of the real ones have."""
    turn = cv2.Rodrigues(np.array([tilt, 0, 0.0]))[0]
    rows = ["scene_name," + ",".join(f"M_cam_from_uv_{i}{j}" for i in range(3) for j in range(3))]
    for name, views in scenes.items():
        (height, width), to_ray = views[0].depth.shape, np.linalg.inv(views[0].intrinsics)
        from_uv = (
            np.diag([1, -1, -1]) @ turn @ to_ray @ [[width / 2, 0, width / 2], [0, -height / 2, height / 2], [0, 0, 1]]
        )
        rows.append(",".join([name, *map(str, from_uv.ravel())]))
        y, x = np.mgrid[:height, :width] + 0.5
        lengths = np.linalg.norm(np.dstack([x, y, np.ones_like(x)]) @ to_ray.T, axis=-1)
        for number, view in enumerate(views):
            distance, normal = view.depth * lengths, view.normal @ turn.T * (1, -1, -1)
            distance[0, 0], normal[1::2] = np.nan, -normal[1::2]
            arrays = {
                "final_hdf5/frame.{}.color": 7 * (view.image / 255) ** 2.2,
                "geometry_hdf5/frame.{}.depth_meters": distance,
                "geometry_hdf5/frame.{}.normal_cam": normal,
            }
            for pattern, array in arrays.items():
                path = root / f"{name}/images/scene_cam_00_{pattern.format(f'{2 * number:04}')}.hdf5"
                path.parent.mkdir(parents=True, exist_ok=True)
                with h5py.File(path, "w") as file:
                    file["dataset"] = array.astype(np.float16)
    (root / "metadata_camera_parameters.csv").write_text("\n".join(rows))


def moge(root, views):
    for number, view in enumerate(views):
        (height, width), near, far = view.depth.shape, float(view.depth.min()), float(view.depth.max())
        codes = np.rint(1 + 65533 * np.log(view.depth / near) / np.log(far / near)).astype(np.uint16)
        codes[:8, :8], codes[-8:, -8:], text = 0, 65535, PngImagePlugin.PngInfo()
        text.add_text("near", str(near))
        text.add_text("far", str(far))
        save(root / f"{number}/image.jpg", view.image)
        save(
            root / f"{number}/meta.json",
            json.dumps({"intrinsics": (view.intrinsics / [[width], [height], [1]]).tolist()}),
        )
        Image.fromarray(codes).save(root / f"{number}/depth.png", pnginfo=text)
    save(root / ".index.txt", "\n".join(map(str, range(len(views)))))


def frame_folders(root, views, lidar=None):
    """`lidar` makes each view's readings."""
    for name, view in views.items():
        save(root / name / "rgb.png", view.image)
        save(root / name / "truth.png", millimetres(5 * view.depth))
        save(root / name / "meta.json", json.dumps({"truth_scale": 0.0002, "K": view.intrinsics.tolist()}))
        if lidar:
            depth, confidence = lidar(view)
            save(root / name / "lidar.png", millimetres(depth))
            save(root / name / "confidence.png", confidence)
