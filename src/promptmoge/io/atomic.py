"""Writing that leaves either the whole result or nothing, one run at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from promptmoge.io.scratch import holding, remove_abandoned_scratch, scratch_folder
from promptmoge.types.exceptions import OutputError


def require_folder(folder: Path) -> Path:
    """The folder, or its nearest ancestor that exists. Long jobs call this first, so as not to fail at the end."""
    anchor = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not anchor.is_dir():
        raise OutputError(f"{anchor}: is a file, but the output must be a folder")
    return anchor


def files_under(folder: Path) -> list[str]:
    """Relative paths, with forward slashes on every system."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Makes the folder and its parents, and at the end removes those of them that are new and still empty."""
    require_folder(folder)
    new = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{folder}: cannot write there: {error.strerror}") from error
    try:
        yield
    finally:
        for path in new:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def locked(folder: Path, file: str | None = None) -> Iterator[None]:
    """Refuses a second run into this folder, or with `file` into that one file of it, while the block lasts."""
    output, lock_name = (folder / file, f".{file}.lock") if file else (folder, ".promptmoge.lock")
    with _created(folder), ExitStack() as lock:
        try:
            lock.enter_context(holding(folder / lock_name, wait=False))
        except TimeoutError:
            raise OutputError(f"{output}: another run is writing there; wait, or choose another --out") from None
        except OSError as error:
            raise OutputError(f"{folder}: cannot write there: {error.strerror}") from error
        remove_abandoned_scratch(folder)
        yield


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only if the block succeeds. Other files there stay.

    Files of the same names are replaced, whoever wrote them; `outputs.claim` is the guarded way.
    """
    # Inside the folder, so that each move stays on one file system and is atomic.
    with _created(folder), scratch_folder(folder) as scratch:
        yield scratch
        names = files_under(scratch)
        for name in names:
            if (folder / name).is_dir():
                raise OutputError(f"{folder / name}: is a folder, but a file of that name must be written")
            require_folder((folder / name).parent)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(folder / name)
