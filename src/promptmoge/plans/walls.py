"""Which vertical planes are walls, and where each closes a room.

A wall is opaque and goes all the way up. So a plane is furniture where its top or a ceiling lies just behind it, or
where another plane shows behind it, above or below.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d

from promptmoge.plans.lines import WIDEST_DOOR, Line, find_planes, fit, main_angle, squared
from promptmoge.plans.samples import Samples

BIN = 0.05  # metres along a wall
SKIRTING = 0.12  # metres; what is lower stands proud of the wall
SAME_WALL = 0.08  # metres between planes that drift, or a picture, has split from one wall
_PARALLEL = np.cos(np.radians(8))
_DEEPEST_FURNITURE, _TALLEST_FURNITURE, _WIDEST_FURNITURE = 1.0, 2.2, 2.2  # metres
_NEAR_CEILING = 0.2  # metres; no furniture's top can be told from the ceiling
_HEAD_HEIGHT = 1.8  # metres; a plane that begins above it is a lintel or a beam
_SOLID_COVER = 0.3  # metres of a bin's height that must be seen
_SEE_THROUGH = 3  # times a plane's own area that shows behind it, from which it is no wall
_LOWEST_WALL = 0.9  # metres to which a wall must have been seen, to stand as one by itself
_SHORTEST_OBLIQUE = 0.45  # unbroken metres, for a wall that is out of square with the main ones
_LONGEST_GAP = 6.0  # metres of glass, or of hidden wall, between two parts of one wall


@dataclass(frozen=True, eq=False)
class Plane:
    """A vertical patch, with a profile in bins of `BIN` along it."""

    line: Line
    samples: Samples

    @cached_property
    def span(self) -> np.ndarray:
        """[2] where it begins and ends along its line."""
        along = self.line.along(self.samples.xy)
        return np.array([along.min(), along.max()])

    @cached_property
    def ends(self) -> np.ndarray:
        return self.line.at(self.span)

    @cached_property
    def bins(self) -> np.ndarray:
        """[N] each sample's."""
        return self.bin_of(self.samples.xy)

    @cached_property
    def centres(self) -> np.ndarray:
        """[B, 2]."""
        return self.line.at(self.span[0] + BIN * (np.arange(len(self.cover)) + 0.5))

    @cached_property
    def cover(self) -> np.ndarray:
        """[B] metres of height that were seen."""
        return np.bincount(self.bins) * self.samples.area / BIN

    @cached_property
    def tops(self) -> np.ndarray:
        return self.highest(self.bins, self.samples.heights)

    @cached_property
    def bottoms(self) -> np.ndarray:
        return -self.highest(self.bins, -self.samples.heights)

    @cached_property
    def top(self) -> float:
        return float(np.quantile(self.tops[self.cover > 0], 0.85))

    @cached_property
    def solid(self) -> np.ndarray:
        """[B] where it would stop a person."""
        return (self.cover > _SOLID_COVER) & (self.bottoms < _HEAD_HEIGHT)

    @property
    def seen_spans(self) -> np.ndarray:
        """[S, 2] where along its line any of it was seen."""
        return self.span[0] + BIN * stretches(self.cover > 0.1)

    def bin_of(self, points: np.ndarray) -> np.ndarray:
        return np.floor((self.line.along(points) - self.span[0]) / BIN + 1e-9).astype(int)

    def highest(self, bins: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[B] the greatest of the values in each bin, or -inf."""
        highest = np.full(len(self.cover), -np.inf)
        inside = (bins >= 0) & (bins < len(highest))
        np.maximum.at(highest, bins[inside], values[inside])
        return highest

    def behind(self, planes: list["Plane"], nearest: float, farthest: float) -> list[tuple["Plane", float]]:
        """The planes that face the same way within these distances behind it, each with its distance."""
        parallel = [other for other in planes if other.line.normal @ self.line.normal > _PARALLEL]
        depths = [float(other.line.distance(self.ends.mean(0))) for other in parallel]
        return [(other, depth) for other, depth in zip(parallel, depths, strict=True) if nearest < depth < farthest]


@dataclass(frozen=True, eq=False)
class Wall:
    plane: Plane
    closed: list[tuple[float, float]]  # the stretches of its line that part rooms: wall, doorways and glass


def _furniture_bins(plane: Plane, planes: list[Plane], level: Samples, ceiling: float) -> np.ndarray:
    """[B]. `level` holds the surfaces that are not upright."""
    just_behind = level[np.abs(plane.line.distance(level.xy) + 0.05) < 0.025]
    roof = maximum_filter1d(plane.highest(plane.bin_of(just_behind.xy), just_behind.heights), 5)
    is_furniture = (roof > plane.tops - 0.08) & (plane.tops < ceiling - _NEAR_CEILING)
    flanked = set()
    for other, depth in plane.behind(planes, SAME_WALL / 2, _DEEPEST_FURNITURE):
        if other.cover.sum() * BIN < 0.5:  # square metres: too small to be the wall
            continue
        start, end = other.line.along(plane.ends)
        sideways = max(other.span[0] - end, start - other.span[1])
        if sideways < 0.6:
            flanked |= {side for side, past in enumerate((start - other.span[0], other.span[1] - end)) if past > 0.1}
        # A camera sees a little higher on what is farther away, which must not turn a chimney breast into furniture.
        overtopped = sideways < 0.3 and other.top > plane.top + 0.15 + 0.25 * depth
        if overtopped and np.ptp(plane.span) < np.ptp(other.span) + 3:
            return np.ones_like(is_furniture)
        cover_behind = plane.highest(plane.bin_of(other.centres), other.cover).clip(0)
        if cover_behind.sum() > _SEE_THROUGH * plane.cover.sum():  # scraps of clutter that happen to line up
            return np.ones_like(is_furniture)
        is_furniture |= (cover_behind > _SOLID_COVER) & (plane.bottoms > _LOWEST_WALL) & ~_between_solid(plane)
    # Where the scan stops short of the ceiling, a wardrobe is what has the same wall behind it on both sides.
    is_wardrobe = len(flanked) == 2 and plane.top < _TALLEST_FURNITURE and np.ptp(plane.span) < _WIDEST_FURNITURE
    return is_furniture | is_wardrobe


def _between_solid(plane: Plane) -> np.ndarray:
    """[B] the bins with wall that reaches down on both sides, as a lintel has and a wall cupboard has not."""
    grounded = plane.solid & (plane.bottoms < _LOWEST_WALL)
    return np.maximum.accumulate(grounded) & np.maximum.accumulate(grounded[::-1])[::-1]


def _without_furniture(planes: list[Plane], level: Samples, ceiling: float) -> list[Plane]:
    kept = []
    for plane in planes:
        keep = ~_furniture_bins(plane, planes, level, ceiling)[plane.bins]
        if keep.mean() > 0.4:
            kept.append(Plane(plane.line, plane.samples[keep]))
    return kept


def _gap(first: Plane, second: Plane) -> float | None:
    """The metres between two planes along the first's line, or None if the second does not continue it."""
    start, end = first.line.along(second.ends)
    gap = max(start - first.span[1], first.span[0] - end, 0)
    is_short = end - start < 0.3  # a post, whose own direction says little
    is_parallel = first.line.normal @ second.line.normal > (0.9 if is_short else _PARALLEL)
    is_in_line = np.abs(first.line.distance(second.ends)).max() < SAME_WALL
    return gap if is_parallel and is_in_line and gap < _LONGEST_GAP else None


def _merged(planes: list[Plane]) -> list[Plane]:
    """Joins planes that continue one another, from the largest down."""
    waiting, merged = sorted(planes, key=lambda plane: -len(plane.samples)), []
    while waiting:
        plane = waiting.pop(0)
        while parts := [other for other in waiting if _gap(plane, other) is not None]:
            waiting = [other for other in waiting if other not in parts]
            samples = Samples.joined([part.samples for part in (plane, *parts)])
            plane = Plane(fit(plane.line, samples.xy), samples)
        merged.append(plane)
    return merged


def stretches(mask: np.ndarray) -> np.ndarray:
    """[S, 2] the first index, and one past the last, of each run of True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _turns_back(line: Line, along: float, towards: int, planes: list[Plane]) -> bool:
    """Whether the wall ends here at an outer corner, with another running back from it. `towards` is ±1: the gap."""
    probes = line.at(along) - np.outer((0.2, 0.35, 0.5), line.normal)
    for other in planes:
        if towards * other.line.normal @ line.direction > 0.7 and np.abs(other.line.distance(probes)).max() < 0.15:
            bins = other.bin_of(probes)
            if bins.min() >= 0 and bins.max() < len(other.solid) and other.solid[bins].all():
                return True
    return False


def _closes_gap(plane: Plane, first: int, last: int, tall: list[Plane], cameras: np.ndarray) -> bool:
    """Whether the bins between two solid stretches are a doorway, glass or hidden wall, and not open floor."""
    start, end = plane.span[0] + BIN * np.array([first, last])
    along, depth = plane.line.along(cameras), -plane.line.distance(cameras)
    walked_behind = ((along > start - 1) & (along < end + 1) & (depth > 0) & (depth < 4)).any()
    if np.mean(plane.cover[first:last] > 0) > 0.6:  # a lintel or a sill
        return end - start < 1.5 * WIDEST_DOOR or not walked_behind
    for other, _ in plane.behind(tall, 0.12, 0.7):
        tops_behind = plane.highest(plane.bin_of(other.centres), other.tops)[first:last]
        lowest_top = plane.top - 0.3 if end - start < WIDEST_DOOR else 0  # a closed door is lower than its wall
        if np.mean(tops_behind > lowest_top) > 0.4:  # an alcove
            return False
    if end - start < WIDEST_DOOR:
        return True
    is_wing = _turns_back(plane.line, start, 1, tall) and _turns_back(plane.line, end, -1, tall)
    return bool(len(cameras)) and not walked_behind and not is_wing


def _reach(plane: Plane, along: float, towards: int, tall: list[Plane]) -> float:
    """Where a wall's end closes on a wall across it: at its corner, or past a doorway beside that corner."""
    has_lintel_to = plane.span[max(towards, 0)]
    limit = 0.3
    if np.ptp(plane.span) > 1 and not _turns_back(plane.line, along, towards, tall):
        limit += max(WIDEST_DOOR - limit, abs(has_lintel_to - along))
    distances = []
    for other in tall:
        if towards * other.line.normal @ plane.line.direction < -0.5:
            corner = plane.line.crossing(other.line)
            assert corner is not None
            if other.span[0] - 0.2 < other.line.along(corner) < other.span[1] + 0.2:
                distances.append(towards * (float(plane.line.along(corner)) - along))
    return along + towards * min((distance for distance in distances if -SAME_WALL < distance < limit), default=0)


def _closed_stretches(plane: Plane, tall: list[Plane], cameras: np.ndarray) -> list[tuple[float, float]]:
    closed, solid = plane.solid.copy(), stretches(plane.solid)
    for first, last in zip(solid[:-1, 1], solid[1:, 0], strict=True):
        closed[first:last] = _closes_gap(plane, first, last, tall, cameras)
    spans = np.minimum(plane.span[0] + BIN * stretches(closed), plane.span[1])
    return [(_reach(plane, start, -1, tall), _reach(plane, end, 1, tall)) for start, end in spans if end - start > 0.2]


def _is_square(plane: Plane, angle: float) -> bool:
    return abs(np.sin(2 * (np.arctan2(plane.line.normal[1], plane.line.normal[0]) - angle))) < np.sin(np.radians(2 * 4))


def _is_whole(plane: Plane) -> bool:
    """Scraps of clutter and of rounded corners line up by chance, at any angle, but never for long."""
    return bool((np.diff(plane.seen_spans) >= _SHORTEST_OBLIQUE).any())


def find_walls(samples: Samples, cameras: np.ndarray, ceiling: float | None) -> tuple[list[Wall], float]:
    """The planes that may be walls, and the angle of the main ones. Those seen only low down close nothing."""
    upright = samples.upright()
    planes = [Plane(*found) for found in find_planes(upright[upright.heights > SKIRTING])]
    level = samples[(np.abs(samples.normals[:, 2]) > 0.6) & (samples.heights > SKIRTING)]
    planes = _merged(_without_furniture(planes, level, ceiling or np.inf))
    planes = [plane for plane in planes if np.ptp(plane.span) > 0.15]
    if not planes:
        return [], 0.0
    angle = main_angle([plane.line for plane in planes], [len(plane.samples) for plane in planes])
    planes = [Plane(squared(plane.line, plane.samples.xy, angle), plane.samples) for plane in planes]
    planes = [plane for plane in planes if _is_square(plane, angle) or _is_whole(plane)]
    scan_height = min(np.quantile(upright.heights, 0.95), 2.4)
    tall = [plane for plane in planes if plane.top > max(_LOWEST_WALL, 0.75 * scan_height) and plane.solid.any()]
    return [Wall(plane, _closed_stretches(plane, tall, cameras) if plane in tall else []) for plane in planes], angle
