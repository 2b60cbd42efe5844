"""What the page draws: a cloud or a mesh, its colourings and their keys. The world has +Y up, and is in metres."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import transform
from promptmoge.io.preview import colourise
from promptmoge.types.surface import Texture, Viewpoint

PHOTO = "Photo"
_RANGE = (0.02, 0.98)  # quantiles between which a colour bar runs, so that strays do not stretch it
_BAR_COLOURS, _BAR_LABELS = 33, 5
_TRAFFIC_LIGHTS = np.array([(60, 170, 110), (240, 190, 40), (220, 50, 47)], np.uint8)
_UNCERTAINTY_STEPS = (0.03, 0.08)  # of the depth; S gives about 1 % indoors, and 7 % where the sensor has doubts


class Colouring(NamedTuple):
    colours: np.ndarray  # [N, 3] uint8
    caption: str = ""  # of its key; a photo has none
    bar: np.ndarray = _TRAFFIC_LIGHTS  # [K, 3] the key's colours, from left to right
    labels: tuple[str, ...] = ()  # spread evenly under them


class Bounds(NamedTuple):
    """The 90 % bound of each point's depth, and the camera along whose ray it applies."""

    metres: np.ndarray  # [N]
    camera: np.ndarray  # [N] index into poses
    poses: np.ndarray  # [C, 4, 4]


@dataclass(frozen=True, eq=False)
class Layer:
    points: np.ndarray  # [N, 3]
    colourings: dict[str, Colouring]
    spacing: float  # between neighbouring points
    faces: np.ndarray | None = None  # [F, 3]; none for a cloud
    texture: Texture | None = None
    bounds: Bounds | None = None

    def below(self, height: float) -> "Layer":
        """Cut by a level plane. A face goes or stays with its centre."""
        if self.faces is not None:
            keep = self.points[self.faces, 1].mean(1) <= height
            texture = self.texture and self.texture._replace(uv=self.texture.uv[keep])
            return replace(self, faces=self.faces[keep], texture=texture)
        keep = self.points[:, 1] <= height
        colourings = {name: each._replace(colours=each.colours[keep]) for name, each in self.colourings.items()}
        bounds = self.bounds and Bounds(self.bounds.metres[keep], self.bounds.camera[keep], self.bounds.poses)
        return Layer(self.points[keep], colourings, self.spacing, bounds=bounds)


@dataclass(frozen=True, eq=False)
class Shown:
    """One frame, or a whole scan or mesh."""

    name: str
    layers: dict[str, Layer]
    eye: np.ndarray  # [3] where the page's camera starts
    target: np.ndarray  # [3]
    box: np.ndarray | None = None  # [2, 3] of a whole, without its strays; a frame has none
    cameras: tuple[Viewpoint, ...] = ()
    measured: bool = True  # false if the scale is a model's guess
    note: str = ""


def _ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """[N, 3] from red at `low` to blue at `high`."""
    shares = ((values - low) / (high - low + 1e-9)).clip(0, 1)
    return colourise(np.exp(shares, dtype=np.float32)[None], np.exp([0, 1]))[0]


def _scale(colours: np.ndarray, caption: str, ticks: np.ndarray) -> Colouring:
    return Colouring(colours, caption, _ramp(np.linspace(0, 1, _BAR_COLOURS), 0, 1), tuple(f"{t:.2f}" for t in ticks))


def depth_range(depths: np.ndarray) -> np.ndarray:
    return np.quantile(depths, _RANGE)


def by_depth(depths: np.ndarray, limits: np.ndarray) -> Colouring:
    near, far = np.log(limits)
    labels = np.exp(np.linspace(near, far, _BAR_LABELS))
    return _scale(_ramp(np.log(depths), near, far), "Depth in metres", labels)


def by_height(heights: np.ndarray, box: np.ndarray) -> Colouring:
    low, high = box[:, 1]
    return _scale(_ramp(heights, low, high), "Height in metres", np.linspace(0, high - low, _BAR_LABELS))


def by_uncertainty(shares: np.ndarray) -> Colouring:
    sure, doubtful = (f"{100 * step:g} %" for step in _UNCERTAINTY_STEPS)
    colours = _TRAFFIC_LIGHTS[np.digitize(shares, _UNCERTAINTY_STEPS)]
    return Colouring(colours, "90 % bound, of the depth", labels=(f"under {sure}", f"under {doubtful}", "more"))


def by_confidence(levels: np.ndarray) -> Colouring:
    return Colouring(_TRAFFIC_LIGHTS[2 - levels], "The sensor's confidence", labels=("high", "medium", "low"))


def cloud_of(view: DepthMap, keep: np.ndarray) -> Layer:
    """The [H, W] `keep` pixels in the view's world. With no photo, the surface is lit from the camera."""
    points, depths = view.points()[keep], view.depth[keep]
    if view.image is not None:
        colourings = {PHOTO: Colouring(view.image[keep])}
    else:
        facing = np.abs((view.normals()[keep] * points).sum(1)) / np.linalg.norm(points, axis=1)
        colourings = {"Shape": Colouring((40 + 180 * facing).astype(np.uint8)[:, None].repeat(3, 1))}
    bounds = None
    if view.uncertainty is not None:
        colourings["Uncertainty"] = by_uncertainty(view.uncertainty[keep] / depths)
        bounds = Bounds(view.uncertainty[keep], np.zeros(len(points), int), view.pose[None])
    spacing = float(np.median(depths) / view.intrinsics[0, 0]) if len(depths) else 0.0
    return Layer(transform(view.pose, points).astype(np.float32), colourings, spacing, bounds=bounds)


def joined(clouds: list[Layer]) -> Layer:
    """With the colourings and the bounds that all of them have."""
    colourings = {
        name: first._replace(colours=np.concatenate([cloud.colourings[name].colours for cloud in clouds]))
        for name, first in clouds[0].colourings.items()
        if all(name in cloud.colourings for cloud in clouds)
    }
    each = [cloud.bounds for cloud in clouds if cloud.bounds]
    bounds = None
    if len(each) == len(clouds):
        camera = np.repeat(np.arange(len(each)), [len(b.metres) for b in each])
        bounds = Bounds(np.concatenate([b.metres for b in each]), camera, np.concatenate([b.poses for b in each]))
    spacing = float(np.median([cloud.spacing for cloud in clouds]))
    return Layer(np.concatenate([cloud.points for cloud in clouds]), colourings, spacing, bounds=bounds)


def bounding_box(points: np.ndarray) -> np.ndarray:
    """[2, 3], without strays."""
    return np.quantile(points[:: max(1, len(points) // 100_000)], (0.005, 0.995), axis=0)


def whole(name: str, layer: Layer, cameras: tuple[Viewpoint, ...] = (), note: str = "") -> Shown:
    """Framed from above and aside, and also coloured by height."""
    box = bounding_box(layer.points)
    layer = replace(layer, colourings=layer.colourings | {"Height": by_height(layer.points[:, 1], box)})
    eye = box.mean(0) + max(float(np.linalg.norm(box[1] - box[0])), 1e-3) * np.array([0.45, 0.9, 0.8])
    return Shown(name, {"Result": layer}, eye, box.mean(0), box, cameras, note=note)
