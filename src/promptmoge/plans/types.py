"""A floor plan. Points are [x, y] in metres, seen from above, with the main walls along the axes."""

from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from promptmoge.geometry.poses import transform
from promptmoge.plans.units import Units, area_text, length_text
from promptmoge.types.exceptions import InputError

Kind = Literal["walls", "doorways", "glazing", "unseen"]
_FACING = -np.cos(np.radians(3))
_SAME_WIDTH = 0.1  # metres
_NARROWEST = 0.5  # metres; walls that face each other more closely are a niche


class NoWallsError(InputError):
    """The mesh shows no room."""


@dataclass(frozen=True, eq=False)
class Segment:
    """A straight part of a room's outline. The room is on its left."""

    start: np.ndarray  # [2]
    end: np.ndarray  # [2]

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.end - self.start))

    @property
    def direction(self) -> np.ndarray:
        return (self.end - self.start) / self.length

    @property
    def inward(self) -> np.ndarray:
        return self.direction[::-1] * (-1, 1)


@dataclass(eq=False)
class Room:
    outlines: list[np.ndarray]  # each [N, 2]: anticlockwise round the room, then clockwise round any pillar
    area: float  # square metres
    ceiling_height: float | None = None
    walls: list[Segment] = field(default_factory=list)  # inner faces, which stop at corners and doorways
    doorways: list[Segment] = field(default_factory=list)
    glazing: list[Segment] = field(default_factory=list)  # the parts of walls that the scan saw through
    unseen: list[Segment] = field(default_factory=list)  # the parts of the outline, walls too, that it never saw

    @property
    def width(self) -> float | None:
        """The distance at which parallel walls face each other over the greatest length, if any do."""
        pairs = []
        for first, second in combinations(self.walls + self.doorways, 2):
            if first.direction @ second.direction < _FACING:
                ends = np.stack([second.end, second.start]) - first.start
                along, across = ends @ first.direction, ends @ first.inward
                shared = along.clip(0, first.length)
                if np.ptp(shared) > 0 and across.min() > _NARROWEST:
                    pairs.append((np.interp(shared.mean(), along, across), np.ptp(shared), *first.direction))
        if not pairs:
            return None
        distances, lengths, x, y = np.transpose(pairs)
        is_parallel = np.abs(np.outer(x, x) + np.outer(y, y)) > -_FACING
        weights = is_parallel * (np.abs(distances[:, None] - distances) < _SAME_WIDTH) * lengths  # [P, P]
        return float(np.average(distances, weights=weights[weights.sum(1).argmax()]))


@dataclass(frozen=True, eq=False, repr=False)
class FloorPlan:
    rooms: list[Room]  # the largest first
    plan_to_world: np.ndarray  # [4, 4] takes (x, y, height above the floor) into the mesh's world
    notes: list[str]  # what was assumed or left out, as sentences
    source: str = ""  # the fingerprint of what it was made from

    def __repr__(self) -> str:
        return f"<FloorPlan. {self.describe()}>"

    def segments(self, kind: Kind) -> list[Segment]:
        return [segment for room in self.rooms for segment in getattr(room, kind)]

    @property
    def walls(self) -> list[Segment]:
        return self.segments("walls")

    @property
    def floor_area(self) -> float:
        return sum(room.area for room in self.rooms)

    @property
    def ceiling_height(self) -> float | None:
        """That of the largest room whose floor and ceiling were both seen."""
        return next((room.ceiling_height for room in self.rooms if room.ceiling_height is not None), None)

    @property
    def unseen_share(self) -> float:
        """Of the rooms' outlines. Where it is large, the area is only that of what was scanned."""
        rings = [ring for room in self.rooms for ring in room.outlines]
        perimeter = sum(np.linalg.norm(ring - np.roll(ring, 1, 0), axis=1).sum() for ring in rings)
        return float(sum(segment.length for segment in self.segments("unseen")) / perimeter)

    def to_world(self, points: ArrayLike) -> np.ndarray:
        """[N, 3] where [N, 2] points of the plan lie on the mesh's floor."""
        return transform(self.plan_to_world, np.pad(np.asarray(points, float), ((0, 0), (0, 1))))

    def describe(self, units: Units = "metres") -> str:
        rooms = f" in {len(self.rooms)} rooms" if len(self.rooms) > 1 else ""
        sentences = [f"Floor area: {area_text(self.floor_area, units)}{rooms}."]
        if len(self.rooms) == 1 and (width := self.rooms[0].width):
            sentences.append(f"Width between walls: {length_text(width, units)}.")
        if self.ceiling_height is not None:
            sentences.append(f"Ceiling height: {length_text(self.ceiling_height, units)}.")
        if self.unseen_share >= 0.01:
            sentences.append(f"{self.unseen_share:.0%} of the outline was not seen.")
        return " ".join(sentences)

    def save(self, path: str | Path, *, units: Units = "metres", overwrite: bool = False) -> None:
        """Writes .json, or .svg or .dxf with NAME.plan.json beside it.

        Without `overwrite`, only an untouched plan of the same scan is replaced.
        """
        from promptmoge.plans.files import claim_plan, write_plan

        with claim_plan(Path(path), self.source, overwrite) as output:
            write_plan(output, Path(path).name, self, units)
