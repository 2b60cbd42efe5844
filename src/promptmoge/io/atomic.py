"""Writing that leaves either the whole result or nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptmoge.types.exceptions import InputError


def require_folder(folder: Path) -> Path:
    """The folder, or its nearest ancestor that exists. Long jobs call this first, so as not to fail at the end."""
    anchor = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not anchor.is_dir():
        raise InputError(f"{anchor}: is a file, but the output must be a folder")
    return anchor


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only if the block succeeds. Other files there stay."""
    anchor = require_folder(folder)  # on the same file system, where a move is atomic
    try:
        temporary = tempfile.TemporaryDirectory(prefix=".partial-", dir=anchor)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {error.strerror}") from error
    with temporary as scratch:
        yield Path(scratch)
        moves = {path: folder / path.relative_to(scratch) for path in Path(scratch).rglob("*") if path.is_file()}
        if blocked := [target for target in moves.values() if target.is_dir()]:
            raise InputError(f"{blocked[0]}: is a folder, but a file of that name must be written")
        for source, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
