"""`promptmoge plan`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from promptmoge.cli.options import ScanCommand, listing_first
from promptmoge.types.exceptions import InputError

if TYPE_CHECKING:
    from promptmoge.io.outputs import Output
    from promptmoge.types.surface import Surface


def is_mesh(path: Path) -> bool:
    return path.suffix.lower() in (".glb", ".ply", ".obj") and not path.is_dir()


@listing_first("capture", "out", "units", "up", "single_frame", "model", "overwrite")
@dataclass(frozen=True, kw_only=True)
class Plan(ScanCommand):
    """Draw a dimensioned floor plan of a scan or a mesh, with its floor area and ceiling height."""

    capture: tyro.conf.Positional[Path]
    """A scan's folder or archive, or a mesh in metres: .glb, .ply or .obj."""
    out: Path = Path("plan.svg")
    """The plan to write: .svg to print, .dxf for CAD, or .json."""
    units: Literal["metres", "feet"] = "metres"
    """For the drawing and its figures. The JSON's numbers are always metres."""
    up: Literal["auto", "y", "z"] = "auto"
    """A mesh's upward axis. By default y in a GLB, and otherwise whichever fits its shape."""

    def run(self) -> None:
        from promptmoge.plans.files import check_name

        check_name(self.out)
        if is_mesh(self.capture):
            self._from_mesh()
        else:
            self._from_scan()

    def _from_mesh(self) -> None:
        from promptmoge.io.fingerprints import files_fingerprint
        from promptmoge.io.meshes import read_surface
        from promptmoge.plans.files import claim_plan

        up = "y" if self.up == "auto" and self.capture.suffix.lower() == ".glb" else self.up
        with claim_plan(self.out, files_fingerprint(self.capture), self.overwrite, [self.capture]) as output:
            self._write(output, read_surface(self.capture), up)

    def _from_scan(self) -> None:
        from promptmoge.io.fingerprints import scan_fingerprint
        from promptmoge.plans.files import claim_plan

        capture = self.open(self.capture)
        inputs = [source for record in capture.records for source in record.sources]
        with claim_plan(self.out, scan_fingerprint(capture), self.overwrite, inputs) as output:
            with self.reconstruct(capture, full_size=False) as scan:
                mesh = scan.mesh(texture=False)
            print(*scan.report.details(), sep="\n")
            self._write(output, mesh, "y", scan.report.verdict())

    def _write(self, output: "Output", surface: "Surface", up: Literal["auto", "y", "z"], *verdict: str) -> None:
        from promptmoge.plans.files import write_plan
        from promptmoge.plans.plan import floor_plan
        from promptmoge.plans.units import length_text

        try:
            plan = floor_plan(surface, up=up)
        except InputError as error:
            raise InputError(" ".join([f"{self.capture}: {error}.", *verdict])) from error
        write_plan(output, self.out.name, replace(plan, notes=[*plan.notes, *verdict]), self.units)
        longest = length_text(max(wall.length for wall in plan.walls), self.units)
        lines = [*plan.notes, f"Walls: {len(plan.walls)}, the longest {longest}.", plan.describe(self.units)]
        beside = "" if output.record == self.out.name else f", and its figures to {output.record}"
        print(*lines, f"Wrote the plan to {self.out}{beside}", *verdict, sep="\n")
