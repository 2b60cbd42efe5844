"""A mesh as evenly spread points with normals, stood on its floor. Axes are x, y and the height above the floor."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from promptmoge.geometry.poses import inverse, rigid, transform
from promptmoge.geometry.triangles import face_normals
from promptmoge.plans.types import NoWallsError
from promptmoge.types.exceptions import InputError
from promptmoge.types.surface import Surface

MAX_SPAN = 300.0  # metres; above any indoor scan, and below a room in centimetres
_SAMPLE_AREA = 0.03**2  # square metres
_MAX_SAMPLES = 3_000_000  # a floor of 700 m²; larger ones are sampled more thinly
_LEVEL = 0.9  # least vertical part of a floor's or a ceiling's normal
_UPRIGHT = 0.35  # greatest vertical part of a wall's normal
_SLICE = 0.02  # metres
_MIN_LEVEL_AREA = 0.4  # square metres of floor or ceiling
_LOWEST_CEILING = 1.9  # metres; anything lower is the underside of furniture
_TALLEST_STOREY = 4.0  # metres, for telling which axis is up
_TO_Z_UP = {"y": rigid(Rotation.from_euler("x", np.pi / 2), 0), "z": np.eye(4)}


@dataclass(frozen=True)
class Samples:
    points: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3] unit, into the open
    area: float  # square metres that each stands for

    @staticmethod
    def joined(parts: list["Samples"]) -> "Samples":
        return Samples(np.vstack([p.points for p in parts]), np.vstack([p.normals for p in parts]), parts[0].area)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Samples":
        return Samples(self.points[chosen], self.normals[chosen], self.area)

    @property
    def xy(self) -> np.ndarray:
        return self.points[:, :2]

    @property
    def heights(self) -> np.ndarray:
        return self.points[:, 2]

    def upright(self) -> "Samples":
        return self[np.abs(self.normals[:, 2]) < _UPRIGHT]

    def facing_up(self) -> "Samples":
        return self[self.normals[:, 2] > _LEVEL]

    def facing_down(self) -> "Samples":
        return self[self.normals[:, 2] < -_LEVEL]

    def moved(self, pose: np.ndarray) -> "Samples":
        return Samples(transform(pose, self.points), self.normals @ pose[:3, :3].T, self.area)


@dataclass(frozen=True)
class Storey:
    samples: Samples
    cameras: np.ndarray  # [C, 2] in order of time; none if the mesh does not have them
    from_world: np.ndarray  # [4, 4]
    has_floor: bool  # if not, heights count from the lowest thing seen
    notes: list[str]


def mode(values: np.ndarray, scale: float) -> float:
    """The densest value: a histogram's peak, refined by mean shift with a Gaussian kernel `scale` wide."""
    bins = ((values - values.min()) / scale).astype(int)
    density = gaussian_filter1d(np.bincount(bins).astype(float), 1, mode="constant")
    centre = values.min() + (density.argmax() + 0.5) * scale
    for _ in range(4):
        centre = np.average(values, weights=np.exp(-0.5 * ((values - centre) / scale) ** 2))
    return float(centre)


def _levels(samples: Samples) -> np.ndarray:
    """The rising heights at which there is much area, both in itself and beside the largest."""
    if not len(samples):
        return np.empty(0)
    lowest = samples.heights.min()
    areas = np.bincount(((samples.heights - lowest) / _SLICE).astype(int)) * samples.area
    areas = np.convolve(areas, np.ones(5))[2:-2]  # drift and tilt spread a floor over several slices
    return lowest + _SLICE * (np.flatnonzero(areas >= max(_MIN_LEVEL_AREA, 0.2 * areas.max())) + 0.5)


def ceiling_height(samples: Samples) -> float | None:
    """From the floor to the largest ceiling, if enough of both is among these samples."""
    floor, ceiling = samples.facing_up(), samples.facing_down()
    floor, ceiling = floor[np.abs(floor.heights) < 0.1], ceiling[ceiling.heights > _LOWEST_CEILING]
    if not len(_levels(floor)) or not len(_levels(ceiling)):
        return None
    return mode(ceiling.heights, _SLICE) - mode(floor.heights, _SLICE / 2)


