"""`promptmoge fuse` and `promptmoge export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from promptmoge.cli.options import CaptureCommand, warn
from promptmoge.types.exceptions import InputError


@dataclass(frozen=True, kw_only=True)
class _ScanCommand(CaptureCommand):
    capture: tyro.conf.Positional[Path]
    """The scan: a folder or a zip."""
    frames: Literal["key", "all"] = "key"
    """Keyframes, chosen by motion, or all frames."""
    refine: bool = True
    """Refine the poses from the depth, if that makes frames agree better."""
    keep_doubtful: bool = False
    """Also use depth far from any reading that the sensor has confidence in."""

    @property
    def options(self) -> dict[str, bool]:
        return {"every_frame": self.frames == "all", "refine": self.refine, "keep_doubtful": self.keep_doubtful}


@dataclass(frozen=True, kw_only=True)
class Fuse(_ScanCommand):
    """Fuse a scan into a coloured mesh in metres, with +Y up."""

    out: Path = Path("room.glb")
    """The mesh to write: .glb or .ply."""
    voxel: float | None = None
    """The voxel size in metres. By default 1/180 of the typical distance, so about 1 cm in a room."""

    def run(self) -> None:
        if self.out.suffix.lower() not in (".glb", ".ply") or self.out.is_dir():
            raise InputError(f"{self.out}: the mesh must be a file ending in .glb or .ply")
        if self.voxel is not None and not 0.0005 <= self.voxel <= 10:
            raise InputError("--voxel is in metres, from 0.0005 to 10")
        capture = self.open(self.capture)

        from promptmoge.io.meshes import write_mesh
        from promptmoge.meshing.fusion import fuse
        from promptmoge.plans.dimensions import measure

        mesh, voxel, scan = fuse(self.load(), capture, warn, self.voxel, **self.options)
        write_mesh(self.out, mesh)
        print(*scan.notes, measure(mesh).describe(), sep="\n")
        print(f"Wrote {len(mesh.faces):,} triangles, from voxels of {1000 * voxel:.1f} mm, to {self.out}")


@dataclass(frozen=True, kw_only=True)
class Export(_ScanCommand):
    """Write a scan as a folder for splatting or NeRF training, with depth, normals and a seed cloud."""

    format: Literal["nerfstudio", "colmap"]
    """Whose layout to write."""
    out: Path
    """The folder to write to."""

    def run(self) -> None:
        capture = self.open(self.capture)

        from promptmoge.exports.splats import export

        scan = export(self.load(), capture, self.out, self.format, warn, **self.options)
        print(*scan.notes, f"Wrote a {self.format} folder, in metres with +Z up, to {self.out}", sep="\n")
