"""What lies along each side of a room: wall, doorways, glass, and stretches that the scan never saw."""

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.plans.drawing import line_of
from promptmoge.plans.lines import WIDEST_DOOR
from promptmoge.plans.outlines import Side
from promptmoge.plans.samples import Samples
from promptmoge.plans.types import Room, Segment
from promptmoge.plans.walls import BIN, SAME_WALL, stretches

with needs_extra("room"):
    import shapely

_NARROWEST_DOOR = 0.55  # metres
_WIDEST_DOORWAY = 1.5 * WIDEST_DOOR  # a double door; anything wider that nobody walked through is taken for glass
_BODY = (0.25, 1.8)  # metres: the heights at which a doorway is clear
_WIDEST_MULLION = 0.2  # metres
_SHORTEST_UNSEEN = 0.4  # metres; shorter holes in a wall are not worth drawing
_LONGEST_ASSUMED = 2.0  # metres of unseen wall that are taken to continue it, even with nothing standing before them
_SHORTEST_WALL = 0.08  # metres
_BOW_REACH = 1.5  # metres each way; a closed door, set back from the wall, is a minority within them
_NEARBY = 1.5  # metres before and behind a side


class _Elevation:
    """A side seen from its room. Coordinates are metres along it, before it, and above the floor."""

    def __init__(self, side: Side, samples: Samples) -> None:
        self.side = side
        self.count = int(side.length / BIN) + 1
        along, before = side.line.along(samples.xy - side.start), side.line.distance(samples.xy)
        near = (along > -0.2) & (along < side.length + 0.2) & (np.abs(before) < _NEARBY)
        self.along, self.before, samples = along[near], before[near], samples[near]
        self.heights, self.upward, self.area = samples.heights, samples.normals[:, 2], samples.area
        self.facing, self.sideways = samples.normals[:, :2] @ side.line.normal, side.line.along(samples.normals[:, :2])
        self.before -= self._bow(side.line.holds(samples, 1.5 * SAME_WALL))
        self.in_plane = np.abs(self.before) < 0.6 * SAME_WALL
        self.on_wall = self.in_plane & (self.facing > 0.85)
        self.at_body = (self.heights > _BODY[0]) & (self.heights < _BODY[1])

    def _bow(self, on_wall: np.ndarray) -> np.ndarray:
        """[N] how far the scanned wall strays from straight, as a long one does: a running median."""
        along, before = self.along[on_wall], self.before[on_wall]
        knots = np.arange(0.5, self.side.length + 0.5)
        windows = (before[np.abs(along - knot) < _BOW_REACH] for knot in knots)
        return np.interp(self.along, knots, [np.median(window) if len(window) else 0 for window in windows])

    def cover(self, chosen: np.ndarray) -> np.ndarray:
        """[B] metres of the chosen surface in each bin."""
        counts, _ = np.histogram(self.along[chosen], self.count, (0, self.count * BIN))
        return counts * self.area / BIN

    def is_hidden(self, first: int, last: int) -> bool:
        """Behind furniture."""
        in_front = (self.before > SAME_WALL / 2) & (self.before < 0.9) & (self.facing > 0.5)
        return bool(np.mean(self.cover(in_front & self.at_body)[first:last] > 0.7) > 0.6)

    def is_seen_through(self, first: int, last: int, depth: float) -> bool:
        """Something shows more than `depth` metres behind it, and not just the next room, seen from there."""
        behind = (self.before < -depth) & (self.heights < _BODY[1])
        wall_back = (self.before < -SAME_WALL / 2) & (self.before > -0.45) & (self.facing < -0.7) & self.at_body
        is_clear = (self.cover(behind) > 0.03) & (self.cover(wall_back) < 0.2)
        return bool(is_clear[first:last].mean() > 0.4)

    def is_framed(self, first: int, last: int) -> bool:
        """Wall was seen on both sides and above, so the camera did look this way."""
        wall = self.cover(self.on_wall & self.at_body)
        beside = (wall[max(first - 4, 0) : first], wall[last : last + 4])
        lintel = self.cover(self.on_wall & (self.heights > _BODY[1]))[first:last]
        return all(posts.max(initial=0) > 1.0 for posts in beside) and bool(np.mean(lintel > 0.05) > 0.8)

    def has_sill(self, first: int, last: int) -> bool:
        """A strip of wall along the floor, or a window's ledge."""
        strip = self.on_wall & (self.heights < _BODY[0])
        ledge = self.at_body & (self.upward > 0.8) & (self.before < 0) & (self.before > -0.4)
        return bool(np.mean(self.cover(strip | ledge)[first:last] > 0.04) > 0.6)

    def jamb(self, along: float, towards: int) -> float:
        """A doorway's edge near `along`, more exactly. `towards` is ±1: the way to the doorway's middle."""
        nearby = self.at_body & (np.abs(self.along - along) < 2 * BIN)
        reveal = nearby & (towards * self.sideways > 0.8) & (self.before < 0) & (self.before > -0.15)
        if reveal.sum() * self.area > 0.02:
            return float(np.median(self.along[reveal]))
        edge = towards * self.along[nearby & self.in_plane]
        return towards * float(np.quantile(edge, 0.98)) if len(edge) > 10 else along

    def metres(self, bins: np.ndarray) -> np.ndarray:
        return np.minimum(bins * BIN, self.side.length)

    def segment(self, start: float, end: float) -> Segment:
        step = (self.side.end - self.side.start) / self.side.length
        return Segment(self.side.start + start * step, self.side.start + end * step)


