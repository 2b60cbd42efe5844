"""What the SVG and the DXF both draw: solid walls, dimensions and the rooms' labels. Coordinates are the plan's."""

from typing import NamedTuple

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.plans.types import FloorPlan, Room, Segment
from promptmoge.plans.units import Units, area_text, length_text

with needs_extra("room"):
    import shapely

WALL_THICKNESS = 0.12  # metres as drawn; a scan sees only a wall's face
_TOUCHING = 1e-3  # metres
_SAME_LENGTH = 0.005  # metres
THICKEST_WALL = 0.5  # metres between two faces of one wall


class Dimension(NamedTuple):
    segment: Segment
    offset: float  # metres from it to the dimension line; positive into the room
    text: str


def floor_of(plan: FloorPlan) -> shapely.Geometry:
    return shapely.union_all([shape_of(room) for room in plan.rooms])


def shape_of(room: Room) -> shapely.Geometry:
    return shapely.make_valid(shapely.Polygon(room.outlines[0], room.outlines[1:]), method="structure")


def line_of(segment: Segment) -> shapely.LineString:
    """Rounded, so that segments that meet share their ends exactly."""
    return shapely.LineString(np.round([segment.start, segment.end], 4))


def _lines(segments: list[Segment]) -> shapely.Geometry:
    return shapely.MultiLineString([line_of(segment) for segment in segments])


def solid_walls(plan: FloorPlan) -> list[shapely.Polygon]:
    """The walls' bodies, without their glazed and unseen parts."""
    gaps = _lines(plan.segments("glazing") + plan.segments("unseen")).buffer(_TOUCHING, cap_style="flat")
    faces = shapely.line_merge(_lines(plan.walls).difference(gaps))
    bodies = faces.buffer(WALL_THICKNESS, cap_style="flat", join_style="mitre", mitre_limit=2)
    bodies = bodies.difference(floor_of(plan).buffer(_TOUCHING, join_style="mitre"))
    return [body for body in shapely.get_parts(bodies) if body.area > _TOUCHING]


def _once_each(doorways: list[Segment]) -> list[Segment]:
    """A doorway between two rooms is in both."""
    middles = [(doorway.start + doorway.end) / 2 for doorway in doorways]
    return [
        doorway
        for number, doorway in enumerate(doorways)
        if all(np.linalg.norm(middles[number] - earlier) > THICKEST_WALL for earlier in middles[:number])
    ]


def _repeats(segment: Segment, other: Segment) -> bool:
    """Whether the other spans the same stretch, as the opposite wall of a rectangle does."""
    apart = np.array([other.end - segment.start, other.start - segment.end]) @ segment.direction
    return bool(np.abs(apart).max() < _SAME_LENGTH and abs(other.length - segment.length) < _SAME_LENGTH)


def dimensions(plan: FloorPlan, units: Units, text_height: float) -> list[Dimension]:
    """Of each wall and doorway that is long enough for its figure.

    They go outside the room. Where another room is there, they go inside, unless the opposite wall gives the figure.
    """
    floor, placed = floor_of(plan), []
    outside = WALL_THICKNESS + 2.2 * text_height
    doorways = _once_each(plan.segments("doorways"))

    def has_space(segment: Segment) -> bool:
        probes = np.linspace(segment.start, segment.end, 7)[1:-1] - outside * segment.inward
        return not shapely.contains_xy(floor, *probes.T).any()

    for room in plan.rooms:
        segments = room.walls + [doorway for doorway in room.doorways if doorway in doorways]
        segments = [segment for segment in segments if segment.length > 2.5 * text_height]
        outer = list(filter(has_space, segments))
        for segment in segments:
            if segment in outer or not any(_repeats(segment, other) for other in outer):
                offset = -outside if segment in outer else 2 * text_height
                placed.append(Dimension(segment, offset, length_text(segment.length, units)))
    return placed


def label(room: Room, units: Units) -> tuple[np.ndarray, list[str]]:
    """[2] where a room has most space, and the lines to write there."""
    shape = shape_of(room)
    centre, nearest_wall = shapely.get_coordinates(shapely.maximum_inscribed_circle(shape))
    if shape.contains(shape.centroid.buffer(0.8 * np.linalg.norm(centre - nearest_wall))):
        centre = shapely.get_coordinates(shape.centroid)[0]
    lengths = {"width": room.width, "ceiling": room.ceiling_height}
    details = [f"{name} {length_text(metres, units)}" for name, metres in lengths.items() if metres is not None]
    return centre, [area_text(room.area, units), *details]
