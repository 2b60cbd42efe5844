"""Faultless meshes of floor layouts, with only the faces that a scan from inside would have."""

import numpy as np
import shapely
import trimesh

from promptmoge.simulation.layouts import WALL_THICKNESS
from promptmoge.simulation.stage import look_at
from promptmoge.simulation.walks import along
from promptmoge.types.surface import Surface, Viewpoint


def _level(corners, height, up):
    """[F, 3, 3] triangles."""
    flat = shapely.orient_polygons(shapely.constrained_delaunay_triangles(shapely.Polygon(corners)), exterior_cw=up)
    return np.insert(shapely.get_coordinates(flat).reshape(-1, 4, 2)[:, :3], 1, height, axis=2)


def _upright(start, end, bottom, top):
    a, b, c, d = (np.insert(point, 1, y) for point, y in ((start, bottom), (end, bottom), (end, top), (start, top)))
    return np.array([(a, b, c), (a, c, d)])


def mesh_of(layout, furniture=(), cameras=False, keep=lambda centres: True):
    """`furniture` holds boxes as (size, centre); `keep` chooses faces by their [F, 3] centres."""
    parts = [trimesh.creation.box(size).apply_translation(centre).triangles for size, centre in furniture]
    for room in (*layout.rooms, *layout.beyond):
        parts += [_level(room, 0, up=True), _level(room, layout.height, up=False)]
        for face in layout.faces(room):
            piers = np.reshape([0, *(end for *ends, _ in face.holes for end in ends), face.length], (-1, 2))
            parts += [_upright(face.at(start), face.at(end), 0, layout.height) for start, end in piers]
            for start, end, hole in face.holes:
                left, right, back = face.at(start), face.at(end), -face.inward * WALL_THICKNESS / 2
                parts += [_upright(left, right, 0, hole.bottom), _upright(left, right, hole.top, layout.height)]
                parts += [
                    _upright(*ends, hole.bottom, hole.top) for ends in ((left, left + back), (right + back, right))
                ]
    triangles = np.concatenate(parts)
    soup = triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3)
    vertices, faces = trimesh.remesh.subdivide_to_size(*soup, 0.5)
    faces = faces[np.ones(len(faces), bool) & keep(vertices[faces].mean(1))]
    eyes = np.insert(along(layout.route, 60), 1, 1.4, axis=1) if cameras else ()
    views = tuple(Viewpoint(str(n), look_at(eye, np.add(eye, (1, 0, 0))), 1.0, 1.3) for n, eye in enumerate(eyes))
    return Surface(vertices, faces, np.full(vertices.shape, 160, np.uint8), cameras=views)
