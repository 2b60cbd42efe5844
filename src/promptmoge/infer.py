"""`python -m promptmoge.infer`: the published package's command, with its flags, defaults and files."""

import argparse
from pathlib import Path

from promptmoge.cli.frame import refuse_to_overwrite
from promptmoge.cli.main import short_errors

_FILES = ("depth.npy", "depth_mm.png", "points.ply")


def _run(options: argparse.Namespace) -> None:
    import numpy as np

    from promptmoge.inference.loading import load_model
    from promptmoge.inference.pipeline import infer
    from promptmoge.io.atomic import staged
    from promptmoge.io.loose_files import read_frame
    from promptmoge.io.results import AXES
    from promptmoge.io.writers import write_cloud, write_png

    refuse_to_overwrite((options.image, options.depth, options.conf), (options.out / name for name in _FILES))
    frame = read_frame(options.image, options.depth, options.conf, turn_depth=False)
    model = load_model(options.model, options.base, options.device)
    out = infer(model, frame.image, frame.depth, frame.confidence, options.steps, gauge_poly=options.gauge_poly)
    depth, points, mask = (out[name].cpu().numpy() for name in ("depth", "points", "mask"))
    with staged(options.out) as scratch:
        depth_file, millimetre_file, cloud_file = (scratch / name for name in _FILES)
        np.save(depth_file, depth)
        write_png(millimetre_file, np.where(mask, depth * 1000, 0).clip(0, 65535).astype(np.uint16))
        write_cloud(cloud_file, points, frame.image, mask, f"metres; {AXES}")
    scale, shift = out["metric_fit"].tolist()
    size, median = f"{depth.shape[1]}x{depth.shape[0]}", np.median(depth[mask])
    print(f"{size}, median depth {median:.3f} m, s = {scale:.4f}, t = {shift:.4f}, written to {options.out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m promptmoge.infer", description=__doc__)
    parser.add_argument("--image", type=Path, required=True)
    parser.add_argument("--depth", type=Path, required=True, help="NPY in metres, or a 16-bit picture in millimetres")
    parser.add_argument("--conf", type=Path, help="0, 1 or 2")
    parser.add_argument("--model", default="A")
    parser.add_argument("--base")
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--gauge_poly", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("out"))
    parser.add_argument("--device", default="auto")
    with short_errors():
        _run(parser.parse_args())
