"""A truncated signed distance volume on Open3D's voxel block grid.

Open3D finds the blocks and extracts the mesh. The update is ours, since its own gives every pixel the
same weight and never clears the empty space between the camera and a surface.
"""

from collections.abc import Iterable

import numba
import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.types.exceptions import InputError

with needs_extra("room"):
    import open3d as o3d

MAX_BLOCKS = 500_000  # about 10 GB with the mesh; a large flat at 1 cm takes a quarter of it
_BLOCK = 8
_BAND = 3.0  # voxels on either side of a surface
_WELL_SEEN = 0.05  # a voxel with this much weight from photos takes nothing from depth-only frames
_SEEN_THROUGH = 0.04  # a view that misses a thin leg must not outvote one that has it
_GREY = 150.0


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _update(
    corners: np.ndarray,  # [N, 3] each block's first voxel, as intrinsics × camera coordinates
    steps: np.ndarray,  # [3, 3] the same for one voxel along x, y and z
    blocks: np.ndarray,  # [N] where each is stored
    volume: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    frame: np.ndarray,  # [H, W, 3] depth, weight, and the band's depth along the ray
    image: np.ndarray,  # [H, W, 3], or empty for a depth-only frame
) -> None:
    distance, total, colour, photo_total = volume
    for number, block in enumerate(blocks):
        for voxel in range(_BLOCK**3):
            i, j, k = voxel % _BLOCK, voxel // _BLOCK % _BLOCK, voxel // _BLOCK**2
            z = corners[number, 2] + i * steps[0, 2] + j * steps[1, 2] + k * steps[2, 2]
            if z <= 0:
                continue
            u = (corners[number, 0] + i * steps[0, 0] + j * steps[1, 0] + k * steps[2, 0]) / z
            v = (corners[number, 1] + i * steps[0, 1] + j * steps[1, 1] + k * steps[2, 1]) / z
            if not (0 <= u < frame.shape[1] and 0 <= v < frame.shape[0]):
                continue
            row, column = int(v), int(u)
            weight, signed = frame[row, column, 1], (frame[row, column, 0] - z) / frame[row, column, 2]
            if weight <= 0 or signed <= -1 or (len(image) == 0 and photo_total[block, voxel] > _WELL_SEEN):
                continue
            # What lies behind a surface is a guess, and thin things end there.
            weight *= _SEEN_THROUGH if signed > 1 else min(1.0, 1.5 * (1 + signed))
            total[block, voxel] += weight
            distance[block, voxel] += (min(signed, 1.0) - distance[block, voxel]) * weight / total[block, voxel]
            if len(image):
                weight *= 0.1 if signed > 1 else 1.0  # takes a colour from afar only for want of a better
                photo_total[block, voxel] += weight
                for channel in range(3):
                    change = image[row, column, channel] - colour[block, voxel, channel]
                    colour[block, voxel, channel] += change * weight / photo_total[block, voxel]


def _grid(voxel: float, blocks: int) -> "o3d.t.geometry.VoxelBlockGrid":
    return o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight", "color"), (o3d.core.float32,) * 3, (1, 1, 3), voxel, _BLOCK, blocks
    )


def _blocks_near(maps: Iterable[DepthMap], voxel: float) -> np.ndarray:
    found = o3d.core.HashSet(10_000, o3d.core.int32, (3,))
    for depth_map in maps:
        if depth_map.depth[:-3:4, :-3:4].any():  # Open3D looks at these pixels, and fails if all are empty
            camera, extrinsic = o3d.core.Tensor(depth_map.intrinsics), o3d.core.Tensor(np.linalg.inv(depth_map.pose))
            depth = o3d.t.geometry.Image(depth_map.depth)
            found.insert(_grid(voxel, 1).compute_unique_block_coordinates(depth, camera, extrinsic, 1.0, 1e4, _BAND))
        if found.size() > MAX_BLOCKS:
            raise InputError(f"the scan is too large for voxels of {voxel:.3g} m; choose a larger --voxel")
    return found.key_tensor().numpy()[found.active_buf_indices().numpy()]


class Volume:
    def __init__(self, maps: Iterable[DepthMap], voxel: float) -> None:
        """Makes room around the surfaces of all maps, so that each frame can also clear what another put there."""
        self.voxel, self._keys = voxel, _blocks_near(maps, voxel)
        self._grid = _grid(voxel, len(self._keys) + 1)
        self._blocks = (
            self._grid.hashmap().activate(o3d.core.Tensor(self._keys))[0].numpy()
            if len(self._keys)
            else np.empty(0, np.int32)
        )
        distance, total, colour = (self._grid.attribute(name).numpy() for name in ("tsdf", "weight", "color"))
        distance[:], total[:], colour[:] = 0, 0, _GREY
        flat = (len(total), _BLOCK**3)
        self._buffers = (
            distance.reshape(flat),
            total.reshape(flat),
            colour.reshape(*flat, 3),
            np.zeros(flat, np.float32),
        )

    def integrate(self, depth_map: DepthMap, trust: np.ndarray, image: np.ndarray | None) -> None:
        """Frames with no image fill only what no photo saw well, so they must come last."""
        depth, points = depth_map.depth, depth_map.points()
        facing = np.abs(np.einsum("ijk,ijk->ij", points, depth_map.normals())) / np.maximum(depth, 1e-6)
        facing = facing.clip(0.25, 1)  # an oblique surface needs a longer stretch of the ray to be as thick
        weight = trust * facing / np.maximum(depth / (160 * self.voxel), 1) ** 2
        frame = np.dstack([depth, weight, _BAND * self.voxel / facing]).astype(np.float32)

        projection = depth_map.intrinsics @ np.linalg.inv(depth_map.pose)[:3]
        steps = projection[:, :3].T * self.voxel
        corners = self._keys @ (steps * _BLOCK) + projection[:, 3]
        (x, y, z), margin = corners.T, _BLOCK * np.abs(steps).sum(0)
        far = z + margin[2]
        in_view = (far > 0) & (z < depth.max() + 3 * margin[2]) & (x > -margin[0]) & (y > -margin[1])
        in_view &= (x - margin[0] < far * depth.shape[1]) & (y - margin[1] < far * depth.shape[0])
        colours = np.empty((0, 0, 3), np.uint8) if image is None else image
        _update(corners[in_view], steps.copy(), self._blocks[in_view], self._buffers, frame, colours)

    def mesh(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Vertices, faces and uint8 colours."""
        if not self._buffers[1].any():
            return np.empty((0, 3)), np.empty((0, 3), int), np.empty((0, 3), np.uint8)
        mesh = self._grid.extract_triangle_mesh(weight_threshold=1e-9)
        colours = np.rint(255 * mesh.vertex.colors.numpy()).clip(0, 255).astype(np.uint8)
        return mesh.vertex.positions.numpy(), mesh.triangle.indices.numpy(), colours
