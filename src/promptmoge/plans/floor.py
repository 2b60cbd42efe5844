"""The open floor that the scan vouches for, as a grid of cells."""

from dataclasses import dataclass

import cv2
import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.plans.samples import Samples
from promptmoge.plans.walls import Wall

with needs_extra("room"):
    import shapely

CELL = 0.05  # metres
_MARGIN = 1.0  # metres round the samples
_RAYS = 720
_SIGHT = 12.0  # metres over which a camera can have seen anything
_SENSOR_RANGE = 5.0  # metres over which a wall's having been seen shows that the way to it is open
_CAMERA_SPACING = 0.3  # metres
_SMALLEST_GAP = 0.6  # metres; narrower holes in the floor are furniture's shadows
_FRONTIER_TOLERANCE = 0.25  # metres


@dataclass(frozen=True)
class Floor:
    seen: np.ndarray  # [H, W] uint8, 1 or 0
    in_sight: np.ndarray  # [H, W] uint8: with no wall, doorway or glass between it and some camera
    corner: np.ndarray  # [2] of cell (0, 0)

    def cells(self, points: np.ndarray) -> np.ndarray:
        """[..., 2] column and row."""
        return ((points - self.corner) / CELL).astype(np.int32)

    def is_in_sight(self, points: np.ndarray) -> np.ndarray:
        columns, rows = self.cells(points).T
        return self.in_sight[rows, columns] > 0

    def centres(self) -> np.ndarray:
        """[N, 2] of the cells that were seen."""
        return self.corner + CELL * (np.argwhere(self.seen)[:, ::-1] + 0.5)

    def frontiers(self) -> list[shapely.LinearRing]:
        """Rough outlines of what was seen, for closing a room where it has no wall."""
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(_SMALLEST_GAP / CELL) | 1,) * 2)
        filled = cv2.dilate(cv2.morphologyEx(self.seen, cv2.MORPH_CLOSE, disc), np.ones((3, 3), np.uint8))
        contours, _ = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        rough = (cv2.approxPolyDP(contour, _FRONTIER_TOLERANCE / CELL, True)[:, 0] for contour in contours)
        return [shapely.LinearRing(self.corner + CELL * (ring + 0.5)) for ring in rough if len(ring) > 2]


def _cast_rays(camera: np.ndarray, rays: np.ndarray, walls: list[Wall]) -> tuple[np.ndarray, np.ndarray]:
    """[R] metres to the first closed wall along each of the [R, 2] rays, and [R] whether its front was seen there."""
    reach, on_wall = np.full(len(rays), _SIGHT), np.zeros(len(rays), bool)
    for wall in walls:
        line, plane = wall.plane.line, wall.plane
        distance = line.distance(camera)
        if not wall.closed or abs(distance) > _SIGHT:
            continue
        lengths = -distance / (rays @ line.normal + 1e-12)
        along = line.along(camera) + lengths * line.along(rays)
        starts, ends = np.transpose(wall.closed)[..., None]
        hits = ((starts < along) & (along < ends)).any(0) & (lengths > 0) & (lengths < reach)
        bins = plane.bin_of(line.at(along[hits])).clip(0, len(plane.solid) - 1)
        reach[hits], on_wall[hits] = lengths[hits], plane.solid[bins] & (distance > 0)
    return reach, on_wall


def open_floor(samples: Samples, walls: list[Wall], cameras: np.ndarray) -> Floor:
    """Under any floor, ceiling or table top, and between cameras and the walls they saw; but only in line of sight."""
    everything = np.vstack([samples.xy, cameras])
    corner = everything.min(0) - _MARGIN
    width, height = ((everything.max(0) + _MARGIN - corner) / CELL).astype(int) + 1
    floor = Floor(np.zeros((height, width), np.uint8), np.full((height, width), not len(cameras), np.uint8), corner)
    columns, rows = floor.cells(samples.xy[np.abs(samples.normals[:, 2]) > 0.7]).T
    floor.seen[rows, columns] = 1

    angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    for camera in cameras[np.unique(np.floor(cameras / _CAMERA_SPACING), axis=0, return_index=True)[1]]:
        reach, on_wall = _cast_rays(camera, rays, walls)
        cv2.fillPoly(floor.in_sight, [floor.cells(camera + reach[:, None] * rays)], (1,))
        clear = np.where(on_wall & (reach < _SENSOR_RANGE), reach - CELL, 0)
        cv2.fillPoly(floor.seen, [floor.cells(camera + clear[:, None] * rays)], (1,))
    floor.seen[floor.in_sight == 0] = 0
    return floor
