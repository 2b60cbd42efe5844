"""What can be chosen about a mesh."""

from dataclasses import dataclass

from promptmoge.types.exceptions import InputError

DEFAULT_TRIANGLES = 250_000  # opens at once on a phone


@dataclass(frozen=True, kw_only=True)
class MeshOptions:
    voxel: float | None = None  # metres; by default from the scan's range, noise and size
    triangles: int | None = None  # at most
    texture: bool = True  # if not, only the vertices have colours
    texture_size: int | None = None  # the atlas's width; by default from the photos' resolution
    object: bool = False  # only the thing that the scan circles, standing on the origin

    def __post_init__(self) -> None:
        if self.voxel is not None and not 0.0005 <= self.voxel <= 10:
            raise InputError("--voxel is in metres, from 0.0005 to 10")
        if self.triangles is not None and not 100 <= self.triangles <= 20_000_000:
            raise InputError("--triangles must be from 100 to 20,000,000")
        if self.texture_size is not None and not 256 <= self.texture_size <= 8192:
            raise InputError("--texture-size must be from 256 to 8192")
