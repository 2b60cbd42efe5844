"""A whole scan's point cloud, as LAS or PLY."""

from pathlib import Path

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.io.writers import write_cloud

_LAS_STEP = 0.0001  # metres; 32 bits of these reach 200 km


def _write_las(path: Path, points: np.ndarray, colours: np.ndarray) -> None:
    with needs_extra("room"):
        import laspy

    z_up = points[:, [0, 2, 1]] * (1, -1, 1)
    header = laspy.LasHeader(point_format=2, version="1.2")  # the oldest with colour, which every program reads
    header.scales, header.offsets = np.full(3, _LAS_STEP), np.floor(z_up.min(0))
    header.generating_software = "promptmoge"
    cloud = laspy.LasData(header)
    cloud.xyz = z_up
    cloud.red, cloud.green, cloud.blue = 257 * colours.T.astype(np.uint16)
    cloud.return_number[:] = cloud.number_of_returns[:] = 1
    cloud.write(path)


def write_points(path: Path, points: np.ndarray, colours: np.ndarray, origin: np.ndarray) -> None:
    """[N, 3] points with +Y up. LAS has +Z up and keeps map coordinates; PLY's floats need `origin` subtracted."""
    if path.suffix.lower() == ".las":
        _write_las(path, points, colours)
    else:
        write_cloud(path, points - origin, colours, np.ones(len(points), bool), "metres; +Y up")
