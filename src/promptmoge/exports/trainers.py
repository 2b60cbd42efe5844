"""The command that trains an exported folder, for each trainer."""

import re
import shlex
from pathlib import Path

from promptmoge.exports.folder import DEPTH, INVERSE_DEPTH, MASKS, MODEL, Layout


def _sorts_naturally(names: list[str]) -> bool:
    """dn-splatter pairs photos in alphabetical order with normals in numerical order, so 9 and 10 would swap."""
    files = sorted(f"{name}.png" for name in names)
    return files == sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(30), file))


def trainer_commands(folder: Path, layout: Layout, names: list[str], masks: bool) -> list[str]:
    data = shlex.quote(str(folder.absolute() if str(folder).startswith("-") else folder))
    if layout == "nerfstudio":
        commands = {
            "nerfstudio": f"ns-train splatfacto --data {data}",
            "nerfstudio, with depth": f"ns-train depth-nerfacto --data {data}",
            "dn-splatter": f"ns-train dn-splatter --pipeline.model.use-depth-loss True normal-nerfstudio --data {data}",
        }
        if not _sorts_naturally(names):
            commands["dn-splatter"] = "cannot pair these frames' normals; give the scan's numbers leading zeros"
    else:
        parser = f"colmap --data {data} --colmap-path {MODEL} --depths-path {DEPTH} --downscale-factor 1"
        commands = {
            "Inria's 3DGS": f"python train.py -s {data} -d {INVERSE_DEPTH}",
            "gsplat": f"python simple_trainer.py default --data_dir {data} --data_factor 1 --depth_loss",
            "nerfstudio": f"ns-train splatfacto {parser}" + (f" --masks-path {MASKS}" if masks else ""),
        }
    commands |= {
        "OpenSplat": f"opensplat {data}",
        "LichtFeld Studio": f"LichtFeld-Studio -d {data} -o output",
        "Brush": f"brush_app {data}",
    }
    return [f"{trainer}: {command}" for trainer, command in commands.items()]
