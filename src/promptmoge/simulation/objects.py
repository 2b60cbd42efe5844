"""Random furniture and clutter. Each maker returns parts that stand on y = 0 around the origin, one per material."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from promptmoge.simulation.randomness import log_uniform
from promptmoge.simulation.shapes import Mesh, blob, box, cloth, curve, cutout, lathe, leaf, merge, tube, turn

Maker = Callable[[Generator], list[Mesh]]


def _legs(rng: Generator, width: float, depth: float, height: float) -> list[Mesh]:
    radius = log_uniform(rng, 0.007, 0.04)
    splay = rng.uniform(1, 1.2)
    sides = rng.choice([4, 10])  # square or round
    corners = [(x * width / 2.2, z * depth / 2.2) for x in (-1, 1) for z in (-1, 1)]
    return [tube([(x * splay, 0, z * splay), (x, height, z)], radius, sides) for x, z in corners]


def _slats(rng: Generator, width: float, height: float) -> Mesh:
    """A fence, grille or chair back in the XY plane."""
    count = rng.integers(3, 14)
    bar = width / count * rng.uniform(0.12, 0.75)
    thickness = width * rng.uniform(0.01, 0.04)
    rail_count = rng.choice([2, 3, int(count)])
    rails = [box((width, bar, thickness), (0, y, 0)) for y in np.linspace(0, height, rail_count)]
    posts = [box((bar, height, thickness), (x, height / 2, 0)) for x in np.linspace(-1, 1, count) * width / 2]
    return merge(rails + posts)


def table(rng: Generator) -> list[Mesh]:
    width, depth, height = rng.uniform((0.5, 0.4, 0.4), (1.8, 1.0, 0.9))
    top = box((width, rng.uniform(0.015, 0.06), depth), (0, height, 0))
    parts = [top, merge(_legs(rng, width, depth, height))]
    for _ in range(rng.integers(7)):
        position = rng.uniform(-0.4, 0.4, 3) * (width, 0, depth) + (0, height, 0)
        size = rng.uniform(0.08, 0.35)
        parts += [part.moved(position, scale=size) for part in trinket(rng)]
    return parts


def chair(rng: Generator) -> list[Mesh]:
    width, seat, back = rng.uniform((0.38, 0.35, 0.3), (0.62, 0.55, 0.7))
    rest = _slats(rng, width, back) if rng.random() < 0.5 else box((width, back, 0.03), (0, back / 2, 0))
    frame = _legs(rng, width, width, seat)
    if rng.random() < 0.6:
        arm = np.array([(1, 0, 1), (1, 0.3, 1.2), (1, 0.3, 1), (1, 0.22, -1.1)])  # control points
        radius = rng.uniform(0.01, 0.03)
        frame += [tube(curve(arm * (x, 1, width / 2) + (0, seat, 0)), radius) for x in (-width / 2, width / 2)]
    cushion = blob(rng, (width, rng.uniform(0.02, 0.1), width), 1).moved((0, seat, 0))
    reclined = rest.moved((0, seat, -width / 2), turn(x=-rng.uniform(0, 0.4)))
    return [merge([cushion, reclined]), merge(frame)]


def shelves(rng: Generator) -> list[Mesh]:
    width, height, depth = rng.uniform((0.6, 0.8, 0.22), (2.0, 2.2, 0.45))
    levels = np.linspace(0.05, height, int(height / rng.uniform(0.28, 0.45)) + 2)
    boards = [box((width, 0.025, depth), (0, y, 0)) for y in levels]
    uprights = np.linspace(-1, 1, rng.integers(2, 5)) * width / 2
    boards += [box((0.025, height, depth), (x, height / 2, 0)) for x in uprights]
    back = box((width, height, 0.01), (0, height / 2, -depth / 2))
    books: list[list[Mesh]] = [[back], [], [], [], []]  # by material
    for y in levels[:-1]:
        for x in np.arange(rng.uniform(-0.45, 0) * width, rng.uniform(0, 0.45) * width, 0.045):
            size = rng.uniform((0.03, 0.14, 0.12), (0.045, 0.24, depth))
            books[rng.integers(len(books))].append(box(size, (x, y + size[1] / 2, 0)))
    return [merge(group) for group in (boards, *books) if group]


def sofa(rng: Generator) -> list[Mesh]:
    width, depth, squareness = rng.uniform((0.8, 0.7, 0.4), (2.2, 1.8, 1))
    blocks = [((width, 0.45, depth), (0, 0.25, 0)), ((width, 0.9, 0.25), (0, 0.5, -depth / 2))]
    blocks += [((0.2, 0.6, depth), (x, 0.35, 0)) for x in (-width / 2, width / 2)]
    cushions = []
    for x in rng.uniform(-0.35, 0.35, rng.integers(4)):
        cushion = blob(rng, (0.45, 0.45, 0.16), squareness=0.3, lumpiness=0.2)
        cushions.append(cushion.moved((x * width, 0.62, 0.25 - depth / 2), turn(*rng.normal(0, 0.3, 3))))
    body = [blob(rng, size, squareness, lumpiness=0.04).moved(centre) for size, centre in blocks]
    return [merge(body), *cushions]


def cabinet(rng: Generator) -> list[Mesh]:
    width, height, depth = rng.uniform((0.3, 0.3, 0.3), (1.5, 2.0, 0.7))
    handles = [box((0.12, 0.015, 0.05), (0, y, depth / 2)) for y in np.linspace(0.2, 0.9, 3) * height]
    return [box((width, height, depth), (0, height / 2, 0)), merge(handles)]


def lamp(rng: Generator) -> list[Mesh]:
    height = rng.uniform(0.7, 1.8)
    pole = tube([(0, 0, 0), (0, height, 0)], rng.uniform(0.005, 0.02))
    foot = lathe([0.15, 0], [0, 0.04])
    shade = lathe(rng.uniform(0.06, 0.25, 2), [height - 0.2, height + 0.1])
    return [merge([pole, foot]), shade]


def plant(rng: Generator) -> list[Mesh]:
    reach = rng.uniform(0.4, 1.0)
    width = log_uniform(rng, 0.02, 0.16)
    has_stalks = rng.random() < 0.5
    greenery = []
    for _ in range(rng.integers(5, 28)):
        tip = reach * rng.uniform((-0.6, 0.3, -0.6), (0.6, 1.3, 0.6))
        spine = curve(np.array([(0, 0.2, 0), tip * (0.2, 1, 0.2), tip]), 14)
        blade = spine[7:] if has_stalks else spine
        greenery.append(leaf(blade, width * rng.normal(0, 0.7, 3)))
        if has_stalks:
            greenery.append(tube(spine[:9], 0.004, 4))
    pot = lathe([0, 0.1, 0.15, 0.13, 0], [0, 0, 0.28, 0.28, 0.2])
    return [pot, merge(greenery)]


def fence(rng: Generator) -> list[Mesh]:
    return [_slats(rng, rng.uniform(0.5, 1.5), rng.uniform(0.5, 1.2))]


def stairs(rng: Generator) -> list[Mesh]:
    count = rng.integers(3, 10)
    width, rise, run = rng.uniform((0.8, 0.13, 0.24), (2.5, 0.2, 0.36))
    steps = [box((width, rise * (n + 1), run), (0, rise * (n + 1) / 2, -run * n)) for n in range(count)]
    feet = np.linspace((0, rise, 0), (0, rise * count, run * (1 - count)), 2 * count)  # [N, 3]
    tops = np.add(feet, (0, 0.9, 0))
    radius = rng.uniform(0.006, 0.02)
    balusters = [tube([foot, top], radius, 4) for foot, top in zip(feet, tops, strict=True)]
    railing = merge([tube(tops[[0, -1]], 0.025), *balusters])
    return [merge(steps), merge([railing.moved((x, 0, 0)) for x in (-width / 2, width / 2)])]


def tree(rng: Generator) -> list[Mesh]:
    height = rng.uniform(1.5, 4)
    tips = rng.normal((0, 1.4 * height, 0), 0.3 * height, (rng.integers(4, 12), 3))
    wood = [tube(curve([(0, 0, 0), (0, height, 0), tip], 8), log_uniform(rng, 0.02, 0.1)) for tip in tips]
    crown = [cutout(rng, rng.uniform(0.2, 1.2)).moved(tip, turn(*rng.normal(0, 1, 3))) for tip in tips]
    return [merge(wood), merge(crown)]


def cable(rng: Generator) -> list[Mesh]:
    control_points = rng.uniform((-1, 0, -0.6), (1, 1.2, 0.6), (6, 3))
    return [tube(curve(control_points, 40), log_uniform(rng, 0.004, 0.03))]


def _carton(rng: Generator) -> list[Mesh]:
    size = rng.uniform(0.3, 1.1, 3) * rng.permutation([1, 1, rng.choice([0.1, 1])])
    return [box(size, (0, size[1] / 2, 0))]


def _vessel(rng: Generator) -> list[Mesh]:
    """A cone, can, bottle or mug."""
    knots = rng.integers(2, 6)
    heights = np.linspace(0, 1, 12)
    radii = np.interp(heights, np.linspace(0, 1, knots), rng.uniform(0.02, 0.42, knots))
    inside_height = rng.choice([0.3, 1])  # hollow, or with a lid
    parts = [lathe([*radii, radii[-1] * 0.9, 0], [*heights, 1, inside_height])]
    if rng.random() < 0.3:  # a handle
        parts.append(tube(curve([(0.1, 0.2, 0), (0.8, 0.1, 0), (0.8, 0.9, 0), (0.1, 0.8, 0)]), 0.04))
    return [merge(parts)]


def _stone(rng: Generator) -> list[Mesh]:
    size = rng.uniform(0.5, 1.1, 3)
    return [blob(rng, size, rng.choice([0, 0.3]), rng.choice([0, 0.25, 0.6])).moved((0, size[1] / 2, 0))]


def _toy(rng: Generator) -> list[Mesh]:
    """Lumps stuck together, so that one object has outlines within its own."""
    lumps = []
    for _ in range(rng.integers(3, 8)):
        lump = blob(rng, rng.uniform(0.12, 0.6, 3), lumpiness=0.4)
        position = rng.normal((0, 0.45, 0), (0.15, 0.22, 0.15))
        lumps.append(lump.moved(position, turn(*rng.normal(0, 1, 3))))
    return [merge(lumps)] if rng.random() < 0.5 else [merge(lumps[:2]), merge(lumps[2:])]


def _sticks(rng: Generator) -> list[Mesh]:
    tips = rng.normal((0, 1.3, 0), 0.3, (rng.integers(1, 6), 3))
    return [tube([(0, 0, 0), tip], log_uniform(rng, 0.008, 0.05)) for tip in tips]


def _card(rng: Generator) -> list[Mesh]:
    sheet = cutout(rng, 1) if rng.random() < 0.6 else cloth(rng, 1, 1, log_uniform(rng, 0.01, 0.07))
    return [sheet.moved((0, 0.5, 0), turn(*rng.normal(0, 0.5, 3)))]


def _pick(rng: Generator, weights: dict[Maker, float]) -> list[Mesh]:
    chances = np.array(list(weights.values()))
    make = list(weights)[rng.choice(len(weights), p=chances / chances.sum())]
    return make(rng)


def trinket(rng: Generator) -> list[Mesh]:
    """Something small, modelled about one unit tall."""
    return _pick(
        rng, {_carton: 6, _vessel: 4, _stone: 3, _toy: 3, _sticks: 1.5, _card: 2, plant: 1, fence: 0.7, cable: 0.7}
    )


def furniture(rng: Generator) -> list[Mesh]:
    return _pick(
        rng, {table: 3, chair: 5, shelves: 1.5, sofa: 1.5, cabinet: 1.5, lamp: 1, plant: 1.5, fence: 0.7, cable: 0.7}
    )
