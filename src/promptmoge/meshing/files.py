"""The files that a mesh is saved as. It imports nothing heavy, so that a taken name is refused before the work."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

from promptmoge.io.fingerprints import scan_fingerprint
from promptmoge.io.outputs import Output, claim
from promptmoge.types.capture import Capture
from promptmoge.types.exceptions import InputError

MESH_SUFFIXES, CLOUD_SUFFIXES = (".glb", ".usdz", ".obj", ".ply"), (".las", ".ply")
RECORD_SUFFIX, PREVIEW_SUFFIX = ".scan.json", ".preview.jpg"


def is_cloud(path: Path, cloud: bool) -> bool:
    """Checks the name, and says whether points are to be written."""
    suffix = path.suffix.lower()
    if cloud and suffix not in CLOUD_SUFFIXES:
        raise InputError(f"{path}: a point cloud must be a file ending in .las or .ply")
    if suffix not in MESH_SUFFIXES + CLOUD_SUFFIXES or path.is_dir():
        raise InputError(f"{path}: the mesh must be a file ending in .glb or .ply, or in .usdz, .obj or .las")
    return cloud or suffix not in MESH_SUFFIXES


def claim_for_scan(
    record: Path, names: Collection[str], capture: Capture, overwrite: bool, **options: bool
) -> AbstractContextManager[Output]:
    """`options` are those of `claim`."""
    inputs = [source for frame in capture.records for source in frame.sources]
    source = scan_fingerprint(capture)
    return claim(record, names, source=source, overwrite=overwrite, inputs=inputs, **options)


def claim_mesh(
    path: Path, capture: Capture, overwrite: bool, any_source: bool = False
) -> AbstractContextManager[Output]:
    from promptmoge.io.meshes import files_of

    names = [*files_of(path), path.with_suffix(PREVIEW_SUFFIX).name]
    return claim_for_scan(path.with_suffix(RECORD_SUFFIX), names, capture, overwrite, any_source=any_source)
