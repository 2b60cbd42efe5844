"""`promptmoge fuse`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from promptmoge.cli.options import ScanCommand, listing_first

if TYPE_CHECKING:
    from promptmoge.meshing.mesh import Mesh

_PLY_TRIANGLES = 1_000_000  # a PLY's colours are in its vertices, so it needs more of them


@listing_first("capture", "out", "object", "triangles", "cloud", "model", "overwrite")
@dataclass(frozen=True, kw_only=True)
class Fuse(ScanCommand):
    """Fuse a scan into a photo-textured mesh in metres, with +Y up."""

    out: Path = Path("room.glb")
    """The mesh to write: .glb, .usdz, .obj or .ply. Or a point cloud: .las, or .ply with --cloud."""
    object: bool = False
    """Only the thing that the scan circles, without the floor, standing on the origin."""
    triangles: int | None = None
    """At most this many. By default 250,000, or a million in a PLY."""
    cloud: bool = False
    """Write coloured points instead of triangles."""
    texture: bool = True
    """Texture the mesh with the photos. Otherwise only its vertices have colours."""
    texture_size: int | None = None
    """The texture's width in pixels. By default as the photos need: up to 4096, or 8192 for a very large scan."""
    voxel: float | None = None
    """The voxel size in metres. By default from the scan's range, noise and size; about 8 mm in a room."""

    def run(self) -> None:
        from promptmoge.meshing.files import PREVIEW_SUFFIX, claim_mesh, is_cloud
        from promptmoge.meshing.options import MeshOptions

        cloud = is_cloud(self.out, self.cloud)
        ply_mesh = self.out.suffix.lower() == ".ply" and not cloud
        options = MeshOptions(
            voxel=self.voxel,
            triangles=_PLY_TRIANGLES if ply_mesh and self.triangles is None else self.triangles,
            texture=self.texture and not ply_mesh,
            texture_size=self.texture_size,
            object=self.object,
        )
        capture = self.open(self.capture)
        # A name that the user chose may be reused for another scan's mesh; the default one may not.
        with claim_mesh(self.out, capture, self.overwrite, any_source=self.out != Fuse.out) as output:
            with self.reconstruct(capture, full_size=False) as scan:
                mesh = scan.mesh(**asdict(options))
            mesh.write(output, self.out.name, cloud=cloud, with_preview=True)

        print(*scan.report.details(), *mesh.notes, self._measurements(mesh), sep="\n")
        what = "a point cloud" if cloud else f"{len(mesh.faces):,} triangles"
        print(f"Wrote {what}, from voxels of {1000 * mesh.voxel:.1f} mm, to {self.out}")
        print(f"Beside it: {self.out.with_suffix(PREVIEW_SUFFIX).name}, and the details in {output.record}")
        print(scan.report.verdict())

    def _measurements(self, mesh: "Mesh") -> str:
        from promptmoge.plans.plan import summary

        if not self.object:
            length, width, height = mesh.size()
            return f"Size: {length:.2f} x {width:.2f} m, {height:.2f} m high. {summary(mesh)}".strip()
        # The height is from the floor, even if the legs were not seen all the way down.
        width, height, depth = mesh.vertices.max(0) - mesh.vertices.min(0) * (1, 0, 1)
        return f"Object: width {width:.3f} m, depth {depth:.3f} m, height {height:.3f} m."
