"""Where the published weights are: on disk, in the Hugging Face cache, or on the hub."""

import os
from pathlib import Path

from promptmoge.types.exceptions import CheckpointError

MODELS = {"L": "promptmoge_l.pt", "A": "promptmoge_a.pt", "B": "promptmoge_b.pt"}
_BASE_REPOSITORY, _BASE_FILE = "Ruicheng/moge-3-vitl", "model.pt"
_OVERLAY_REPOSITORY = "sergmister/PromptMoGe"
_BY_HAND = (
    f"To work offline, put {_BASE_FILE} from huggingface.co/{_BASE_REPOSITORY} and the promptmoge_*.pt you want from "
    f"huggingface.co/{_OVERLAY_REPOSITORY} into one folder, and set both MOGE3_WEIGHTS and PROMPTMOGE_HF_REPO to it."
)


def _fetch(source: str | Path, name: str) -> Path:
    """`source` is the file itself, a folder that holds it, or a repository's id."""
    for local in (Path(source) / name, Path(source)):
        if local.is_file():
            return local
    if Path(source).is_dir() or Path(source).is_absolute() or Path(source).suffix == ".pt":
        raise CheckpointError(f"{source}: found no {name} there. {_BY_HAND}")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # The cache comes first: results then stay the same from run to run, and loading never waits on the network.
        cached = try_to_load_from_cache(str(source), name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(str(source), name))
    except Exception as error:  # the hub's own errors, its HTTP client's, and the disk's
        raise CheckpointError(
            f"could not download {name} from {source} ({type(error).__name__}). {_BY_HAND}"
        ) from error


def base_file(source: str | Path | None) -> Path:
    return _fetch(source or os.environ.get("MOGE3_WEIGHTS") or _BASE_REPOSITORY, _BASE_FILE)


def overlay_file(name: str) -> Path:
    return _fetch(os.environ.get("PROMPTMOGE_HF_REPO") or _OVERLAY_REPOSITORY, MODELS[name])
