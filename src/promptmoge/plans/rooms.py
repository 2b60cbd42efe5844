"""Rooms from walls and floor. The walls' lines cut the plan into cells, and a graph cut labels each inside or outside.

An outline is cheap along a wall, dearer along a wall's continuation, and dearest anywhere else. So walls meet behind
furniture, and a room ends at the edge of what was seen only where no wall can end it.
"""

import numpy as np
from scipy import sparse

from promptmoge.extras import needs_extra
from promptmoge.plans.floor import CELL, Floor
from promptmoge.plans.walls import Wall

with needs_extra("room"):
    import shapely

# Costs, in units of one metre of outline that follows no wall.
_ALONG_WALL, _ALONG_CONTINUATION = 0.1, 0.6  # a metre; under 1 / √2, so that an unseen corner is not cut off
_FRONT_OUTSIDE, _BACK_INSIDE = 1.5, 1.5  # a metre of closed wall with no room before it, or with one just behind
_SEEN_OUTSIDE, _UNSEEN_INSIDE = 4.0, 0.3  # a square metre
_COST_UNITS = 10_000  # the solver takes whole numbers

_CONTINUATION = 3.0  # metres past a wall's ends
_SKIN = 0.04  # metres: a cell this thin behind each closed wall lets it part two rooms
_GRID = 1e-5  # metres to which vertices are snapped, so that cells share them exactly
_NARROWEST_ROOM = 0.3  # metres
_SMALLEST_ROOM = 1.0  # square metres


def _cells(walls: list[Wall], floor: Floor) -> np.ndarray:
    """[C] the polygons of the arrangement."""
    lines: list[shapely.Geometry] = [*floor.frontiers()]
    for wall in walls:
        line = wall.plane.line
        lines.append(shapely.LineString(line.at(wall.plane.span + np.array([-_CONTINUATION, _CONTINUATION]))))
        for start, end in wall.closed:
            setbacks = np.outer((-2 * _GRID, _SKIN, _SKIN, -2 * _GRID), line.normal)
            lines.append(shapely.LineString(line.at(np.array([start, start, end, end])) - setbacks))
    ends = np.vstack([floor.centres(), *(wall.plane.ends for wall in walls)])
    lines.append(shapely.multipoints(ends).convex_hull.buffer(0.2, join_style="mitre").simplify(0.1).boundary)
    return shapely.get_parts(shapely.polygonize([shapely.union_all(lines, grid_size=_GRID)]))


def _half_edges(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every cell's edges: [E, 2, 2] ends, with the cell on the left; [E] that cell; [E] the cell across, or C."""
    rings, ring_cells = shapely.get_rings(shapely.orient_polygons(cells), return_index=True)
    points, point_rings = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(point_rings[:-1] == point_rings[1:])
    edges, left = np.stack([points[starts], points[starts + 1]], 1), ring_cells[point_rings[starts]]
    cell_of = {edge.tobytes(): cell for edge, cell in zip(edges + 0.0, left, strict=True)}  # + 0.0 clears -0.0
    right = np.array([cell_of.get(edge[::-1].tobytes(), len(cells)) for edge in edges + 0.0])
    return edges, left, right


def _overlap(starts: np.ndarray, ends: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """[E] metres of each interval that lie within the [S, 2] spans."""
    return np.maximum(np.minimum(ends[:, None], spans[:, 1]) - np.maximum(starts[:, None], spans[:, 0]), 0).sum(1)


def _edge_costs(edges: np.ndarray, walls: list[Wall]) -> tuple[np.ndarray, np.ndarray]:
    """[E] the cost of each as an outline with the room on its left, and [E] its metres on a closed wall's front."""
    lengths = np.linalg.norm(edges[:, 1] - edges[:, 0], axis=1)
    costs, closed = lengths.copy(), np.zeros(len(edges))
    for wall in walls:
        line, plane = wall.plane.line, wall.plane
        on_line = np.flatnonzero(np.abs(line.distance(edges)).max(1) < 10 * _GRID)
        starts, ends = line.along(edges[on_line]).T
        on_line, starts, ends = (values[ends > starts] for values in (on_line, starts, ends))
        closed[on_line] = _overlap(starts, ends, np.reshape(wall.closed, (-1, 2)))
        seen = np.maximum(_overlap(starts, ends, plane.seen_spans), closed[on_line])
        costs[on_line] = _ALONG_WALL * seen + _ALONG_CONTINUATION * (lengths[on_line] - seen)
    return costs, closed


def _minimum_cut(starts: np.ndarray, ends: np.ndarray, costs: np.ndarray, source: int, sink: int) -> np.ndarray:
    """Which nodes stay with the source, where an arc costs if it leaves them. Spare capacity reaches them."""
    shape = (max(source, sink) + 1,) * 2
    capacity = sparse.csr_array((np.ceil(costs * _COST_UNITS).astype(np.int32), (starts, ends)), shape)
    spare = capacity - sparse.csgraph.maximum_flow(capacity, source, sink).flow
    reached = sparse.csgraph.breadth_first_order(spare > 0, source, return_predecessors=False)
    return np.isin(np.arange(shape[0]), reached)


def _inside(cells: np.ndarray, walls: list[Wall], floor: Floor) -> np.ndarray:
    """[C]."""
    count, areas = len(cells), shapely.area(cells)
    outside, inside = count, count + 1  # the terminals
    _, seen_in = shapely.STRtree(cells).query(shapely.points(floor.centres()), "intersects")
    seen = np.minimum(np.bincount(seen_in, minlength=count) * CELL**2, areas)
    edges, left, right = _half_edges(cells)
    costs, closed = _edge_costs(edges, walls)
    cost_if_outside = _SEEN_OUTSIDE * seen + _FRONT_OUTSIDE * np.bincount(left, closed, count)
    cost_if_inside = _UNSEEN_INSIDE * (areas - seen) + _BACK_INSIDE * np.bincount(right, closed, count + 1)[:count]
    nodes = np.arange(count)
    starts = np.concatenate([left, np.full(count, inside), nodes])
    ends = np.concatenate([right, nodes, np.full(count, outside)])
    return _minimum_cut(starts, ends, np.concatenate([costs, cost_if_outside, cost_if_inside]), inside, outside)[:count]


def _grown(shape: shapely.Geometry, metres: float) -> shapely.Geometry:
    return shape.buffer(metres, join_style="mitre")


def find_rooms(walls: list[Wall], floor: Floor) -> list[shapely.Polygon]:
    """Rough outlines. Opening parts rooms that leak into each other; closing fills the slits behind open doors."""
    walls = [wall for wall in walls if floor.is_in_sight(wall.plane.centres + 0.15 * wall.plane.line.normal).any()]
    if not any(wall.closed for wall in walls):
        return []
    cells = _cells(walls, floor)
    region = shapely.coverage_union_all(cells[_inside(cells, walls, floor)])
    rooms = []
    for core in shapely.get_parts(_grown(region, -_NARROWEST_ROOM / 2)):
        opened = _grown(core, _NARROWEST_ROOM / 2)
        rooms += [*shapely.get_parts(_grown(_grown(opened, 0.8 * _SKIN), -0.8 * _SKIN).simplify(0.005))]
    return [shapely.orient_polygons(room) for room in rooms if room.area > _SMALLEST_ROOM]