def _spread(surface: Surface) -> Samples:
    if not len(surface.faces):
        raise InputError("holds only points, and a plan needs a mesh or the scan itself")
    if not np.isfinite(surface.vertices).all():
        raise InputError("has vertices that are not finite numbers")
    if (span := np.ptp(surface.vertices, axis=0).max()) > MAX_SPAN:
        raise InputError(f"is {span:,.0f} m across, and a plan can span {MAX_SPAN:.0f} m. Is it in metres?")
    normals, areas = face_normals(surface.vertices, surface.faces)
    count = min(int(areas.sum() / _SAMPLE_AREA), _MAX_SAMPLES)
    if count < 1 / _SAMPLE_AREA:
        raise NoWallsError("no walls were found: it has under 1 m² of surface")
    points, faces, _ = surface.spread(count)
    return Samples(points, normals[faces], areas.sum() / count)


def _likely_up(samples: Samples) -> Literal["y", "z"]:
    """Rooms are wider than they are tall, and a scan sees more that faces up than faces down."""
    _, y_span, z_span = np.ptp(np.quantile(samples.points[::16], (0.01, 0.99), axis=0), axis=0)
    _, y_facing, z_facing = samples.normals.mean(0)
    is_storey_high = _LOWEST_CEILING / 2 < z_span < y_span
    return "z" if is_storey_high and (y_span > _TALLEST_STOREY or z_facing > abs(y_facing) + 0.02) else "y"


def _is_inside_out(samples: Samples) -> bool:
    """A room modelled as one solid has a floor that faces down, and nothing as large that faces up."""
    near_bottom = samples[samples.heights < samples.heights.min() + 0.5]
    return len(near_bottom.facing_down()) > 2 * len(near_bottom.facing_up()) + 1 / samples.area


def _onto_floor(samples: Samples) -> np.ndarray | None:
    """[4, 4]: the motion that puts the lowest large level on height 0, and takes out its tilt."""
    floor = samples.facing_up()
    levels = _levels(floor)
    if not len(levels) or np.mean(samples.heights < levels[0] - 0.3) > 0.1:  # the latter is a table
        return None
    floor = floor[np.abs(floor.heights - levels[0]) < 0.25]
    centre = np.array([*floor.xy.mean(0), mode(floor.heights, _SLICE)])
    relative = floor.points - centre
    design = np.column_stack([relative[:, :2], np.ones(len(floor))])
    plane = np.zeros(3)
    for scale in (0.08, 0.04, 0.02):  # iteratively reweighted least squares; the ridge keeps a small patch level
        weights = np.exp(-0.5 * ((relative[:, 2] - design @ plane) / scale) ** 2) * floor.area
        weighted = design.T * weights
        plane = np.linalg.solve(weighted @ design + np.diag([0.5, 0.5, 0]), weighted @ relative[:, 2])
    centre[2] += plane[2]
    tilt = Rotation.align_vectors([-plane[0], -plane[1], 1], [0, 0, 1])[0]
    return inverse(rigid(tilt, centre))


def lowest_storey(surface: Surface, up: Literal["y", "z", "auto"]) -> Storey:
    samples, notes = _spread(surface), []
    if up == "auto" and (up := _likely_up(samples)) == "z":
        notes.append("Took +Z as up, from the mesh's shape; --up y says otherwise.")
    from_world = _TO_Z_UP[up] @ rigid(Rotation.identity(), -samples.points.mean(0))
    samples = samples.moved(from_world)
    if _is_inside_out(samples):
        samples = replace(samples, normals=-samples.normals)
    onto_floor = _onto_floor(samples)
    has_floor = onto_floor is not None
    if onto_floor is None:
        onto_floor = rigid(Rotation.identity(), (0, 0, -np.quantile(samples.heights, 0.002)))
    samples, from_world = samples.moved(onto_floor), onto_floor @ from_world

    cameras = transform(from_world, np.reshape([camera.pose[:3, 3] for camera in surface.cameras], (-1, 3)))
    floors = _levels(samples.facing_up())
    if len(upstairs := floors[floors > _LOWEST_CEILING + 0.3]):
        if np.mean(samples.heights > upstairs[0] + 0.5) > 0.05:
            notes.append("The scan has several storeys, and this is the lowest.")
        samples, cameras = samples[samples.heights < upstairs[0] + _SLICE], cameras[cameras[:, 2] < upstairs[0]]
    return Storey(samples, cameras[:, :2], from_world, has_floor, notes)
