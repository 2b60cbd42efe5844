"""One tab's controls, and the text in them. Whatever comes from users' files is escaped."""

from html import escape
from typing import Any

from promptmoge.viewer.layers import Colouring
from promptmoge.viewer.ruler import Measurement

WHOLE, FRAMES = "Whole scan", "One frame"
_HELP = (
    "Drag to turn, right-drag to slide, scroll to zoom. Click two points to measure between them, "
    "or a blue camera to see through it."
)
_BOUND_HELP = (
    "± is a 90 % bound: nine in ten distances should be that close to the truth. Meshes and the sensor have none."
)


def paragraph(text: str, colour: str = "#555") -> str:
    style = f"margin: 0 0.75em 0.5em; font-size: 0.8em; color: {colour}; overflow-wrap: anywhere"
    return f'<p style="{style}">{escape(text)}</p>' if text else ""


def key_html(colouring: Colouring) -> str:
    if not colouring.caption:
        return ""
    cells = "".join(f'<span style="flex: 1; background: rgb({r},{g},{b})"></span>' for r, g, b in colouring.bar)
    labels = "".join(f"<span>{label}</span>" for label in colouring.labels)
    spread = "space-around" if len(colouring.labels) == len(colouring.bar) else "space-between"
    return (
        f'<div role="figure" style="margin: 0 0.9em 0.6em; font-size: 0.8em">{colouring.caption}'
        f'<div style="display: flex; height: 1em">{cells}</div>'
        f'<div style="display: flex; justify-content: {spread}">{labels}</div></div>'
    )


def list_html(measurements: list[Measurement]) -> str:
    items = "".join(f"<li><b>{each}</b> on {each.layer}, {escape(each.name)}</li>" for each in measurements)
    return (
        f'<ol style="margin: 0 0.5em 0.5em; padding-left: 2em; font-size: 0.8em; overflow-wrap: anywhere">{items}</ol>'
    )


class Panel:
    def __init__(self, gui: Any, frame_count: int) -> None:
        self.name = gui.add_text("Name", "", disabled=True)
        self.message = gui.add_html("")
        self.scope = gui.add_dropdown("View", (FRAMES, WHOLE), visible=False)
        self.number = gui.add_slider("Frame", 0, max(frame_count - 1, 1), 1, 0, visible=frame_count > 1)
        self.steps = gui.add_button_group("Step", ("Previous", "Next"), visible=frame_count > 1)
        self.layer = gui.add_dropdown("Show", ("Result",))
        self.colouring = gui.add_dropdown("Colour by", ("Photo",))
        self.key = gui.add_html("")
        self.cut = gui.add_slider("Cut at", 0.0, 1.0, 0.01, 1.0, hint="Hides what is more metres above the floor")
        self.cameras = gui.add_checkbox("Cameras", False)
        self.plan = gui.add_checkbox("Floor plan", False)
        self.looks = gui.add_button_group("Look", ("Reset", "Top", "Inside"))
        self.distance = gui.add_text("Distance", "", disabled=True)
        self.measurements = gui.add_html("")
        self.edits = gui.add_button_group("Ruler", ("Undo", "Clear", "Save CSV"))
        gui.add_html(paragraph(_HELP) + paragraph(_BOUND_HELP))
