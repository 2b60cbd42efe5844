"""The frame that an export is traced on and tested with."""

from typing import NamedTuple

import numpy as np

from promptmoge.geometry.camera import typical_phone
from promptmoge.simulation import scenes, sensor
from promptmoge.simulation.render import best_view

Size = tuple[int, int]  # height, width
_SEED, _VIEWS_TRIED = 2, 4
_HOLE_SHARE, _HOLE_SIDE = 0.03, 0.2  # of the grid's cells, and of its shorter side


class Reference(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8
    lidar_depth: np.ndarray  # [h, w] float32
    lidar_conf: np.ndarray  # [h, w] uint8


def reference_frame(photo: Size, grid: Size) -> Reference:
    """A rendered room and a simulated phone's readings, with a hole so that the fill is tested too."""
    rng = np.random.default_rng(_SEED)
    view = best_view(rng, scenes.room(rng), typical_phone(photo), photo, tries=_VIEWS_TRIED)
    reading = sensor.arkit(rng, view.depth, grid)
    return Reference(view.image, *sensor.punch_rectangles(rng, reading, _HOLE_SHARE, _HOLE_SIDE * min(grid)))
