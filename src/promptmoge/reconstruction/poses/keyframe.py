"""What pose refinement keeps in memory of each frame: a few hundred kilobytes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from promptmoge.geometry.depth_map import DepthMap
from promptmoge.reconstruction.poses.features import Features, find_features
from promptmoge.reconstruction.poses.patches import Corners, find_corners, pyramid

_SIDE = 80  # of the thumbnail; at this size, poses that are right to a degree line the photos up
_SAMPLES = 400  # for ICP
_SHADING_SIGMA = 3  # thumbnail pixels; slower changes are lighting and vignetting
_FAINT = 2.0  # grey levels of contrast that count half


@dataclass(frozen=True, eq=False)
class Keyframe:
    name: str
    thumbnail: DepthMap  # trusted depth, with the capture's pose
    texture: np.ndarray  # [h, w] the thumbnail's photo, band-passed, in units of its local contrast
    features: Features
    corners: Corners
    intrinsics: np.ndarray  # of the working size
    photo: Path  # grey, at the working size
    focal_scale: float = 1.0  # already applied to the above
    depth_scale: float = 1.0

    @staticmethod
    def of(name: str, view: DepthMap, photo: Path) -> "Keyframe":
        assert view.image is not None
        grey = cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY)
        np.save(photo, grey)
        trusted = view.trusted()
        thumbnail = trusted.reduced(_SIDE)
        small = cv2.resize(grey, thumbnail.depth.shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
        band = cv2.GaussianBlur(small, (0, 0), 0.8) - cv2.GaussianBlur(small, (0, 0), _SHADING_SIGMA)
        texture = band / np.sqrt(cv2.GaussianBlur(band**2, (0, 0), _SHADING_SIGMA) + _FAINT**2)
        features, corners = find_features(grey, trusted), find_corners(grey, view)
        return Keyframe(name, thumbnail, texture, features, corners, view.intrinsics, photo)

    def rescaled(self, focal: float = 1.0, depth: float = 1.0) -> "Keyframe":
        """With its focal lengths and depth multiplied."""
        zoom, thumbnail, features = np.diag([focal, focal, 1]), self.thumbnail, self.features
        return replace(
            self,
            thumbnail=replace(
                thumbnail, depth=np.float32(depth) * thumbnail.depth, intrinsics=thumbnail.intrinsics @ zoom
            ),
            features=features._replace(rays=features.rays / focal, depth=depth * features.depth),
            corners=self.corners._replace(depth=depth * self.corners.depth),
            intrinsics=self.intrinsics @ zoom,
            focal_scale=focal * self.focal_scale,
            depth_scale=depth * self.depth_scale,
        )

    def repeats(self, other: "Keyframe") -> bool:
        """Whether both have the very same photo, as when a stream freezes. That says nothing of their motion."""
        return np.array_equal(self.texture, other.texture)

    def pyramid(self) -> list[np.ndarray]:
        return pyramid(np.load(self.photo))

    @cached_property
    def range(self) -> float:
        """The median depth, which is the unit of every tolerance."""
        known = self.thumbnail.depth[self.thumbnail.depth > 0]
        return float(np.median(known)) if len(known) else 1.0

    @cached_property
    def points(self) -> np.ndarray:
        """[h, w, 3] in the camera's axes."""
        return self.thumbnail.points()

    @cached_property
    def planes(self) -> np.ndarray:
        """[h, w, 4] each pixel's tangent plane, as a normal and an offset; zero where there is none."""
        normals = self.thumbnail.normals()
        return np.dstack([normals, -(normals * self.points).sum(2)])

    @cached_property
    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """[N, 3] points and their normals."""
        known = np.flatnonzero(self.thumbnail.depth > 0)
        chosen = np.random.default_rng(0).permutation(known)[:_SAMPLES]
        points = self.points.reshape(-1, 3)[chosen]
        return points.astype(float), self.planes.reshape(-1, 4)[chosen, :3].astype(float)
