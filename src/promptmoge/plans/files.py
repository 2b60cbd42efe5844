"""The files that a plan is saved as. It imports nothing heavy, so that a taken name is refused before the work."""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, get_args

import numpy as np

from promptmoge import migrations
from promptmoge.io import fields
from promptmoge.io.outputs import Output, claim
from promptmoge.io.reading import reading_json
from promptmoge.plans.types import FloorPlan, Kind, Room, Segment
from promptmoge.plans.units import Units, area_text, length_text
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

_SUFFIXES = (".svg", ".dxf", ".json")
_RECORD_SUFFIX = ".plan.json"
_DIGITS = 4


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise InputError(f"{path}: the plan must be a file ending in .svg, .dxf or .json")


def _record_of(path: Path) -> Path:
    return path if path.suffix.lower() == ".json" else path.with_suffix(_RECORD_SUFFIX)


def claim_plan(
    path: Path, source: str, overwrite: bool, inputs: Collection[Source] = ()
) -> AbstractContextManager[Output]:
    check_name(path)
    return claim(_record_of(path), [path.name], source=source, overwrite=overwrite, inputs=inputs)


def _rounded(value: np.ndarray | float | None) -> Any:
    return None if value is None else (np.round(value, _DIGITS) + 0.0).tolist()  # + 0.0 clears -0.0


def _segment_entry(segment: Segment, room: int, units: Units) -> dict[str, Any]:
    ends = {"start": _rounded(segment.start), "end": _rounded(segment.end)}
    return {**ends, "length": _rounded(segment.length), "label": length_text(segment.length, units), "room": room}


def plan_record(plan: FloorPlan, units: Units) -> dict[str, Any]:
    """Numbers are always in metres, so that no reader can mistake them. Only the labels follow `units`."""
    rooms = [
        {
            "area": _rounded(room.area),
            "label": area_text(room.area, units),
            "width": _rounded(room.width),
            "ceiling_height": _rounded(room.ceiling_height),
            "outline": _rounded(room.outlines[0]),
            "pillars": [_rounded(ring) for ring in room.outlines[1:]],
        }
        for room in plan.rooms
    ]
    segments = {
        kind: [_segment_entry(s, number, units) for number, room in enumerate(plan.rooms) for s in getattr(room, kind)]
        for kind in get_args(Kind)
    }
    totals = {"floor_area": _rounded(plan.floor_area), "ceiling_height": _rounded(plan.ceiling_height)}
    context = {"plan_to_world": plan.plan_to_world.tolist(), "notes": plan.notes}
    return migrations.PLAN.stamp({"units": "metres", **totals, **segments, "rooms": rooms, **context})


def write_plan(output: Output, name: str, plan: FloorPlan, units: Units) -> None:
    """Into an output that was claimed before the work began."""
    if units not in get_args(Units):
        raise InputError(f"units must be 'metres' or 'feet', not {units!r}")
    with output.staged() as scratch:
        path = scratch / name
        if path.suffix.lower() == ".svg":
            from promptmoge.plans.svg import svg_text

            path.write_text(svg_text(plan, units, path.stem), "utf-8")
        elif path.suffix.lower() == ".dxf":
            from promptmoge.plans.dxf import write_dxf

            write_dxf(path, plan, units)
        (scratch / output.record).write_text(json.dumps(plan_record(plan, units)), "utf-8")


def is_plan(path: Path) -> bool:
    """A scan can be named by a JSON file too."""
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        return False
    with reading_json(_record_of(path), "plan") as stored:
        return "walls" in stored


def read_plan(path: Path) -> FloorPlan:
    """From its JSON, or from the one beside its drawing."""
    with reading_json(_record_of(path), "plan") as stored:
        record, rooms = migrations.PLAN.upgrade(stored), []
        for entry in fields.sections(record, "rooms"):
            rings = [fields.numbers({"outline": ring}, "outline") for ring in (entry["outline"], *entry["pillars"])]
            ceiling = fields.optional_number(entry, "ceiling_height")
            rooms.append(Room([ring.reshape(-1, 2) for ring in rings], fields.number(entry, "area"), ceiling))
        by_number = dict(enumerate(rooms))
        for kind in get_args(Kind):
            for entry in fields.sections(record, kind):
                segment = Segment(fields.numbers(entry, "start", 2), fields.numbers(entry, "end", 2))
                getattr(by_number[int(fields.number(entry, "room"))], kind).append(segment)
        if not any(room.walls for room in rooms):
            raise InputError("has no walls")
        return FloorPlan(rooms, fields.numbers(record, "plan_to_world", 4, 4), record["notes"])
