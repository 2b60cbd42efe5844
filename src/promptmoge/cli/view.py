"""`promptmoge view`."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from promptmoge.cli.options import ScanCommand, listing_first
from promptmoge.cli.plan import is_mesh
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.viewer.content import Content


@listing_first("capture", "port", "up", "single_frame", "model")
@dataclass(frozen=True, kw_only=True)
class View(ScanCommand):
    """Look at a scan, a result, a mesh or a plan in the browser, and measure by clicking."""

    capture: tyro.conf.Positional[Path]
    """A scan; a folder that infer wrote; a .glb, .ply or .obj; or a plan."""
    port: int = 8080
    """The page's port, or the next free one. Only this machine can reach it."""
    up: Literal["auto", "y", "z"] = "auto"
    """A mesh's or a cloud's upward axis. By default y in a GLB, and otherwise the one with a floor."""
    overwrite: tyro.conf.Suppress[bool] = False  # nothing is written

    def contents(self) -> Generator["Content", None, None]:
        """What there is to show at once, and then whatever takes longer."""
        from promptmoge.plans.files import is_plan
        from promptmoge.viewer import files, scans

        path = self.capture
        if is_mesh(path):
            yield files.of_surface(path, self.up)
        elif is_plan(path):
            yield files.of_plan(path)
        elif (path / "result.json").is_file():
            yield files.of_result(path)
        elif scans.is_depth_folder(path) and not self._is_scan():
            yield from scans.of_depth_folder(path)
        else:
            capture = self.open(path)
            title = path.resolve().name
            yield from scans.of_capture(title, self.load(), capture, lambda: self.reconstruct(capture, full_size=False))

    def _is_scan(self) -> bool:
        """A scan's folder may hold its own results."""
        from promptmoge.io.captures.detect import open_capture

        with suppress(InputError):
            return len(open_capture(self.capture, self.poses, self.depth_unit)) > 0
        return False

    def run(self) -> None:
        from promptmoge.viewer.page import Page

        with closing(self.contents()) as contents:
            page = Page(next(contents), self.port)
            print(f"Open {page.url} in a browser; Ctrl+C stops the server.", flush=True)
            # The slow step runs here and not in a thread, so that Ctrl+C stops it and removes its temporary files.
            if later := next(contents, None):
                page.show(later)
                print(later.status or "The whole scan is ready.", flush=True)
            page.server.sleep_forever()
