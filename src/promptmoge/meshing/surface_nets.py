"""The zero level of a sparse signed distance field, by surface nets (Gibson 1998).

Each cell that the surface crosses gets one vertex, and each crossed edge one quad. Unlike marching cubes, this makes
no slivers, so the mesh simplifies well.
"""

import numpy as np

from promptmoge.geometry.compiled import kernel

BLOCK = 8  # voxels along a block's side


@kernel
def _gather(field: np.ndarray, neighbours: np.ndarray, padded: np.ndarray) -> None:
    """Copies a block and one more layer of voxels from its neighbours; NaN where there are none."""
    for i in range(BLOCK + 1):
        for j in range(BLOCK + 1):
            for k in range(BLOCK + 1):
                block = neighbours[i // BLOCK * 4 + j // BLOCK * 2 + k // BLOCK]
                padded[i, j, k] = np.nan if block < 0 else field[block, i % BLOCK, j % BLOCK, k % BLOCK]


@kernel
def _crossing(corners: np.ndarray, position: np.ndarray) -> None:
    """The mean of the zero crossings on a cell's twelve edges. Corner 4x + 2y + z lies at (x, y, z)."""
    position[:] = 0
    crossings = 0
    for start in range(8):
        for step in (4, 2, 1):
            if start & step or (corners[start] < 0) == (corners[start + step] < 0):
                continue
            share = corners[start] / (corners[start] - corners[start + step])
            for axis in range(3):
                bit = 4 >> axis
                position[axis] += share if bit == step else (start & bit) // bit
            crossings += 1
    for axis in range(3):
        position[axis] /= crossings


@kernel
def _mark_cells(distance: np.ndarray, neighbours: np.ndarray, signs: np.ndarray) -> None:
    """Sets a bit for each corner inside the surface, in the cells that it crosses and whose corners are all known."""
    padded = np.empty((BLOCK + 1, BLOCK + 1, BLOCK + 1), np.float32)
    for block in range(len(distance)):
        _gather(distance, neighbours[block], padded)
        for i in range(BLOCK):
            for j in range(BLOCK):
                for k in range(BLOCK):
                    inside, known = 0, 0
                    for corner in range(8):
                        value = padded[i + (corner >> 2), j + (corner >> 1 & 1), k + (corner & 1)]
                        inside |= (value < 0) << corner
                        known += value == value
                    signs[block, i, j, k] = inside if known == 8 and inside != 255 else 0


@kernel
def _neighbour(field: np.ndarray, neighbours: np.ndarray, cell: int, corner: int, missing: float) -> float:
    """The field's value one step from a flat cell index, along the axes that `corner` has bits for."""
    i = cell // BLOCK**2 % BLOCK + (corner >> 2)
    j = cell // BLOCK % BLOCK + (corner >> 1 & 1)
    k = cell % BLOCK + (corner & 1)
    block = neighbours[cell // BLOCK**3, i // BLOCK * 4 + j // BLOCK * 2 + k // BLOCK]
    return missing if block < 0 else field[block, i % BLOCK, j % BLOCK, k % BLOCK]


@kernel
def _place_vertices(distance: np.ndarray, neighbours: np.ndarray, cells: np.ndarray, offsets: np.ndarray) -> None:
    corners = np.empty(8, np.float32)
    for number, cell in enumerate(cells):
        for corner in range(8):
            corners[corner] = _neighbour(distance, neighbours, cell, corner, np.nan)
        _crossing(corners, offsets[number])


@kernel
def _connect(
    vertex_of: np.ndarray, neighbours: np.ndarray, cells: np.ndarray, signs: np.ndarray, faces: np.ndarray
) -> int:
    """Joins the four cells around each crossed edge that ends at a cell's last corner. Returns the number of faces."""
    count = 0
    for number, cell in enumerate(cells):
        ends_inside = signs[number] >> 7
        for along, first, second in ((4, 2, 1), (2, 1, 4), (1, 4, 2)):
            if signs[number] >> (7 - along) & 1 == ends_inside:
                continue
            left = _neighbour(vertex_of, neighbours, cell, second if ends_inside else first, -1)
            right = _neighbour(vertex_of, neighbours, cell, first if ends_inside else second, -1)
            across = _neighbour(vertex_of, neighbours, cell, first + second, -1)
            if min(left, right, across) >= 0:
                faces[count, 0], faces[count, 1], faces[count, 2] = number, left, across
                faces[count + 1, 0], faces[count + 1, 1], faces[count + 1, 2] = number, across, right
                count += 2
    return count


def surface_nets(
    distance: np.ndarray,  # [N, 8, 8, 8] float32, negative inside and NaN where unknown
    blocks: np.ndarray,  # [N, 3] each block's position, in blocks
    neighbours: np.ndarray,  # [N, 8] the block at each offset 4x + 2y + z, or -1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices [V, 3] in voxels, faces [F, 3] anticlockwise from outside, and each vertex's flat cell index [V]."""
    signs = np.empty(distance.shape, np.uint8)
    _mark_cells(distance, neighbours, signs)
    cells = np.flatnonzero(signs)

    vertices = np.empty((len(cells), 3))
    _place_vertices(distance, neighbours, cells, vertices)
    block, *within = np.unravel_index(cells, distance.shape)
    vertices += BLOCK * blocks[block] + np.column_stack(within)

    vertex_of = np.full(distance.shape, -1, np.int32)
    vertex_of.reshape(-1)[cells] = np.arange(len(cells))
    faces = np.empty((6 * len(cells), 3), np.int32)
    count = _connect(vertex_of, neighbours, cells, signs.ravel()[cells], faces)
    return vertices, faces[:count], cells
