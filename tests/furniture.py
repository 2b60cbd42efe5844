"""Scenes of boxes with exact depth, and reconstructions of them that skip the model. The world has +Y up."""

import numpy as np

from promptmoge import Capture, Frame
from promptmoge.geometry.camera import centred
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.options import ScanOptions
from promptmoge.reconstruction.report import ScanReport
from promptmoge.reconstruction.result import Reconstruction
from promptmoge.reconstruction.store import ViewStore

SIZE = (180, 240)
CAMERA = centred(190, SIZE)
FLOOR = ((-1.3, -0.1, -1.3), (1.3, 0, 1.3), (170, 170, 160))
STOOL = [  # 0.5 m wide, 0.3 m deep and 0.45 m high, on legs 3 cm thick
    ((-0.25, 0.4, -0.15), (0.25, 0.45, 0.15), (190, 60, 40)),
    *(((x, 0, z), (x + 0.03, 0.4, z + 0.03), (40, 50, 140)) for x in (-0.25, 0.22) for z in (-0.15, 0.12)),
]


def looking(eye, target):
    ahead = np.subtract(target, eye, dtype=float)
    ahead /= np.linalg.norm(ahead)
    right = np.cross(ahead, (0, 1, 0))
    right /= np.linalg.norm(right)
    return np.vstack([np.column_stack([right, np.cross(ahead, right), ahead, eye]), (0, 0, 0, 1)])


def circle(count=12, degrees=360, radius=0.9):
    angles = np.radians(np.linspace(0, degrees, count, endpoint=False) - (degrees < 360) * degrees / 2) + 0.1
    eyes = [(radius * np.sin(a), 0.6 + 0.25 * (n % 2), radius * np.cos(a)) for n, a in enumerate(angles)]
    return [looking(eye, (0, 0.2, 0)) for eye in eyes]


def pattern(points):
    """0.6 to 1, with a period of 10 cm."""
    return 0.8 + 0.2 * np.sin(points @ (63.0, 17, 0)) * np.sin(points @ (0, 41.0, 63))


def photograph(boxes, pose, intrinsics=CAMERA, size=SIZE):
    """A photo, and its depth: 0 where there is no box."""
    lines, columns = np.indices(size) + 0.5
    rays = np.dstack([columns, lines, np.ones(size)]) @ (pose[:3, :3] @ np.linalg.inv(intrinsics)).T + 1e-12
    depth, colour = np.full(size, np.inf), np.full((*size, 3), 255.0)
    for low, high, paint in boxes:
        ends = [(np.array([low, high])[:, a, None, None] - pose[a, 3]) / rays[..., a] for a in range(3)]
        enters, leaves = np.max([e.min(0) for e in ends], 0), np.min([e.max(0) for e in ends], 0)
        hit = (enters > 0) & (enters <= leaves) & (enters < depth)
        depth[hit], colour[hit] = enters[hit], paint
    depth = np.nan_to_num(depth, posinf=0)
    return np.uint8(colour * pattern(pose[:3, 3] + rays * depth[..., None])[..., None]), np.float32(depth)


def shots(boxes, poses):
    return [(*photograph(boxes, pose), pose) for pose in poses]


def reconstruction(folder, frames, intrinsics=CAMERA, weight=1.0):
    """Of (photo, depth, pose) frames, as if the model had returned their depth."""
    folder.mkdir(exist_ok=True)
    store, up = ViewStore(folder), np.array([0.0, 1, 0])
    for number, (image, depth, pose) in enumerate(frames):
        view = DepthMap(depth, intrinsics, pose)
        store.write(str(number), DepthMap(depth, intrinsics, pose, weight * view.on_surface(), image=image))
        store.write_full_size(str(number), view, view.normals())
    given = [Frame(str(n), image, depth, None, intrinsics, pose=pose) for n, (image, depth, pose) in enumerate(frames)]
    capture = Capture.from_frames(given, up)
    typical_depth = np.median([np.median(depth[depth > 0]) for _, depth, _ in frames])
    return Reconstruction(capture, store, up, float(typical_depth), ScanReport.begin(capture), ScanOptions())


def distances(points, boxes):
    """[N] to the nearest box's surface."""
    outside = [np.maximum(np.subtract(low, points), points - high) for low, high, _ in boxes]
    return np.min([np.abs(np.linalg.norm(o.clip(0), axis=1) + o.max(1).clip(max=0)) for o in outside], 0)
