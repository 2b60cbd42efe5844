"""From a room's rough outline to its corners: each side is fitted to its own wall, and small jogs are straightened."""

from dataclasses import dataclass, replace

import numpy as np

from promptmoge.plans.lines import TOLERANCE, Line, fit, squared
from promptmoge.plans.samples import Samples, mode
from promptmoge.plans.walls import SAME_WALL

_MIN_WALL_AREA = 0.08  # square metres that make a side a wall
_SAME_SIDE = 0.1  # metres; a smaller step in a wall is more often drift than real
_SHALLOWEST_BUMP = 0.2  # metres; curtains, radiators and trunking stand out less
_SHORTEST_SIDE = 0.25  # metres, for a side that only cuts a corner
_FARTHEST_CORNER = 0.6  # metres that a corner may move when its sides are fitted
_PARALLEL = np.cos(np.radians(6))


@dataclass(frozen=True, eq=False)
class Side:
    line: Line
    start: np.ndarray  # [2]
    end: np.ndarray
    support: int  # samples of wall on it; 0 where the room ends unseen

    @property
    def length(self) -> float:
        return float(self.line.along(self.end - self.start))

    def continues(self, other: "Side", tolerance: float) -> bool:
        """Whether the shorter of the two keeps this close to the longer's line."""
        shorter, longer = sorted((self, other), key=lambda side: side.length)
        aside = np.abs(longer.line.distance(np.stack([shorter.start, shorter.end]))).max()
        return bool(self.line.normal @ other.line.normal > _PARALLEL and aside < tolerance)


def _fitted(side: Side, walls: Samples, angle: float) -> Side:
    along = side.line.along(walls.xy - side.start)
    points = walls.xy[side.line.holds(walls, 2 * SAME_WALL) & (along > 0) & (along < side.length)]
    if len(points) * walls.area < _MIN_WALL_AREA:
        return side
    densest = Line(side.line.normal, mode(points @ side.line.normal, TOLERANCE))
    points = points[np.abs(densest.distance(points)) < SAME_WALL]
    line = squared(fit(densest, points), points, angle)
    if np.abs(line.distance(np.stack([side.start, side.end]))).max() > 3 * SAME_WALL:  # it only crosses a wall
        return side
    return replace(side, line=line, support=len(points))


def _corner(before: Side, after: Side) -> np.ndarray | None:
    corner = before.line.crossing(after.line)
    if corner is None or np.linalg.norm(corner - (before.end + after.start) / 2) > _FARTHEST_CORNER:
        return None
    return corner


def _is_kink(first: Side, second: Side) -> bool:
    """Drift bends a long wall, whose parts then meet almost straight."""
    is_parallel = first.line.normal @ second.line.normal > _PARALLEL
    return bool(is_parallel and abs(Line.through(first.start, second.end).distance(first.end)) < SAME_WALL)


def _joined(first: Side, last: Side) -> Side:
    best = max(first, last, key=lambda side: (side.support, side.length))
    line = best.line if first.continues(last, _SAME_SIDE) else Line.through(first.start, last.end)
    return Side(line, first.start, last.end, best.support)


def _simplification(sides: list[Side]) -> tuple[int, list[Side]] | None:
    """How many of these sides, from the first, to replace, and with what; or None."""
    first, second, third = sides[:3]
    if first.continues(second, SAME_WALL) or _is_kink(first, second):
        return 2, [_joined(first, second)]
    if second.length < _SHORTEST_SIDE and first.continues(third, _SAME_SIDE):
        return 3, [_joined(first, third)]
    for count in range(4, min(len(sides) - 2, 8)):
        bump = np.stack([side.end for side in sides[: count - 1]])
        is_shallow = np.abs(first.line.distance(bump)).max() < _SHALLOWEST_BUMP
        if is_shallow and first.continues(sides[count - 1], SAME_WALL / 2) and first.support:
            return count, [_joined(first, sides[count - 1])]
    is_chamfer = second.length < (_SHORTEST_SIDE if second.support else 2 * _SHORTEST_SIDE)
    if (
        is_chamfer
        and abs(first.line.normal @ third.line.normal) < 0.9
        and (corner := _corner(first, third)) is not None
    ):
        return 3, [replace(first, end=corner), replace(third, start=corner)]
    return None


def _simplified(sides: list[Side], walls: Samples, angle: float) -> list[Side]:
    unchanged = 0
    while len(sides) > 4 and unchanged < len(sides):
        if change := _simplification(sides):
            count, replacements = change
            sides, unchanged = [*(_fitted(side, walls, angle) for side in replacements), *sides[count:]], 0
        else:
            sides, unchanged = [*sides[1:], sides[0]], unchanged + 1
    return sides


def _cornered(sides: list[Side]) -> list[Side]:
    """Each ends where it crosses the next. Those that shrink to nothing go."""
    corners = []
    for before, after in zip(sides, [*sides[1:], sides[0]], strict=True):
        corner = _corner(before, after)
        corners.append((before.end + after.start) / 2 if corner is None else corner)
    starts = [corners[-1], *corners[:-1]]
    placed = (replace(side, start=a, end=b) for side, a, b in zip(sides, starts, corners, strict=True))
    return [side for side in placed if side.length > 1e-3]


def fit_outline(ring: np.ndarray, walls: Samples, angle: float) -> list[Side]:
    """`ring` is [N, 2], with the room on its left. `walls` holds the samples of all walls."""
    ends = np.roll(ring, -1, 0)
    sides = [_fitted(Side(Line.through(a, b), a, b, 0), walls, angle) for a, b in zip(ring, ends, strict=True)]
    while True:  # a side that goes may leave its neighbours in line
        simplified = _simplified(sides, walls, angle)
        sides = _cornered(simplified)
        if len(sides) == len(simplified) or len(sides) < 3:
            return sides
