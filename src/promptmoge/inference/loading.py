"""`load_model`: from a name or a path to a model that is ready to run."""

from pathlib import Path

import torch

from promptmoge.inference.hub import MODELS, base_file, overlay_file
from promptmoge.models.contract import DepthModel
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.published import build_model, is_overlay, read_file
from promptmoge.models.precision import Precision, pick_device, pick_precision
from promptmoge.models.store import WEIGHTS_FILE, read_model
from promptmoge.types.exceptions import CheckpointError, InputError

PACKAGED = Path(__file__).parents[1] / "weights"
_BASE_NAMES = ("MOGE3", "MOGE-3")


def _locate(name_or_path: str | Path, base: str | Path | None) -> Path:
    path = Path(name_or_path)
    name = str(name_or_path).upper()
    if path.is_file() or (path / WEIGHTS_FILE).is_file():
        return path
    if name == "S":
        return PACKAGED
    if name in MODELS:
        return overlay_file(name)
    if name in _BASE_NAMES:
        return base_file(base)
    raise InputError(f"{name_or_path}: not a checkpoint, a model folder, or one of S, {', '.join(MODELS)} and MoGe-3")


def read_published(path: Path, base: str | Path | None = None) -> MogeModel:
    """The plain, trainable modules of a published-format base, or of an overlay on its base."""
    content = read_file(path)
    if not is_overlay(content):
        return build_model(content, None, str(path))
    base = base_file(base)
    if is_overlay(base_content := read_file(base)):
        raise CheckpointError(f"{base}: is a PromptMoGe overlay, but the base must be MoGe-3's model.pt")
    return build_model(base_content, content, f"{path} on {base}")


def read_plain(name_or_path: str | Path, base: str | Path | None = None) -> DepthModel:
    """A model's plain modules, which can be trained, compressed and converted."""
    path = _locate(name_or_path, base)
    if not (path.is_dir() or path.suffix.lower() == ".safetensors"):
        return read_published(path, base)
    if not isinstance(model := read_model(path), DepthModel):
        raise InputError(f"{path}: is a sensor simulator, not a depth model")
    return model


def read_moge(name_or_path: str | Path, base: str | Path | None = None) -> MogeModel:
    if not isinstance(model := read_plain(name_or_path, base), MogeModel):
        raise InputError(f"{name_or_path}: is an S model, but this needs one of the report's, such as L")
    return model


def load_model(
    name_or_path: str | Path = "S",
    base: str | Path | None = None,
    device: str | torch.device = "cpu",
    precision: Precision | None = None,
    *,
    cuda_kernels: bool = False,
) -> DepthModel:
    """Loads a model for `infer`.

    Args:
        name_or_path: "S" (in the package); "L", "A", "B" or "MoGe-3" (from the Hugging Face hub); a
            published-format file; or a folder that `promptmoge train` made.
        base: MoGe-3's `model.pt`, its folder or its hub repository, which L, A and B are laid over.
        device: "cpu", "cuda", "mps", or "auto" for the best one present.
        precision: None for the fastest mix that is safe on the device; "float32" for the exact path.
        cuda_kernels: For L, A and B on CUDA, also use CUDA graphs and the Triton sparse convolution.
            Neither has yet run on a GPU.
    """
    device = pick_device(device)
    precision = pick_precision(precision, device)
    if cuda_kernels and device.type != "cuda":
        raise InputError("cuda_kernels needs a CUDA device")
    return read_plain(name_or_path, base).for_inference(device, precision, cuda_kernels)
