"""The viewer's page, served on loopback only."""

import json
import threading
from contextlib import suppress

from promptmoge.extras import needs_extra
from promptmoge.types.exceptions import InputError
from promptmoge.viewer.content import Content
from promptmoge.viewer.tab import FIELD_OF_VIEW, Tab

with needs_extra("view"):
    import viser
    from viser._messages import RunJavascriptMessage

_NEAR = 0.005  # metres; the ruler's overlay is drawn close to the eye


class Page:
    def __init__(self, content: Content, port: int) -> None:
        self._content, self._lock = content, threading.Lock()
        self._tabs: dict[int, Tab] = {}
        self.server = server = viser.ViserServer("127.0.0.1", port, label="PromptMoGe", verbose=False)
        server.gui.configure_theme(show_share_button=False, show_logo=False)
        server.gui.main_panel.dock_right()
        server.scene.set_up_direction("+y")
        # Everything is unlit, and lights and shadows are most of the cost of a frame without a GPU.
        server.scene.configure_default_lights(enabled=False, cast_shadow=False)
        server.scene.configure_environment_map(None)
        camera = server.initial_camera
        camera.up, camera.fov, camera.near = (0, 1, 0), FIELD_OF_VIEW, _NEAR
        self._aim_new_tabs(content)
        server.on_client_connect(self._open)
        server.on_client_disconnect(self._close)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.get_port()}"

    def show(self, content: Content) -> None:
        """A later state of the same content."""
        with self._lock:
            self._content = content
            self._aim_new_tabs(content)
            for tab in list(self._tabs.values()):
                tab.update(content)

    def _aim_new_tabs(self, content: Content) -> None:
        """A tab aims its own camera, but viser may reset that to the initial one a moment later. So both must agree."""
        with suppress(InputError):
            if shown := content.whole or (content.frame and content.frame(0)):
                self.server.initial_camera.position = shown.eye
                self.server.initial_camera.look_at = shown.target

    def _open(self, client: viser.ClientHandle) -> None:
        with self._lock:
            # Viser has no call for the title. JSON makes a file's name a string literal, whatever is in it.
            title = json.dumps(f"{self._content.title} - PromptMoGe")
            client._websock_connection.queue_message(RunJavascriptMessage(f"document.title = {title}"))
            self._tabs[client.client_id] = Tab(client, self._content)

    async def _close(self, client: viser.ClientHandle) -> None:
        """A coroutine, since at exit viser has no threads left to call it in."""
        self._tabs.pop(client.client_id, None)
