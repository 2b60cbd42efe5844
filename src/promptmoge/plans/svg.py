"""A plan as a page that prints to scale. Page coordinates are millimetres, with y down."""

from html import escape

import numpy as np

from promptmoge.plans import drawing
from promptmoge.plans.drawing import WALL_THICKNESS, Dimension
from promptmoge.plans.types import FloorPlan, Segment
from promptmoge.plans.units import FOOT, Units

_A4, _A3 = (297, 210), (420, 297)
_SCALES = {"metres": (20, 25, 50, 75, 100, 200, 500, 1000, 2000), "feet": (24, 32, 48, 64, 96, 192, 384, 768, 1536)}
_SMALLEST_ON_A4 = 75  # at a smaller scale, a doorway has no room for its figure
_MARGIN, _FOOTER = 20, 22  # millimetres round the plan, and below that
_TEXT = 2.8  # millimetres
# Attributes and not a style sheet, which some drawing programs ignore.
_STYLES = {
    "floor": 'fill="#f4f1ea" fill-rule="evenodd"',
    "wall": 'fill="#222" fill-rule="evenodd"',
    "glass": 'fill="#d6ecf8" stroke="#2a7ab0" stroke-width="0.25"',
    "doorway": 'fill="none" stroke="#888" stroke-width="0.18"',
    "not seen": 'fill="none" stroke="#c0392b" stroke-width="0.4" stroke-dasharray="1.6 1.1"',
    "dimension": 'fill="none" stroke="#444" stroke-width="0.15"',
}


def _path(kind: str, *lines: np.ndarray, closed: bool = False) -> str:
    strokes = ("M" + " L".join(f"{x:.2f},{y:.2f}" for x, y in line) + (" Z" if closed else "") for line in lines)
    return f'<path class="{kind.replace(" ", "-")}" {_STYLES[kind]} d="{" ".join(strokes)}"/>'


def _text(text: str, x: float, y: float, size: float = _TEXT, anchor: str = "middle", degrees: float = 0) -> str:
    place = f'transform="translate({x:.2f},{y:.2f}) rotate({degrees:.1f})"'
    return f'<text {place} font-size="{size:.2f}" text-anchor="{anchor}">{escape(text, quote=False)}</text>'


class _Page:
    """The largest usual scale at which the plan fits A4, or else A3."""

    def __init__(self, plan: FloorPlan, units: Units) -> None:
        extent = np.vstack([room.outlines[0] for room in plan.rooms]).max(0)
        choices = [(_A4, scale) for scale in _SCALES[units] if scale <= _SMALLEST_ON_A4]
        choices += [(_A3, scale) for scale in _SCALES[units]]
        for self.size, self.scale in choices:
            spare = np.subtract(self.size, (2 * _MARGIN, 2 * _MARGIN + _FOOTER)) - extent * 1000 / self.scale
            if spare.min() >= 0:
                break
        self.per_metre = 1000 / self.scale
        self._origin = np.array([_MARGIN + spare[0] / 2, self.size[1] - _MARGIN - _FOOTER - spare[1] / 2])

    def place(self, points: np.ndarray) -> np.ndarray:
        return self._origin + np.asarray(points) * (self.per_metre, -self.per_metre)

    def line(self, segment: Segment, offset: float = 0.0) -> np.ndarray:
        """[2, 2], `offset` metres into the room."""
        return self.place(np.stack([segment.start, segment.end]) + offset * segment.inward)


def _dimension(page: _Page, dimension: Dimension) -> list[str]:
    """A line with an architect's ticks, extension lines, and its figure, which reads from below or from the right."""
    segment, offset, text = dimension
    line = page.line(segment, offset)
    feet = page.line(segment, 0.4 * offset if offset > 0 else -WALL_THICKNESS - 0.8 / page.per_metre)
    tips = page.line(segment, offset + np.sign(offset) / page.per_metre)
    tick = 0.7 * (segment.direction + segment.inward) * (1, -1)
    strokes = [line, *np.stack([feet, tips], 1), *np.stack([line - tick, line + tick], 1)]
    degrees = (-np.degrees(np.arctan2(segment.direction[1], segment.direction[0])) + 91) % 180 - 91
    above = np.array([np.sin(np.radians(degrees)), -np.cos(np.radians(degrees))])
    size = min(_TEXT, segment.length * page.per_metre / (0.62 * len(text)))
    x, y = line.mean(0) + 0.9 * above
    return [_path("dimension", *strokes), _text(text, x, y, size, degrees=degrees)]


def _footer(page: _Page, plan: FloorPlan, units: Units, title: str) -> list[str]:
    """The title and the totals on the left; the key and a scale bar on the right."""
    right, y = page.size[0] - _MARGIN, page.size[1] - _FOOTER - 4
    paper = "A4" if page.size == _A4 else "A3"
    small_print = f"Scale 1:{page.scale} on {paper}. Lengths are between inner faces; the walls' thickness is nominal."
    parts = [
        _path("dimension", np.array([(_MARGIN, y - 6), (right, y - 6)])),
        _text(title, _MARGIN, y, 4.5, "start"),
        _text(plan.describe(units), _MARGIN, y + 6, anchor="start"),
        _text(small_print, _MARGIN, y + 11, anchor="start"),
    ]
    for number, kind in enumerate(("wall", "glass", "doorway", "not seen")):
        x = right - 86 + 22 * number
        swatch = np.array([(x, y - 2), (x + 6, y - 2), (x + 6, y), (x, y)])
        parts += [_path(kind, swatch, closed=True), _text(kind, x + 7.5, y, anchor="start")]
    unit, symbol = (1, "m") if units == "metres" else (FOOT, "ft")
    count = max(count for count in (1, 2, 5, 10, 20, 50, 100) if count == 1 or count * unit * page.per_metre <= 50)
    left = right - count * unit * page.per_metre
    bar = np.array([(left, y + 9.5), (left, y + 11), (right, y + 11), (right, y + 9.5)])
    return [*parts, _path("dimension", bar), _text(f"{count} {symbol}", (left + right) / 2, y + 9.5)]


def svg_text(plan: FloorPlan, units: Units, title: str) -> str:
    page = _Page(plan, units)
    parts = [_path("floor", *map(page.place, room.outlines), closed=True) for room in plan.rooms]
    for body in drawing.solid_walls(plan):
        parts.append(_path("wall", *(page.place(ring.coords) for ring in (body.exterior, *body.interiors))))
    for pane in plan.segments("glazing"):
        parts.append(_path("glass", np.vstack([page.line(pane), page.line(pane, -WALL_THICKNESS)[::-1]]), closed=True))
    parts += [_path("doorway", page.line(doorway)) for doorway in plan.segments("doorways")]
    parts += [_path("not seen", page.line(segment)) for segment in plan.segments("unseen")]
    for dimension in drawing.dimensions(plan, units, _TEXT / page.per_metre):
        parts += _dimension(page, dimension)
    for room in plan.rooms:
        centre, (area, *details) = drawing.label(room, units)
        x, y = page.place(centre) - (0, 0.6 * _TEXT * (len(details) - 1))
        parts.append(_text(area, x, y, 1.4 * _TEXT))
        parts += [_text(detail, x, y + 1.3 * _TEXT * number) for number, detail in enumerate(details, 1)]
    parts += _footer(page, plan, units, "".join(filter(str.isprintable, title)))

    width, height = page.size
    size = f'width="{width}mm" height="{height}mm" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Helvetica, Arial, sans-serif">'
    paper = f"<style>@page {{ size: {width}mm {height}mm; margin: 0 }}</style>"
    return "\n".join([opening, paper, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
