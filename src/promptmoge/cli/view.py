"""`promptmoge view`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from promptmoge.cli.options import CaptureCommand


@dataclass(frozen=True, kw_only=True)
class View(CaptureCommand):
    """Look at a frame's result, a scan or a mesh in the browser, and measure by clicking."""

    path: tyro.conf.Positional[Path]
    """A folder that infer wrote for one frame, a scan, or a .glb, .ply or .obj."""
    port: int = 8080
    """The page's port, or the next free one. Only this machine can reach it."""

    def run(self) -> None:
        from promptmoge.viewer import content
        from promptmoge.viewer.page import Page

        if self.path.suffix.lower() in (".glb", ".ply", ".obj"):
            shown = content.of_mesh(self.path)
        elif (self.path / "result.json").is_file():
            shown = content.of_result(self.path)
        else:
            shown = content.of_capture(self.load(), self.open(self.path))
        page = Page(shown, self.port)
        print(f"Open {page.url} in a browser; Ctrl+C stops the server.", flush=True)
        page.server.sleep_forever()
