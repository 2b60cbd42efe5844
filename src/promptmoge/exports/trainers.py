"""The command that trains an exported folder, for each trainer."""

import shlex
from pathlib import Path

from promptmoge.exports.folder import DEPTH, INVERSE_DEPTH, MASKS, MODEL, Layout


def trainer_commands(folder: Path, layout: Layout, masks: bool) -> list[str]:
    data = shlex.quote(str(folder.absolute() if str(folder).startswith("-") else folder))
    if layout == "nerfstudio":
        commands = {
            "nerfstudio": f"ns-train splatfacto --data {data}",
            "nerfstudio, with depth": f"ns-train depth-nerfacto --data {data}",
            "dn-splatter": f"ns-train dn-splatter --pipeline.model.use-depth-loss True normal-nerfstudio --data {data}",
        }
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
