"""`python -m promptmoge.infer`: the published package's command, with its flags, defaults and files."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from promptmoge.cli.main import short_errors

if TYPE_CHECKING:
    import numpy as np

    from promptmoge.types.prediction import Prediction

_DEPTH_FILE, _MILLIMETRE_FILE, _CLOUD_FILE = _FILES = ("depth.npy", "depth_mm.png", "points.ply")
_RECEIPT_FILE = "receipt.json"  # by which a later run knows these files for its own


def _write(folder: Path, image: "np.ndarray", prediction: "Prediction") -> None:
    """As published: millimetres are truncated, and the cloud holds every pixel of the model's mask."""
    import numpy as np

    from promptmoge.io.results import AXES
    from promptmoge.io.writers import write_cloud, write_png

    depth, points, mask = (prediction[name].cpu().numpy() for name in ("depth", "points", "mask"))
    np.save(folder / _DEPTH_FILE, depth)
    millimetres = np.where(mask, depth * 1000, 0).clip(0, np.iinfo(np.uint16).max)
    write_png(folder / _MILLIMETRE_FILE, millimetres.astype(np.uint16))
    write_cloud(folder / _CLOUD_FILE, points, image, mask, f"metres; {AXES}")


def _run(options: argparse.Namespace) -> None:
    from promptmoge.inference.loading import load_model
    from promptmoge.inference.pipeline import infer
    from promptmoge.io.fingerprints import files_fingerprint
    from promptmoge.io.loose_files import read_frame
    from promptmoge.io.outputs import claim

    frame = read_frame(options.image, options.depth, options.conf, turn_depth=False)
    out = options.out or Path("out")
    with claim(
        out / _RECEIPT_FILE,
        _FILES,
        source=files_fingerprint(options.image),
        any_source=options.out is not None,
        overwrite=options.overwrite,
        inputs=(options.image, options.depth, options.conf),
        whole_folder=True,
    ) as output:
        model = load_model(options.model, options.base, options.device)
        readings = (frame.depth, frame.confidence)
        prediction = infer(model, frame.image, *readings, refine_steps=options.steps, gauge_poly=options.gauge_poly)
        with output.staged() as scratch:
            _write(scratch, frame.image, prediction)

    height, width = prediction.size
    median = prediction["depth"][prediction["mask"]].median()
    scale, shift = prediction["metric_fit"].tolist()
    print(f"{width}x{height}, median depth {median:.3f} m, s = {scale:.4f}, t = {shift:.4f}, written to {out}")
    for assumption in frame.assumptions:
        print(f"Assumed: {assumption}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m promptmoge.infer", description=__doc__)
    parser.add_argument("--image", type=Path, required=True)
    parser.add_argument("--depth", type=Path, required=True, help="NPY in metres, or a 16-bit picture in millimetres")
    parser.add_argument("--conf", type=Path, help="0, 1 or 2")
    parser.add_argument("--model", default="A")
    parser.add_argument("--base")
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--gauge_poly", type=int, default=2)
    parser.add_argument("--out", type=Path, help="the folder to write to; by default out")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--overwrite", action="store_true", help="replace others' files, or another photo's result")
    with short_errors():
        _run(parser.parse_args())
