"""Colour, depth and normals from a visibility buffer. All geometry here is in the camera's axes."""

import math
from typing import NamedTuple

import numba
import numpy as np

from promptmoge.simulation.raster import cross, dot, row
from promptmoge.simulation.textures import LEVELS, SIZE

SUPERSAMPLING = 3  # odd, so that one sample lies on the pixel's centre
_SHADOW_TAPS = 6
_SHADOW_BIAS = 1.003  # ratio of depths within which a point is the shadow map's own surface
_GOLDEN_COS, _GOLDEN_SIN = -0.7374, 0.6755  # turning by the golden angle spreads the taps evenly
_MAX_FOOTPRINT = 1.6  # texels a pixel; beyond it the next mipmap level aliases less
_LAMP_POWER = 1.4
_SHININESS = 48  # Blinn-Phong exponent
_NEIGHBOURING_FACES = 130  # faces of one curved surface that touch are numbered within two rings of 64


class Surfaces(NamedTuple):
    vertices: np.ndarray  # [V, 3]
    normals: np.ndarray  # [V, 3], any length
    faces: np.ndarray  # [F, 3]
    face_material: np.ndarray  # [F]
    materials: np.ndarray  # [M] stage.MATERIAL
    textures: np.ndarray  # [T, 2 × SIZE, SIZE, 3] mipmaps
    pose: np.ndarray  # [4, 4] camera to world


class Light(NamedTuple):
    position: np.ndarray  # [1, 3]
    projection: np.ndarray  # [3, 4] camera space to shadow-map pixels
    inverse_depth: np.ndarray  # [S, S] the shadow map
    ambient: float
    penumbra: float


@numba.njit(cache=True, inline="always")
def _unit(v: tuple) -> tuple:
    scale = 1 / math.sqrt(dot(v, v) + 1e-30)
    return v[0] * scale, v[1] * scale, v[2] * scale


@numba.njit(cache=True, inline="always")
def _plus(a: tuple, scale: float, b: tuple) -> tuple:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@numba.njit(cache=True, inline="always")
def _times(matrix: np.ndarray, v: tuple) -> tuple:
    return dot(row(matrix, 0), v), dot(row(matrix, 1), v), dot(row(matrix, 2), v)


@numba.njit(cache=True, inline="always")
def _transform(matrix: np.ndarray, v: tuple) -> tuple:
    return _plus(_times(matrix, v), 1.0, (matrix[0, 3], matrix[1, 3], matrix[2, 3]))


@numba.njit(cache=True)
def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    normals = np.zeros_like(vertices)
    for face in range(len(faces)):
        a, b, c = row(vertices, faces[face, 0]), row(vertices, faces[face, 1]), row(vertices, faces[face, 2])
        normal = _unit(cross(_plus(b, -1.0, a), _plus(c, -1.0, a)))
        for corner in range(3):
            for axis in range(3):
                normals[faces[face, corner], axis] += normal[axis]
    return normals


@numba.njit(cache=True, inline="always")
def _mirror(index: int, side: int) -> int:
    index &= 2 * side - 1
    return index if index < side else 2 * side - 1 - index


@numba.njit(cache=True, inline="always")
def _sample(textures: np.ndarray, number: int, u: float, v: float, footprint: float) -> tuple:
    """Bilinear look-up, 0 to 1, in the mipmap level whose texels match a pixel `footprint` texels wide."""
    side = SIZE
    while footprint > _MAX_FOOTPRINT and side > SIZE >> (LEVELS - 1):
        side //= 2
        footprint /= 2
        u, v = u / 2, v / 2
    u, v = u - 0.5, v - 0.5
    left, top = math.floor(u), math.floor(v)
    colour = (0.0, 0.0, 0.0)
    for y in range(top, top + 2):
        for x in range(left, left + 2):
            i, j = 2 * (SIZE - side) + _mirror(y, side), _mirror(x, side)
            texel = (textures[number, i, j, 0], textures[number, i, j, 1], textures[number, i, j, 2])
            colour = _plus(colour, (1 - abs(u - x)) * (1 - abs(v - y)) / 255, texel)
    return colour


@numba.njit(cache=True, inline="always")
def _lit_share(light: Light, point: tuple, normal: tuple, phase: float) -> float:
    """0 to 1, by percentage-closer filtering along a spiral that starts at the angle `phase`."""
    shadow_map = light.inverse_depth
    lamp_distance = _transform(light.projection, point)[2]
    # A normal offset of the filter's width keeps a surface from shadowing itself.
    lift = lamp_distance * (light.penumbra + 1) * 4 / len(shadow_map)
    x, y, z = _transform(light.projection, _plus(point, lift, normal))
    if z < 0.05:
        return 1.0
    lit = 0
    dx, dy = math.cos(phase), math.sin(phase)
    for tap in range(_SHADOW_TAPS):
        radius = light.penumbra * (tap + 1) / _SHADOW_TAPS
        i, j = int(y / z + radius * dy), int(x / z + radius * dx)
        inside = 0 <= i < len(shadow_map) and 0 <= j < len(shadow_map)
        lit += not inside or shadow_map[i, j] * z < _SHADOW_BIAS
        dx, dy = _GOLDEN_COS * dx - _GOLDEN_SIN * dy, _GOLDEN_SIN * dx + _GOLDEN_COS * dy
    return lit / _SHADOW_TAPS


