"""One browser tab, with its own view, controls and ruler."""

import threading
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np

from promptmoge.plans.types import FloorPlan
from promptmoge.types.exceptions import InputError
from promptmoge.viewer import drawing
from promptmoge.viewer.content import Content
from promptmoge.viewer.layers import Layer, Shown, bounding_box
from promptmoge.viewer.panel import FRAMES, WHOLE, Panel, key_html, list_html, paragraph
from promptmoge.viewer.ruler import Ruler

FIELD_OF_VIEW = 1.0  # radians
_EYE_HEIGHT, _UNDER_CEILING = 1.5, 2.0  # metres
_AT_REST = 0.15  # seconds without a move of the camera
_ERROR_COLOUR = "#c0392b"


def _choose_among(dropdown: Any, options: dict[str, Any]) -> None:
    """Viser keeps the choice if it is still among them."""
    if dropdown.options != tuple(options):
        dropdown.options = tuple(options)


class Tab:
    def __init__(self, client: Any, content: Content) -> None:
        self._client, self._content, self._lock = client, content, threading.RLock()
        self._panel = panel = Panel(client.gui, len(content.frames))
        self._ruler = Ruler()
        self._shown: Shown | None = None
        self._layer: Layer | None = None  # as drawn, and so as clicked on
        self._drawn: tuple = ()  # what decided that drawing; a dragged slider asks for the same many times
        self._plan: FloorPlan | None = None
        self._is_touched = False
        self._rest_timer: threading.Timer | None = None

        panel.scope.on_update(self._action(self._load))
        panel.number.on_update(self._action(lambda: self._go_to(panel.number.value)))
        panel.steps.on_click(self._action(self._step))
        panel.layer.on_update(self._action(self._draw))
        panel.colouring.on_update(self._action(self._draw))
        panel.cut.on_update(self._action(self._draw))
        panel.cameras.on_update(self._action(self._draw_cameras))
        panel.plan.on_update(self._action(self._load_plan))
        panel.looks.on_click(self._action(lambda: self._look(panel.looks.value)))
        panel.edits.on_click(self._action(self._edit))
        client.scene.on_click()(self._click)
        client.camera.on_update(self._camera_moved)
        self.update(content)

    def _action(self, act: Callable[[], None]) -> Callable[[Any], None]:
        """Viser calls back from many threads, and also when it is we who set a control."""

        def handle(event: Any) -> None:
            if event.client is not None:
                with self._lock:
                    self._is_touched = True
                    act()

        return handle

    def update(self, content: Content) -> None:
        """Goes over to the whole as soon as there is one, unless someone is working on a frame."""
        with self._lock:
            self._content, panel = content, self._panel
            panel.scope.visible = bool(content.whole and content.frames)
            if content.whole and not self._is_touched:
                panel.scope.value = WHOLE
                panel.cameras.value = bool(content.frames)
                panel.plan.value = content.opens_on_plan
            self._load()

    def _step(self) -> None:
        step = 1 if self._panel.steps.value == "Next" else -1
        self._go_to((self._panel.number.value + step) % len(self._content.frames))

    def _go_to(self, number: int) -> None:
        self._panel.number.value = number
        self._panel.scope.value = FRAMES
        self._load()

    def _say(self, *lines: str, error: str = "") -> None:
        lines = (*lines, self._shown.note if self._shown else "", self._content.status)
        self._panel.message.content = paragraph(error, _ERROR_COLOUR) + "".join(map(paragraph, lines))

    def _load(self) -> None:
        content, panel, before = self._content, self._panel, self._shown
        try:
            if panel.scope.value == WHOLE or content.frame is None:
                self._shown = content.whole
            else:
                panel.name.value = content.frames[panel.number.value]
                self._shown = content.frame(panel.number.value)
        except InputError as error:
            self._shown = None
            self._say(error=str(error))
        box = None if self._shown is None else self._shown.box
        panel.cut.visible = box is not None
        panel.plan.visible = box is not None and content.plan is not None
        panel.cameras.visible = bool(self._shown and self._shown.cameras)
        if self._shown is not None:
            panel.name.value = self._shown.name
            _choose_among(panel.layer, self._shown.layers)
            panel.layer.visible = len(self._shown.layers) > 1
            if before is None or before.box is not box:
                self._look("Reset")
        self._draw()
        self._draw_cameras()
        self._load_plan()

    def _load_plan(self) -> None:
        self._plan = None
        if self._panel.plan.visible and self._panel.plan.value and self._content.plan:
            self._say("Finding the walls ...")
            try:
                self._plan = self._content.plan()
                self._say(self._plan.describe())
            except InputError as error:
                self._say(error=f"No plan: {error}.")
        elif self._shown is not None:
            self._say()
        self._draw_ruler()

    def _draw(self) -> None:
        shown, panel = self._shown, self._panel
        if shown is not None:
            _choose_among(panel.colouring, shown.layers[panel.layer.value].colourings)
        wanted = (shown, panel.layer.value, panel.colouring.value, panel.cut.value)
        if wanted == self._drawn:
            return
        if wanted[:2] != self._drawn[:2]:
            self._ruler.cancel()
        self._drawn = wanted
        if shown is None:
            self._layer, panel.key.content = None, ""
            drawing.erase(self._client.scene, "/shown")
        else:
            self._layer = shown.layers[panel.layer.value]
            if shown.box is not None and panel.cut.value < panel.cut.max:
                self._layer = self._layer.below(shown.box[0, 1] + panel.cut.value)
            drawing.draw_layer(self._client.scene, self._layer, panel.colouring.value)
            panel.key.content = key_html(self._layer.colourings[panel.colouring.value])
        self._draw_ruler()

    def _draw_cameras(self) -> None:
        drawing.erase(self._client.scene, "/cameras")
        if self._shown and self._shown.cameras and self._panel.cameras.value:
            drawing.draw_cameras(self._client.scene, self._shown)

    def _move(self, eye: np.ndarray, target: np.ndarray) -> None:
        with self._client.atomic():
            self._client.camera.position = eye
            self._client.camera.look_at = target

    def _look(self, where: str) -> None:
        """From above, a room is cut under its ceiling. So is a cloud from outside, as it has no back faces."""
        if self._shown is None:
            return
        shown, cut = self._shown, self._panel.cut
        layer = shown.layers["Result"]
        box = bounding_box(layer.points) if shown.box is None else shown.box
        width, height, depth = box[1] - box[0]
        centre = box.mean(0)
        if where == "Top":
            distance = 0.6 * max(depth, width / self._client.camera.aspect) / np.tan(FIELD_OF_VIEW / 2) + height / 2
            self._move(centre + distance * np.array([0, 1, 0.01]), centre)
        elif where == "Inside" and shown.box is not None:
            path = [camera.pose[:3, 3] for camera in shown.cameras]
            eye = min(path, key=lambda place: np.linalg.norm(place - centre), default=centre).copy()
            eye[1] = box[0, 1] + min(_EYE_HEIGHT, 0.7 * height)
            self._move(eye, eye + np.array([0, -0.02, -0.1]))  # orbiting so near a point is turning on the spot
        else:
            self._move(shown.eye, shown.target)
        is_opened = where == "Top" or (where == "Reset" and layer.faces is None)
        cut.max = round(1.05 * height + 0.01, 2)
        cut.value = _UNDER_CEILING if is_opened and height > _UNDER_CEILING + 0.1 else cut.max
        self._draw()

    def _click(self, event: Any) -> None:
        origin, direction = np.array(event.ray_origin), np.array(event.ray_direction)
        with self._lock:
            self._is_touched, shown = True, self._shown
            if shown is None or self._layer is None:
                return
            can_enter = shown.cameras and self._panel.cameras.value and self._ruler.first_end is None
            if not can_enter or (camera := drawing.camera_under(shown, origin, direction)) is None:
                self._ruler.click(shown, self._panel.layer.value, self._layer, origin, direction)
                self._draw_ruler()
            elif camera.name in self._content.frames:
                self._go_to(self._content.frames.index(camera.name))
            else:
                self._move(camera.pose[:3, 3], camera.pose[:3, 3] + camera.pose[:3, 2])

    def _edit(self) -> None:
        match self._panel.edits.value:
            case "Undo":
                self._ruler.undo()
            case "Clear":
                self._ruler.clear()
            case _:
                name = f"{PurePath(self._content.title).stem}-measurements.csv"
                self._client.send_file_download(name, self._ruler.csv(), save_immediately=True)
        self._draw_ruler()

    def _draw_ruler(self) -> None:
        here = self._ruler.on(self._shown, self._panel.layer.value)
        drawing.draw_labels(self._client.scene, here, self._plan)
        self._draw_lines()
        self._panel.measurements.content = list_html(self._ruler.measurements)
        if self._layer is None:
            self._panel.distance.value = "Nothing to measure"
        elif self._ruler.first_end is not None:
            self._panel.distance.value = "Click a second point"
        else:
            self._panel.distance.value = str(here[max(here)]) if here else "Click two points"

    def _draw_lines(self) -> None:
        with self._lock:
            self._rest_timer = None
            rulers = [each.ends for each in self._ruler.on(self._shown, self._panel.layer.value).values()]
            eye = self._client.camera.position
            drawing.draw_lines(self._client.scene, rulers, self._ruler.first_end, self._plan, eye)

    def _camera_moved(self, _: Any) -> None:
        """The lines' overlay suits one eye, so it goes while the camera moves."""
        with self._lock:
            if self._rest_timer is None:
                drawing.erase(self._client.scene, "/overlay")
            else:
                self._rest_timer.cancel()
            self._rest_timer = threading.Timer(_AT_REST, self._draw_lines)
            self._rest_timer.start()
