"""Mesh simplification by edge collapse with quadric error metrics (Garland and Heckbert 1997).

The libraries' versions spend triangles on the noise of far surfaces, and pinch thin parts off. Here each vertex has
an importance, and no collapse changes the topology. Instead of a heap, each pass collapses the cheapest edges that
share no vertex.
"""

import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.meshing.kernels import Vector, cross, dot, minus, row
from promptmoge.meshing.topology import compact

_POINT_WEIGHT = 2e-4  # pulls a vertex towards those it replaces: keeps the quadric invertible, and flat areas even
_BORDER_WEIGHT = 0.5  # of the planes that hold an open border in place
_MIN_COSINE = 0.3  # between a face's normals before and after a collapse
_SHARE_PER_PASS = 0.6  # of the vertices, which try their cheapest edge
_MAX_PASSES = 200


@kernel
def _faces_around(faces: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The faces at vertex v are `around[starts[v]:starts[v + 1]]`."""
    starts = np.zeros(count + 2, np.int32)
    for vertex in faces.ravel():
        starts[vertex + 2] += 1
    for vertex in range(count):
        starts[vertex + 2] += starts[vertex + 1]
    around = np.empty(faces.size, np.int32)
    for face in range(len(faces)):
        for corner in range(3):
            around[starts[faces[face, corner] + 1]] = face
            starts[faces[face, corner] + 1] += 1
    return starts, around


@kernel
def _add_plane(quadrics: np.ndarray, vertex: int, normal: Vector, point: Vector, weight: float) -> None:
    """A quadric is the upper triangle of a symmetric 4×4 matrix, by rows."""
    plane = (normal[0], normal[1], normal[2], -dot(normal, point))
    entry = 0
    for i in range(4):
        for j in range(i, 4):
            quadrics[vertex, entry] += weight * plane[i] * plane[j]
            entry += 1


@kernel
def _initial_quadrics(
    vertices: np.ndarray, faces: np.ndarray, importance: np.ndarray, starts: np.ndarray, around: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Quadrics [V, 10], and whether each vertex is on a border [V]."""
    quadrics, border = np.zeros((len(vertices), 10)), np.zeros(len(vertices), np.bool_)
    for vertex in range(len(vertices)):
        point, total = row(vertices, vertex), 0.0
        for slot in range(starts[vertex], starts[vertex + 1]):
            face = around[slot]
            corner = 0 if faces[face, 0] == vertex else 1 if faces[face, 1] == vertex else 2
            following = faces[face, (corner + 1) % 3]
            edge = minus(row(vertices, following), point)
            normal = cross(edge, minus(row(vertices, faces[face, (corner + 2) % 3]), point))
            area = np.sqrt(dot(normal, normal)) + 1e-30
            _add_plane(quadrics, vertex, normal, point, importance[vertex] / area)
            total += importance[vertex] * area

            sharing = 0
            for other in around[starts[vertex] : starts[vertex + 1]]:
                sharing += (
                    (faces[other, 0] == following) | (faces[other, 1] == following) | (faces[other, 2] == following)
                )
            if sharing == 1:
                for end in (np.int64(vertex), np.int64(following)):
                    border[end] = True
                    _add_plane(
                        quadrics, int(end), cross(edge, normal), point, _BORDER_WEIGHT * importance[end] / area**2
                    )
        for axis in ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)):
            _add_plane(quadrics, vertex, axis, point, _POINT_WEIGHT * total)
    return quadrics, border


@kernel
def _optimum(quadrics: np.ndarray, a: int, b: int) -> tuple[Vector, float]:
    """Where the sum of two vertices' quadrics is least, and its value there."""
    first = (quadrics[a, 0] + quadrics[b, 0], quadrics[a, 1] + quadrics[b, 1], quadrics[a, 2] + quadrics[b, 2])
    second = (first[1], quadrics[a, 4] + quadrics[b, 4], quadrics[a, 5] + quadrics[b, 5])
    third = (first[2], second[2], quadrics[a, 7] + quadrics[b, 7])
    linear = (quadrics[a, 3] + quadrics[b, 3], quadrics[a, 6] + quadrics[b, 6], quadrics[a, 8] + quadrics[b, 8])
    cofactors = cross(second, third)
    scale = -1 / dot(first, cofactors)  # Cramer's rule
    x, y, z = dot(cofactors, linear), dot(cross(third, first), linear), dot(cross(first, second), linear)
    point = (scale * x, scale * y, scale * z)
    return point, dot(linear, point) + quadrics[a, 9] + quadrics[b, 9]