@numba.njit(cache=True, inline="always")
def _hit(surfaces: Surfaces, face: int, ray: tuple) -> tuple:
    """Depth, the face's own normal and the smooth one, both turned towards the camera."""
    i, j, k = row(surfaces.faces, face)
    a, b, c = row(surfaces.vertices, i), row(surfaces.vertices, j), row(surfaces.vertices, k)
    weights = dot(ray, cross(b, c)), dot(ray, cross(c, a)), dot(ray, cross(a, b))  # barycentric, not normalised
    flat = cross(_plus(b, -1.0, a), _plus(c, -1.0, a))
    zero = (0.0, 0.0, 0.0)
    facing = dot(ray, flat)  # the weights sum to this, so they carry the sign that turns the smooth normal
    smooth = _plus(zero, -weights[0], row(surfaces.normals, i))
    smooth = _plus(smooth, -weights[1], row(surfaces.normals, j))
    smooth = _plus(smooth, -weights[2], row(surfaces.normals, k))
    return dot(a, flat) / facing, _unit(_plus(zero, -math.copysign(1.0, facing), flat)), _unit(smooth)


@numba.njit(cache=True, inline="always")
def _radiance(surfaces: Surfaces, light: Light, face: int, ray: tuple, focal: float, phase: float) -> tuple:
    """Linear RGB: a box-mapped texture under a Blinn-Phong lamp and a sky. Squaring stands in for sRGB's gamma."""
    depth, flat, normal = _hit(surfaces, face, ray)
    point = (ray[0] * depth, ray[1] * depth, depth)
    view = _unit(ray)
    material = surfaces.materials[surfaces.face_material[face]]
    world_normal = _times(surfaces.pose, normal)
    x, y, z = _times(material.axes, _transform(surfaces.pose, point))
    nx, ny, nz = _times(material.axes, world_normal)
    if abs(ny) > max(abs(nx), abs(nz)):
        u, v = x, z
    elif abs(nx) > abs(nz):
        u, v = z, y
    else:
        u, v = x, y
    density = material.texels_per_metre
    footprint = density * depth / focal / math.sqrt(abs(dot(flat, view)) + 0.02)
    texel = _sample(surfaces.textures, material.texture, u * density, v * density, footprint)

    to_light = _unit(_plus(row(light.position, 0), -1.0, point))
    direct = max(dot(normal, to_light), 0.0) * (1 - light.ambient) * _LAMP_POWER
    if direct > 0:
        direct *= _lit_share(light, point, flat, phase)
    # Ambient light varies with the normal, so that shapes show in shadow too.
    sky = 0.55 + 0.2 * world_normal[1] + 0.1 * world_normal[0] - 0.3 * dot(normal, view)
    brightness = direct + light.ambient * sky
    halfway = _unit(_plus(to_light, -1.0, view))
    highlight = direct * material.gloss * max(dot(normal, halfway), 0.0) ** _SHININESS
    colour, tint, mix = material.colour, material.tint, material.strength
    return (
        (colour[0] + mix * (tint[0] * texel[0] - colour[0])) ** 2 * brightness + highlight,
        (colour[1] + mix * (tint[1] * texel[1] - colour[1])) ** 2 * brightness + highlight,
        (colour[2] + mix * (tint[2] * texel[2] - colour[2])) ** 2 * brightness + highlight,
    )


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def shade(surfaces: Surfaces, light: Light, nearest: np.ndarray, intrinsics: np.ndarray) -> tuple:
    """Linear colour [H, W, 3] averaged over each pixel; depth [H, W] and normals [H, W, 3] exactly at its centre.

    `nearest` is the face at each sample, `SUPERSAMPLING` times as fine along both axes.
    """
    height, width = nearest.shape[0] // SUPERSAMPLING, nearest.shape[1] // SUPERSAMPLING
    colour = np.zeros((height, width, 3), np.float32)
    normals = np.zeros((height, width, 3), np.float32)
    depth = np.zeros((height, width), np.float32)
    fx, fy, cx, cy = intrinsics[0, 0], intrinsics[1, 1], intrinsics[0, 2], intrinsics[1, 2]
    middle = SUPERSAMPLING // 2
    for y in range(height):
        for x in range(width):
            top, left = y * SUPERSAMPLING, x * SUPERSAMPLING
            centre = nearest[top + middle, left + middle]
            if centre < 0:
                continue
            depth[y, x], normal, _ = _hit(surfaces, centre, ((x + 0.5 - cx) / fx, (y + 0.5 - cy) / fy, 1.0))
            on_outline = False
            for i in range(top, top + SUPERSAMPLING):
                for j in range(left, left + SUPERSAMPLING):
                    on_outline |= abs(nearest[i, j] - centre) > _NEIGHBOURING_FACES
                    on_outline |= surfaces.face_material[nearest[i, j]] != surfaces.face_material[centre]
            # Only outlines need every sample shaded.
            first, count = (0, SUPERSAMPLING) if on_outline else (middle, 1)
            total = (0.0, 0.0, 0.0)
            for i in range(top + first, top + first + count):
                for j in range(left + first, left + first + count):
                    if nearest[i, j] >= 0:
                        ray = (((j + 0.5) / SUPERSAMPLING - cx) / fx, ((i + 0.5) / SUPERSAMPLING - cy) / fy, 1.0)
                        phase = (0.8 * j + 0.53 * i) % 6.283  # dithers the shadow's taps, which would band
                        sample = _radiance(surfaces, light, nearest[i, j], ray, fx, phase)
                        total = _plus(total, 1 / count**2, sample)
            for axis in range(3):
                colour[y, x, axis], normals[y, x, axis] = total[axis], normal[axis]
    return colour, depth, normals
