"""`floor_plan`: from a mesh to rooms, by way of samples, walls, open floor, a graph cut, and fitted outlines."""

import hashlib
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.extras import needs_extra
from promptmoge.geometry.poses import inverse, rigid
from promptmoge.plans.drawing import THICKEST_WALL, line_of
from promptmoge.plans.floor import open_floor
from promptmoge.plans.openings import add_side
from promptmoge.plans.outlines import Side, fit_outline
from promptmoge.plans.rooms import find_rooms
from promptmoge.plans.samples import Samples, Storey, ceiling_height, lowest_storey
from promptmoge.plans.types import FloorPlan, NoWallsError, Room, Segment
from promptmoge.plans.walls import SAME_WALL, find_walls
from promptmoge.types.surface import Surface

with needs_extra("room"):
    import shapely

_MIN_WALL_LENGTH = 1.5  # metres in all, without which an outline is no room
_PILLAR_HEIGHT = 2.2  # metres, where no ceiling was seen; a lower island is furniture


def _is_pillar(ring: shapely.LinearRing, walls: Samples, ceiling: float | None) -> bool:
    high = walls[walls.heights > (_PILLAR_HEIGHT if ceiling is None else ceiling - 0.15)]
    on_ring = shapely.contains_xy(ring.buffer(SAME_WALL), *high.xy.T)
    return bool(on_ring.sum() * walls.area > 0.04 * ring.length)


def _corners(sides: list[Side]) -> np.ndarray:
    return np.array([side.start for side in sides])


def _room(rough: shapely.Polygon, storey: Storey, walls: Samples, angle: float) -> Room | None:
    low, high = np.reshape(rough.buffer(2).bounds, (2, 2))
    samples, walls = (some[((some.xy > low) & (some.xy < high)).all(1)] for some in (storey.samples, walls))
    ceiling = ceiling_height(samples[shapely.contains_xy(rough, *samples.xy.T)]) if storey.has_floor else None
    rings = [rough.exterior, *(ring for ring in rough.interiors if _is_pillar(ring, walls, ceiling))]
    outlines = [fit_outline(np.array(ring.coords[:-1]), walls, angle) for ring in rings]
    if len(outlines[0]) < 3:
        return None
    corners = [_corners(sides) for sides in outlines if len(sides) >= 3]
    room = Room(corners, shapely.Polygon(corners[0], corners[1:]).area, ceiling)
    path = shapely.LineString(storey.cameras if len(storey.cameras) > 1 else None)
    for sides in outlines:
        for side in sides:
            add_side(room, side, samples, path)
    return room if sum(wall.length for wall in room.walls) > _MIN_WALL_LENGTH else None


def _is_seen_from_next_door(room: Room, rooms: list[Room]) -> bool:
    """Whoever only looks into a room never sees the wall that they look through from its other side."""
    others = [part for other in rooms if other is not room for part in other.walls + other.doorways]
    backs = shapely.union_all([shapely.buffer(line_of(part), THICKEST_WALL, cap_style="flat") for part in others])
    unseen, seen = (
        sum(line_of(part).intersection(backs).length for part in parts) for parts in (room.unseen, room.walls)
    )
    return bool(unseen > max(0.5 * seen, 1.0))


def _entered(rooms: list[Room], cameras: np.ndarray) -> list[Room]:
    """The rooms that the cameras were in. Without cameras, those that were not just looked into."""
    entered = [room for room in rooms if shapely.contains_xy(shapely.Polygon(room.outlines[0]), *cameras.T).any()]
    return entered or [room for room in rooms if not _is_seen_from_next_door(room, rooms)] or rooms[:1]


def _moved(room: Room, rotation: np.ndarray, shift: np.ndarray) -> Room:
    def move(segments: list[Segment]) -> list[Segment]:
        return [Segment(rotation @ segment.start + shift, rotation @ segment.end + shift) for segment in segments]

    outlines = [ring @ rotation.T + shift for ring in room.outlines]
    parts = (move(segments) for segments in (room.walls, room.doorways, room.glazing, room.unseen))
    return Room(outlines, room.area, room.ceiling_height, *parts)


def _page_pose(rooms: list[Room], angle: float) -> np.ndarray:
    """[4, 4]: lays the main walls along the axes, the plan's longer side along x, and its lower left on the origin."""
    corners = np.pad(np.vstack([room.outlines[0] for room in rooms]), ((0, 0), (0, 1)))
    turns = [Rotation.from_euler("z", quarter - angle) for quarter in (0, np.pi / 2)]
    turn = max(turns, key=lambda turn: np.ptp(turn.apply(corners)[:, 0]))
    return rigid(turn, -turn.apply(corners).min(0))


def floor_plan(surface: Surface, *, up: Literal["y", "z", "auto"] = "y", source: str | None = None) -> FloorPlan:
    """Of a mesh in metres. Its cameras, if it has them, tell its rooms from what was seen through doors and glass.

    `source` is the fingerprint under which the plan is saved; by default the mesh's own.
    """
    storey = lowest_storey(surface, up)
    walls, angle = find_walls(storey.samples, storey.cameras, ceiling_height(storey.samples))
    rooms = []
    if any(wall.closed for wall in walls):
        on_walls = Samples.joined([wall.plane.samples for wall in walls])
        for rough in find_rooms(walls, open_floor(storey.samples, walls, storey.cameras)):
            if room := _room(rough, storey, on_walls, angle):
                rooms.append(room)
    if not rooms:
        raise NoWallsError("no walls were found. A plan needs a scan of a room, with its walls seen to 1 m or higher")
    rooms = _entered(sorted(rooms, key=lambda room: -room.area), storey.cameras)
    pose = _page_pose(rooms, angle)
    rooms = [_moved(room, pose[:2, :2], pose[:2, 3]) for room in rooms]
    source = source or hashlib.blake2b(surface.vertices.tobytes(), digest_size=12).hexdigest()
    return FloorPlan(rooms, inverse(pose @ storey.from_world), storey.notes, source)


def summary(surface: Surface) -> str:
    """The room's measurements in a line, or nothing if the mesh is not of a room."""
    try:
        return floor_plan(surface).describe()
    except NoWallsError:
        return ""
