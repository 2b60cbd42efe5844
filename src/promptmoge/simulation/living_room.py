"""One arranged room, for showing the product. Unlike the random scenes, it is meant to look lived in."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from promptmoge.simulation import objects, walks
from promptmoge.simulation.interiors import floor_ceiling_and_sky, light, wall_and_trim
from promptmoge.simulation.layouts import WALL_THICKNESS, Layout, Opening, rectangle
from promptmoge.simulation.shapes import Mesh, blob, box, cloth, lathe, merge, tube, turn
from promptmoge.simulation.stage import Material, Scene, Stage, look_at
from promptmoge.simulation.textures import SIZE, texture

LAYOUT = Layout(
    rooms=[np.array([(0, 0), (4.8, 0), (4.8, 3.0), (3.6, 3.0), (3.6, 4.0), (0, 4.0)])],
    openings=[Opening(np.array([2.9, 4.0 + WALL_THICKNESS / 2]), 0.85)],
    route=np.array([(2.0, 2.5), (1.7, 1.9), (2.9, 1.7), (2.9, 2.4), (2.0, 2.5)]),
    height=2.55,
    beyond=(rectangle(1.5, 4.0 + WALL_THICKNESS, 4.8, 5.4),),
)
_MIDDLE, _CIRCLING_SHARE = np.array([2.1, 0, 1.9]), 2 / 7
_GRAIN, _WEAVE, _PATCHWORK, _PAINTINGS = 51, 2, 19, (75, 28, 4)  # numbers of procedural textures


def _finish(colour: ArrayLike, pattern: int = _WEAVE, strength: float = 0.2, repeat: float = 0.8) -> Material:
    """The pattern, `repeat` metres across, tinted to this mean colour."""
    mean = texture(pattern)[:SIZE].mean((0, 1)) / 255
    return Material(colour, np.divide(colour, mean), strength, pattern, SIZE / repeat, np.eye(3), 0.0)


def _table(width: float, height: float, depth: float) -> Mesh:
    feet = [(x * (width / 2 - 0.06), z * (depth / 2 - 0.06)) for x in (-1, 1) for z in (-1, 1)]
    legs = [tube([(x, 0, z), (x, height, z)], 0.022) for x, z in feet]
    return merge([box((width, 0.035, depth), (0, height, 0)), *legs])


def _seat(width: float) -> Mesh:
    """A sofa or an armchair that faces +Z."""
    blocks = [((width, 0.36, 0.85), (0.0, 0.24, 0.0)), ((width, 0.8, 0.22), (0.0, 0.46, -0.36))]
    blocks += [((0.2, 0.56, 0.85), (x, 0.34, 0.0)) for x in (-width / 2, width / 2)]
    return merge([blob(np.random.default_rng(0), size, squareness=1).moved(centre) for size, centre in blocks])


def tour(frames: int) -> list[np.ndarray]:
    """Poses that look round at the walls, and then circle the rug, which that leaves unseen."""
    circling = round(frames * _CIRCLING_SHARE)
    angles = np.linspace(0.8, 2.8, circling, endpoint=False) * np.pi
    offsets = np.column_stack([1.1 * np.cos(angles), np.zeros(circling), 0.9 * np.sin(angles)])
    circle = [look_at(_MIDDLE + offset + (0, 1.5, 0), _MIDDLE - 0.35 * offset) for offset in offsets]
    return walks.look_around(LAYOUT.route, frames - circling) + circle


def living_room() -> Scene:
    """Its walls are `LAYOUT`'s, and `tour` scans it."""
    rng = np.random.default_rng(5)
    stage = Stage(rng, (), texel_size=1 / SIZE)
    oak, walnut = _finish((0.66, 0.5, 0.33), _GRAIN, 0.45, 2.0), _finish((0.4, 0.27, 0.18), _GRAIN, 0.4)
    white, plaster = _finish((0.92, 0.91, 0.88), strength=0.05), _finish((0.82, 0.8, 0.72), strength=0.08, repeat=1.2)
    teal, mustard, rust = _finish((0.25, 0.42, 0.46)), _finish((0.8, 0.62, 0.22)), _finish((0.66, 0.32, 0.22))
    black, green = _finish((0.16, 0.16, 0.17)), _finish((0.26, 0.46, 0.2))

    def put(parts: list[Mesh], materials: list[Material], position: ArrayLike, degrees: float = 0) -> None:
        for part, material in zip(parts, materials, strict=False):
            stage.add_in(material, part.moved(position, turn(y=np.radians(degrees))))
        stage.subjects.append(np.add(position, (0, 0.4, 0)))

    put(list(floor_ceiling_and_sky(LAYOUT)), [oak, white, white], (0, 0, 0))
    for room in (*LAYOUT.rooms, *LAYOUT.beyond):
        for face in LAYOUT.faces(room):
            put(list(wall_and_trim(face, LAYOUT.height)), [plaster, white], (0, 0, 0))

    put([box((2.3, 0.016, 1.6))], [_finish((0.55, 0.42, 0.36), _PATCHWORK, 0.6, 1.4)], (1.9, 0, 1.7))
    cushions = [blob(rng, (0.42, 0.42, 0.16), 0.3, 0.2).moved((x, 0.6, -0.16), turn(x=-0.3)) for x in (-0.65, 0.6)]
    put([_seat(1.9), *cushions], [teal, mustard, rust], (1.9, 0, 0.52))
    put([_seat(0.75)], [mustard], (0.65, 0, 2.0), 100)
    books = box((0.3, 0.05, 0.22), (-0.2, 0.44, 0), turn(y=0.3))
    bowl = lathe([0, 0.06, 0.12, 0.11, 0], [0, 0, 0.07, 0.07, 0.02]).moved((0.25, 0.42, 0))
    put([_table(1.0, 0.4, 0.55), books, bowl], [walnut, rust, white], (1.9, 0, 1.55))
    put(objects.lamp(np.random.default_rng(4)), [black, white], (0.4, 0, 0.4))
    put(objects.plant(np.random.default_rng(4)), [rust, green], (3.65, 0, 0.65))
    put(objects.shelves(np.random.default_rng(4)), [walnut, white, rust, teal, mustard, black], (1.2, 0, 3.72), 180)
    put([_table(1.3, 0.74, 0.6), box((0.55, 0.34, 0.03), (0, 1.0, -0.15))], [oak, black], (4.46, 0, 2.0), -90)
    put([box((0.08, 0.14, 0.08), (0, 0.82, -0.18))], [black], (4.46, 0, 2.0), -90)
    put(objects.chair(np.random.default_rng(1)), [rust, black], (3.9, 0, 1.9), 75)
    put([cloth(rng, 1.1, 2.1, 0.02)], [_finish((0.72, 0.74, 0.68))], (4.68, 1.25, 0.65), -90)

    hooks = [((1.45, 1.55, 0), 0), ((2.35, 1.55, 0), 0), ((0, 1.5, 2.0), 90)]
    for number, (position, degrees) in zip(_PAINTINGS, hooks, strict=True):
        painting = Material((0, 0, 0), (1, 1, 1), 1.0, number, SIZE / 0.9, np.eye(3), 0.0)
        put([box((0.7, 0.55, 0.05)), box((0.62, 0.47, 0.054))], [black, painting], position, degrees)
    return replace(light(stage, LAYOUT), ambient=0.7, occlusion=0.5, penumbra=7.0)