@kernel
def _cheapest_edges(
    faces: np.ndarray, quadrics: np.ndarray, border: np.ndarray, refused: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Each vertex's best partner [V], other than the one last `refused`. Fills in the `costs`."""
    partners = np.full(len(quadrics), -1, np.int32)
    for face in range(len(faces)):
        for corner in range(3):
            a, b = faces[face, corner], faces[face, (corner + 1) % 3]
            if (a > b and not (border[a] and border[b])) or refused[a] == b or refused[b] == a:
                continue  # an inner edge comes twice
            cost = _optimum(quadrics, a, b)[1]
            if cost < costs[a]:
                costs[a], partners[a] = cost, b
            if cost < costs[b]:
                costs[b], partners[b] = cost, a
    return partners


@kernel
def _keeps_topology(faces: np.ndarray, at_a: np.ndarray, at_b: np.ndarray, a: int, b: int, marks: np.ndarray) -> int:
    """The number of faces on the edge; 0 if its ends have other common neighbours (the link condition)."""
    on_edge = common = 0
    for face in at_a:
        for corner in range(3 if faces[face, 0] >= 0 else 0):
            marks[faces[face, corner]] = a
            on_edge += faces[face, corner] == b
    for face in at_b:
        for corner in range(3 if faces[face, 0] >= 0 else 0):
            vertex = faces[face, corner]
            if vertex != a and vertex != b and marks[vertex] == a:
                marks[vertex] = -1
                common += 1
    return on_edge if common == on_edge else 0


@kernel
def _folds(vertices: np.ndarray, faces: np.ndarray, at_moved: np.ndarray, moved: int, other: int, to: Vector) -> bool:
    """Whether moving a vertex turns over any of its faces that the collapse leaves."""
    start = row(vertices, moved)
    for face in at_moved:
        corner = 0 if faces[face, 0] == moved else 1 if faces[face, 1] == moved else 2
        second, third = faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
        if faces[face, 0] < 0 or second == other or third == other:
            continue
        p, q = row(vertices, second), row(vertices, third)
        before, after = cross(minus(p, start), minus(q, start)), cross(minus(p, to), minus(q, to))
        if dot(before, after) < _MIN_COSINE * np.sqrt(dot(before, before) * dot(after, after)):
            return True
    return False


@kernel
def _collapse(
    vertices: np.ndarray,
    faces: np.ndarray,  # a removed face's first corner becomes -1
    quadrics: np.ndarray,
    border: np.ndarray,
    refused: np.ndarray,
    candidates: np.ndarray,
    partners: np.ndarray,
    excess: int,
) -> int:
    """Merges each candidate's partner into it, until `excess` faces are gone. Returns how many faces are left."""
    starts, around = _faces_around(faces, len(vertices))
    merged, marks = np.zeros(len(vertices), np.bool_), np.full(len(vertices), -1, np.int32)
    for a in candidates:
        b = int(partners[a])
        if excess <= 0 or merged[a] or merged[b]:
            continue
        at_a, at_b = around[starts[a] : starts[a + 1]], around[starts[b] : starts[b + 1]]
        point = _optimum(quadrics, a, b)[0]
        on_edge = _keeps_topology(faces, at_a, at_b, a, b, marks)
        pinches = on_edge > 1 and border[a] and border[b]
        if (
            not on_edge
            or pinches
            or _folds(vertices, faces, at_a, a, b, point)
            or _folds(vertices, faces, at_b, b, a, point)
        ):
            refused[a] = b
            continue
        for face in at_b:
            if faces[face, 0] == a or faces[face, 1] == a or faces[face, 2] == a:
                faces[face, 0] = -1
            for corner in range(3):
                if faces[face, corner] == b:
                    faces[face, corner] = a
        for entry in range(10):
            quadrics[a, entry] += quadrics[b, entry]
        vertices[a, 0], vertices[a, 1], vertices[a, 2] = point
        border[a] |= border[b]
        merged[a] = merged[b] = True
        excess -= on_edge

    left = 0
    for face in range(len(faces)):
        for corner in range(3):
            faces[left, corner] = faces[face, corner]
        left += faces[face, 0] >= 0
    return left


def simplify(
    vertices: np.ndarray, faces: np.ndarray, importance: np.ndarray, triangles: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At most `triangles` faces, unless the topology needs more. `importance` [V] scales each vertex's squared error.

    Returns the vertices, the faces, and which of the old vertices [V'] each new one was.
    """
    centre = vertices.mean(0, dtype=np.float64)  # quadrics lose digits far from the origin
    vertices, faces = vertices - centre, np.array(faces, np.int32)
    if len(faces) > triangles:
        adjacency = _faces_around(faces, len(vertices))
        quadrics, border = _initial_quadrics(vertices, faces, importance.astype(np.float64), *adjacency)
        refused = np.full(len(vertices), -1, np.int32)
        boldness = 1.0
        for _ in range(_MAX_PASSES):
            excess = len(faces) - triangles
            costs = np.full(len(vertices), np.inf, np.float32)
            partners = _cheapest_edges(faces, quadrics, border, refused, costs)
            live = np.flatnonzero(partners >= 0)
            if excess <= 0 or not len(live):
                break
            # About a third of the candidates collapse, two faces each. Near the end, only the cheapest should.
            share = boldness * np.clip(1.5 * excess / len(live), 0.05, _SHARE_PER_PASS)
            sample = costs[live[:: 1 + len(live) // 20_000]]
            candidates = live[costs[live] <= np.quantile(sample, min(share, 1))]
            left = _collapse(vertices, faces, quadrics, border, refused, candidates, partners, excess)
            if len(faces) - left < 0.2 * len(candidates):  # the cheapest edges are stuck
                boldness *= 1.5
            faces = faces[:left]
    return compact(vertices + centre, faces)
