"""A plan for CAD: at full size in metres or feet, with a layer for each kind of line and true dimension entities."""

from pathlib import Path

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.plans import drawing
from promptmoge.plans.types import FloorPlan
from promptmoge.plans.units import FOOT, Units

with needs_extra("room"):
    from ezdxf.enums import InsertUnits, TextEntityAlignment
    from ezdxf.filemanagement import new

_TEXT_HEIGHT = 0.1  # metres, which is 2 mm at 1:50
_LAYER_COLOURS = {"WALLS": 7, "DOORWAYS": 3, "GLAZING": 4, "UNSEEN": 1, "ROOMS": 9, "DIMENSIONS": 8, "LABELS": 7}


def write_dxf(path: Path, plan: FloorPlan, units: Units) -> None:
    scale, unit = (1, InsertUnits.Meters) if units == "metres" else (1 / FOOT, InsertUnits.Feet)
    text_height = _TEXT_HEIGHT * scale
    document = new("R2010", setup=["styles"], units=unit)
    document.linetypes.add("DASHED", [1.5 * text_height, text_height, -0.5 * text_height])
    for name, colour in _LAYER_COLOURS.items():
        document.layers.add(name, color=colour, linetype="DASHED" if name == "UNSEEN" else "Continuous")
    style = document.dimstyles.add("PLAN")
    sizes = {"dimtxt": 1, "dimtsz": 0.3, "dimgap": 0.3, "dimexe": 0.4, "dimexo": 0.4}  # in text heights
    style.update_dxf_attribs({name: size * text_height for name, size in sizes.items()} | {"dimtad": 1, "dimlfac": 1})

    space = document.modelspace()
    for kind in ("walls", "doorways", "glazing", "unseen"):
        for segment in plan.segments(kind):
            space.add_line(segment.start * scale, segment.end * scale, {"layer": kind.upper()})
    for room in plan.rooms:
        for ring in room.outlines:
            space.add_lwpolyline(ring * scale, close=True, dxfattribs={"layer": "ROOMS"})
        centre, lines = drawing.label(room, units)
        for number, line in enumerate(lines):
            text = space.add_text(line, height=text_height, dxfattribs={"layer": "LABELS"})
            text.set_placement(centre * scale - (0, 1.6 * text_height * number), align=TextEntityAlignment.CENTER)
    for segment, offset, figure in drawing.dimensions(plan, units, _TEXT_HEIGHT):
        start, end = segment.start * scale, segment.end * scale
        if segment.direction @ (1, 0.01) < 0:  # or the figure would be upside down
            start, end, offset = end, start, -offset
        layer = {"layer": "DIMENSIONS"}
        space.add_aligned_dim(start, end, offset * scale, text=figure, dimstyle="PLAN", dxfattribs=layer).render()
    extent = np.vstack([room.outlines[0] for room in plan.rooms]).max(0) * scale
    document.set_modelspace_vport(1.3 * extent.max(), extent / 2)
    document.saveas(path)
