"""An endless, seeded stream of training crops from scenes that are rendered as they are needed."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from torch.utils.data import Dataset, default_collate

from promptmoge.geometry.camera import centred
from promptmoge.simulation.depth_cameras import feature_points, spinning_lidar, stereo, structured_light
from promptmoge.simulation.photo import photograph
from promptmoge.simulation.randomness import log_uniform
from promptmoge.simulation.render import outline_share, render
from promptmoge.simulation.scenes import random_pose, random_scene
from promptmoge.simulation.sensor import pooled
from promptmoge.simulation.sensor_mix import (
    Mix,
    Sensor,
    draw_reading,
    faultless,
    guided_phone,
    holed,
    one_pulse,
    phone,
    scattered,
)
from promptmoge.training.crops import Batch, as_example, randomly_turned
from promptmoge.training.recipes import CROPS_PER_FRAME

_FRAME = (480, 640)
_WINDOW = 400  # crops come from this many of the newest frames, which bounds memory at 0.9 GB a stream
_MIN_DEPTH, _MIN_EDGE_SHARE = 0.25, 0.03  # a view that is nearer or barer teaches little
_EDGE_CURVATURE = 0.015  # a second difference of log depth between cells that no smooth surface has
_MAX_DENSE_RATIO = 5  # above this many pixels a cell, every third pixel is scored, which teaches as much for less


class Layout(NamedTuple):
    """The shape that a batch's crops share, and the sensors that suit it."""

    share: float  # of the steps
    ratio: int  # photo pixels across a sensor cell
    side: float  # in units of the recipe's crop. Wide crops hold wide gaps, and a batch has fewer of them.
    sensors: Mix
    is_pooled: bool = False  # whether the sensor has twice the crop's grid, which S then halves


_ON_PHOTO_GRID: Mix = {structured_light: 0.45, stereo: 0.2, faultless: 0.12, holed: 0.08, spinning_lidar: 0.15}
_SPARSE: Mix = {scattered: 0.6, one_pulse: 0.16, feature_points: 0.12, spinning_lidar: 0.12}
_LOW_RATIO_PHONES: Mix = {phone: 0.3, guided_phone: 0.5, holed: 0.16, faultless: 0.04}
_PHONES: Mix = {phone: 0.66, guided_phone: 0.08, holed: 0.23, faultless: 0.03}
_OVERSAMPLED: Mix = {phone: 0.5, guided_phone: 0.35, faultless: 0.15}
_COARSE: Mix = {faultless: 0.86, holed: 0.08, phone: 0.06}
LAYOUTS = (
    Layout(0.02, 1, 1, _ON_PHOTO_GRID),
    Layout(0.08, 2, 1, _ON_PHOTO_GRID, is_pooled=True),
    Layout(0.03, 4, 1, _SPARSE),
    Layout(0.07, 9, 1, _SPARSE),
    Layout(0.02, 2, 1, _LOW_RATIO_PHONES),
    Layout(0.04, 4, 2, _PHONES),
    Layout(0.10, 4, 1, _LOW_RATIO_PHONES),
    Layout(0.07, 5, 1, _LOW_RATIO_PHONES),
    Layout(0.26, 9, 1, _PHONES),
    Layout(0.08, 9, 1, _OVERSAMPLED, is_pooled=True),
    Layout(0.04, 12, 0.5, _COARSE),
    Layout(0.19, 18, 0.5, _COARSE),
)


@dataclass(frozen=True)
class RenderedCrops(Dataset[Batch]):
    """Batch `step` depends on the seed and `step` alone, so a resumed run sees the same data."""

    seed: int
    batch_size: int
    cells: int
    streams: int = 1  # steps take turns among these, each with frames of its own, so that workers share no work
    photos: tuple[Path, ...] = ()
    share: range | None = None  # this process's places in the batch
    learned: Sensor | None = None  # takes the place of the hand-written photo-guided phone
    crops_per_frame: int = CROPS_PER_FRAME

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, 0, step])
        layout = LAYOUTS[rng.choice(len(LAYOUTS), p=[layout.share for layout in LAYOUTS])]
        cells = min(int(self.cells * layout.side), _FRAME[0] // layout.ratio)
        if self.learned:
            sensors = {self.learned if kind is guided_phone else kind: share for kind, share in layout.sensors.items()}
            layout = layout._replace(sensors=sensors)

        turn, stream = divmod(step, self.streams)
        newest = self.batch_size + turn * self.batch_size // self.crops_per_frame
        frame_numbers = rng.integers(max(0, newest - _WINDOW), newest, self.batch_size)
        places = self.share or range(self.batch_size)
        count = max(1, round(len(places) / max(layout.side, 1) ** 2))
        crops = []
        for place in places[:count]:
            image, truth = rendered_frame((self.seed, 1, stream, int(frame_numbers[place])), self.photos)
            crop_rng = np.random.default_rng([self.seed, 2, step, place])
            crops.append(_crop(crop_rng, image, truth, cells, layout))
        return default_collate(crops)


@lru_cache(_WINDOW + 100)
def rendered_frame(key: tuple[int, ...], photos: tuple[Path, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A [480, 640, 3] picture of a random scene, and its depth."""
    rng = np.random.default_rng(key)
    while True:
        scene = random_scene(rng, photos)
        intrinsics = centred(log_uniform(rng, 360, 1200), _FRAME)
        view = render(scene, random_pose(rng, scene), intrinsics, _FRAME)
        if view.depth.min() > _MIN_DEPTH and outline_share(view.depth) > _MIN_EDGE_SHARE:
            return view.image, view.depth


def _edge_share(depth: np.ndarray) -> float:
    return float(np.mean(np.abs(np.diff(np.log(depth), 2)) > _EDGE_CURVATURE))


def _crop(rng: Generator, image: np.ndarray, truth: np.ndarray, cells: int, layout: Layout) -> Batch:
    """Of two random windows, the one with more depth edges."""
    ratio = layout.ratio
    side = cells * ratio
    corners = rng.integers(0, np.subtract(truth.shape, side) + 1, (2, 2))
    windows = [np.s_[top : top + side, left : left + side] for top, left in corners]
    window = max(windows, key=lambda window: _edge_share(truth[window][::ratio, ::ratio]))
    image, truth = randomly_turned(rng, image[window], truth[window])
    # Adding to inverse depth flattens the scene and keeps its planes plane.
    truth = 1 / (1 / truth + log_uniform(rng, 0.01, 1.5) / float(truth.mean()))
    image = photograph(rng, image)
    if layout.is_pooled:
        reading = pooled(draw_reading(rng, layout.sensors, truth, image, (2 * cells, 2 * cells)), (cells, cells))
    else:
        reading = draw_reading(rng, layout.sensors, truth, image, (cells, cells))
    return as_example(image, reading, truth[1::3, 1::3] if ratio > _MAX_DENSE_RATIO else truth)
