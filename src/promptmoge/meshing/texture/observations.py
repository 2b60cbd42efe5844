"""The best few photos of each vertex, and how to blend them (after Buehler et al.'s unstructured lumigraph)."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.geometry.compiled import kernel
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.meshing.kernels import dot, minus, row
from promptmoge.meshing.texture.visibility import SIDE, visibility

_KEPT = 8  # photos for each vertex; exposures are compared among them
_BLENDED = 5  # more would blur
_MIN_QUALITY = 0.25  # as a share of the best photo's
_OUTLIER = 0.25  # in log colour; a photo this far from the others' consensus counts half
_DETAIL_WINDOW = (15, 15)


class Observations(NamedTuple):
    """[V, K] each, best first."""

    photo: np.ndarray  # its number, or -1
    quality: np.ndarray
    resolution: np.ndarray  # pixels per metre of surface, in a photo one pixel wide
    place: np.ndarray  # [V, K, 2] in the photo, 0 to 1
    sample: np.ndarray  # [V, K, 4] red, green, blue (0 to 255) and the fine contrast around the place


@kernel
def _observe(
    found: Observations,
    number: int,
    vertices: np.ndarray,
    normals: np.ndarray,
    eye: np.ndarray,
    focal: float,
    pixels: np.ndarray,
    maps: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Inserts one photo into each vertex's sorted list."""
    height, width = maps.shape[:2]
    for vertex in range(len(vertices)):
        u, v, inverse_depth = row(pixels, vertex)
        if not (0 < u < width and 0 < v < height) or inverse_depth < maps[int(v), int(u), 0]:
            continue
        ray = minus(row(eye, 0), row(vertices, vertex))
        cosine = dot(ray, row(normals, vertex)) / np.sqrt(dot(ray, ray))
        if cosine < maps[int(v), int(u), 2]:
            continue
        resolution = focal * inverse_depth * np.sqrt(max(cosine, 0.02))
        quality = resolution * maps[int(v), int(u), 1]
        slot = _KEPT - 1
        if quality <= found.quality[vertex, slot]:
            continue
        while slot and quality > found.quality[vertex, slot - 1]:
            found.photo[vertex, slot] = found.photo[vertex, slot - 1]
            found.quality[vertex, slot] = found.quality[vertex, slot - 1]
            found.resolution[vertex, slot] = found.resolution[vertex, slot - 1]
            for axis in range(2):
                found.place[vertex, slot, axis] = found.place[vertex, slot - 1, axis]
            for channel in range(4):
                found.sample[vertex, slot, channel] = found.sample[vertex, slot - 1, channel]
            slot -= 1
        found.photo[vertex, slot], found.quality[vertex, slot] = number, quality
        found.resolution[vertex, slot] = resolution
        found.place[vertex, slot, 0], found.place[vertex, slot, 1] = u / width, v / height
        for channel in range(4):
            found.sample[vertex, slot, channel] = samples[int(v), int(u), channel]


def _fine_contrast(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The finest detail as a share of the brightness. Blur lowers it; exposure and distance hardly change it."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    detail, brightness = (
        cv2.boxFilter(cv2.resize(picture, size[::-1]), cv2.CV_32F, _DETAIL_WINDOW)
        for picture in (cv2.absdiff(grey, cv2.blur(grey, (3, 3))), grey)
    )
    return (detail + 0.2) / (brightness + 20)


def observe(views: Iterable[DepthMap], vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> Observations:
    shape = (len(vertices), _KEPT)
    tables = (np.zeros(shape + more, np.float32) for more in ((), (), (2,), (4,)))
    found = Observations(np.full(shape, -1, np.int32), *tables)
    for number, view in enumerate(views):
        small = view.reduced(SIDE)
        assert view.image is not None and small.image is not None
        samples = np.dstack([small.image, _fine_contrast(view.image, small.depth.shape)])
        focal = small.intrinsics[0, 0] / small.depth.shape[1]
        eye = view.pose[None, :3, 3].copy()
        _observe(found, number, vertices, normals, eye, focal, *visibility(small, vertices, faces), samples)
    return found


def blend_weights(quality: np.ndarray, log_colours: np.ndarray) -> np.ndarray:
    """[V, K], summing to 1 where a vertex was seen. A photo's weight falls to 0 before it leaves the best few, so the
    blend has no seams. Photos whose levelled [V, K, 3] colour is unlike the others' count for less."""
    brightness, votes = log_colours.mean(-1), np.sqrt(quality)
    agreement = np.ones_like(quality)
    for _ in range(3):  # a Cauchy M-estimate
        consensus = np.einsum("vk,vk->v", votes * agreement, brightness) / ((votes * agreement).sum(1) + 1e-12)
        agreement = 1 / (1 + ((brightness - consensus[:, None]) / _OUTLIER) ** 2)
    quality = quality * np.sqrt(agreement)
    ranked = -np.sort(-quality, axis=1)
    threshold = np.maximum(_MIN_QUALITY * ranked[:, :1], 0.95 * ranked[:, _BLENDED, None])
    weights = np.maximum(quality - threshold, 0) / (ranked[:, :1] + 1e-12)
    return weights / (weights.sum(1, keepdims=True) + 1e-12)
