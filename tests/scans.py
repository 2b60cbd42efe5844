"""What the tests of whole scans share."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.cli.main import main
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import rigid, transform


def run(capsys, *arguments):
    main([str(argument) for argument in arguments])
    return "".join(capsys.readouterr())


def sensor_map(frame):
    return DepthMap(frame.depth, frame.intrinsics / [[8], [8], [1]], frame.pose)


def surface_of(frames):
    return np.concatenate([transform(f.pose, sensor_map(f).points().reshape(-1, 3)) for f in frames])


def ceiling_of(room):
    return room.mesh.vertices[room.mesh.faces[room.face_material == 1]][..., 1].min()


def wall(tour, distance=2.0, count=20):
    """A wall along z = distance, from a camera that slides along it."""
    depth = np.full((48, 64), distance, np.float32)
    poses = (rigid(Rotation.from_euler("z", np.pi), (0.1 * n, 0, 0)) for n in range(count))
    return [replace(tour[0], depth=depth, pose=pose, timestamp=n) for n, pose in enumerate(poses)]