def _gaps(blocked: np.ndarray) -> list[list[np.ndarray]]:
    """The stretches of clear bins, in groups that only mullions part."""
    groups: list[list[np.ndarray]] = []
    for gap in stretches(~blocked):
        if (gap[1] - gap[0]) * BIN < _NARROWEST_DOOR:
            continue
        if groups and (gap[0] - groups[-1][-1][1]) * BIN <= _WIDEST_MULLION:
            groups[-1].append(gap)
        else:
            groups.append([gap])
    return groups


def _openings(elevation: _Elevation, path: shapely.Geometry) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The doorways and the glazing, each as its first bin and one past its last."""
    doorways, glazing = [], []
    for group in _gaps(elevation.cover(elevation.on_wall & elevation.at_body) > 0.15):
        walked = [gap for gap in group if path.crosses(line_of(elevation.segment(*elevation.metres(gap))))]
        doorways += walked
        whole = np.array([group[0][0], group[-1][1]])
        if len(walked) == len(group) or elevation.is_hidden(*whole):
            continue
        is_narrow = np.ptp(whole) * BIN < (_WIDEST_DOORWAY if len(group) == 1 else WIDEST_DOOR)
        first, last = whole
        if is_narrow and not walked and not elevation.has_sill(first, last):
            if elevation.is_seen_through(first, last, SAME_WALL / 2) or elevation.is_framed(first, last):
                doorways.append(whole)
        elif elevation.is_seen_through(first, last, 2 * SAME_WALL):  # nearer, it is a wall that drift has doubled
            glazing.append(whole)
    return doorways, glazing


def add_side(room: Room, side: Side, samples: Samples, path: shapely.Geometry) -> None:
    """Adds the side's parts to the room's lists. `path` is the cameras' line, which may be empty."""
    if not side.support:
        room.unseen.append(Segment(side.start, side.end))
        return
    elevation = _Elevation(side, samples)
    doorways, glazing = _openings(elevation, path)
    seen = elevation.cover(elevation.on_wall) > 0.05
    is_doorway, is_glazed = np.zeros_like(seen), np.zeros_like(seen)
    for mask, spans in ((is_doorway, doorways), (is_glazed, glazing)):
        for first, last in spans:
            mask[first:last] = True
    room.glazing += [elevation.segment(*elevation.metres(span)) for span in stretches(is_glazed & ~is_doorway)]

    breaks = []
    for span in doorways:
        start, end = elevation.metres(span)
        breaks.append((max(elevation.jamb(start, 1), 0), min(elevation.jamb(end, -1), side.length)))
        room.doorways.append(elevation.segment(*breaks[-1]))
    for span in stretches(~(seen | is_doorway | is_glazed)):
        start, end = elevation.metres(span)
        if end - start > _SHORTEST_UNSEEN:
            room.unseen.append(elevation.segment(start, end))
            if end - start > min(_LONGEST_ASSUMED, side.length / 2) and not elevation.is_hidden(*span):
                breaks.append((start, end))
    for start, end in np.reshape([0, *np.ravel(sorted(breaks)), side.length], (-1, 2)):
        if end - start > _SHORTEST_WALL:
            room.walls.append(elevation.segment(start, end))
