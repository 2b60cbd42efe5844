"""`promptmoge fuse`."""

from dataclasses import dataclass
from pathlib import Path

from promptmoge.cli.options import ScanCommand
from promptmoge.types.exceptions import InputError


@dataclass(frozen=True, kw_only=True)
class Fuse(ScanCommand):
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

        from promptmoge.plans.dimensions import measure

        with self.reconstruct(capture, full_size=False) as scan:
            mesh = scan.mesh(voxel=self.voxel)
        mesh.save(self.out)
        print(*scan.report.details(), measure(mesh.to_trimesh()).describe(), sep="\n")
        print(f"Wrote {len(mesh.faces):,} triangles, from voxels of {1000 * mesh.voxel:.1f} mm, to {self.out}")
        print(scan.report.verdict())
