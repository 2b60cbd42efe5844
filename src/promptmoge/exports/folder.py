"""The names in an exported folder."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from promptmoge.io.outputs import Output
from promptmoge.meshing.files import claim_for_scan
from promptmoge.types.capture import Capture

Layout = Literal["nerfstudio", "colmap"]

RECORD, TRANSFORMS, SEEDS, MODEL = "scan.json", "transforms.json", "seeds.ply", "sparse/0"
IMAGES, DEPTH, INVERSE_DEPTH, MASKS = "images", "depth", "inverse_depth", "masks"
NORMALS, DN_SPLATTER_NORMALS = "normals", "normals_from_pretrain"


def claim_export(folder: Path, capture: Capture, overwrite: bool) -> AbstractContextManager[Output]:
    """Both layouts' names are claimed, since trainers read whatever lies under them."""
    names = (TRANSFORMS, SEEDS, MODEL, IMAGES, DEPTH, INVERSE_DEPTH, MASKS, NORMALS, DN_SPLATTER_NORMALS)
    return claim_for_scan(folder / RECORD, names, capture, overwrite, whole_folder=True)
