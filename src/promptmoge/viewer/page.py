"""The viewer's page, served on loopback only. Names from users' files go into text fields, never into markup."""

import threading

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.io.meshes import trimesh, with_linear_colours
from promptmoge.types.exceptions import InputError
from promptmoge.viewer.content import Content, Layer
from promptmoge.viewer.picking import distance_bound, pick

with needs_extra("view"):
    import viser

_MARK = (255, 0, 200)
_PROMPT = "Click two points"


class Page:
    def __init__(self, content: Content, port: int) -> None:
        self._content, self._shown, self._lock = content, content.load(0), threading.RLock()
        self._ends: list[np.ndarray] = []
        self.server = server = viser.ViserServer("127.0.0.1", port, label="PromptMoGe", verbose=False)
        server.gui.configure_theme(show_share_button=False, show_logo=False, control_layout="fixed")
        server.scene.set_up_direction(tuple(self._shown.up))
        server.scene.configure_default_lights(enabled=False, cast_shadow=False)
        server.scene.add_light_ambient("/light", intensity=np.pi)
        camera = server.initial_camera
        camera.position, camera.look_at, camera.up, camera.fov = (
            self._shown.eye,
            self._shown.target,
            self._shown.up,
            1.0,
        )

        self._name = server.gui.add_text("Name", "", disabled=True)
        self._number = server.gui.add_slider("Frame", 0, max(content.count - 1, 1), 1, 0, visible=content.count > 1)
        steps = server.gui.add_button_group("Step", ("Previous", "Next"), visible=content.count > 1)
        self._source = server.gui.add_dropdown("Show", tuple(self._shown.layers))
        hint = "Uncertainty: green is sure (within 1.5 %), yellow doubtful (5 %), red unsure. The sensor shows its own."
        self._colour = server.gui.add_dropdown("Colour by", tuple(self._shown.layers["Result"].colours), hint=hint)
        self._distance = server.gui.add_text("Distance", _PROMPT, disabled=True)
        self._number.on_update(lambda _: self._load())
        steps.on_click(lambda _: self._step(1 if steps.value == "Next" else -1))
        self._source.on_update(lambda _: self._draw())
        self._colour.on_update(lambda _: self._draw())
        server.scene.on_click()(lambda event: self._measure(np.array(event.ray_origin), np.array(event.ray_direction)))
        self._draw()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.get_port()}"

    @property
    def _layer(self) -> Layer:
        return self._shown.layers[self._source.value]

    def _step(self, by: int) -> None:
        self._number.value = (self._number.value + by) % self._content.count

    def _load(self) -> None:
        with self._lock:
            self._ends = []
            self._draw_ruler()
            try:
                self._shown = self._content.load(self._number.value)
            except InputError as error:
                self._name.value = str(error)
                self.server.scene.remove_by_name("/shown")
            else:
                self._draw()

    def _draw(self) -> None:
        with self._lock:
            layer, scene = self._layer, self.server.scene
            colours = layer.colours[self._colour.value]
            if len(layer.faces):
                mesh = trimesh.Trimesh(layer.points, layer.faces, vertex_colors=colours, process=False)
                scene.add_mesh_trimesh("/shown", with_linear_colours(mesh), cast_shadow=False, receive_shadow=False)
            else:
                scene.add_point_cloud(
                    "/shown",
                    layer.points,
                    colours,
                    point_size=2.2 * layer.spacing,
                    precision="float32",
                    point_shading="flat",
                )
            self._name.value = self._shown.name

    def _measure(self, origin: np.ndarray, direction: np.ndarray) -> None:
        with self._lock:
            if (point := pick(self._layer, origin, direction)) is not None:
                self._ends = [*self._ends, point] if len(self._ends) == 1 else [point]
                self._draw_ruler()

    def _draw_ruler(self) -> None:
        scene, ends = self.server.scene, np.array(self._ends)
        scene.add_frame("/ruler", show_axes=False).remove()
        self._distance.value = "Click a second point" if len(ends) else _PROMPT
        for number, end in enumerate(ends):
            scene.add_icosphere(
                f"/ruler/{number}",
                0.005 * float(np.linalg.norm(self._shown.target - self._shown.eye)),
                _MARK,
                position=end,
            )
        if len(ends) == 2:
            bound = distance_bound(self._layer, ends)
            margin = "" if bound is None else f" ± {max(bound, 0.001):.3f}"
            self._distance.value = f"{np.linalg.norm(ends[1] - ends[0]):.3f}{margin} m" + " (guessed)" * (
                not self._shown.measured
            )
            scene.add_line_segments("/ruler/line", ends[None], _MARK, thickness=3, thickness_units="screen")
            scene.add_label("/ruler/label", self._distance.value, position=ends.mean(0))
