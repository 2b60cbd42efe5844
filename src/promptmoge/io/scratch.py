"""Scratch folders that outlive no run, and the file locks that tell a live run from a killed one.

The system drops a process's locks when it dies, so scratch whose lock can be taken belongs to nobody.
"""

import errno
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from promptmoge.types.exceptions import OutputError, WriteError

_PREFIX, _LOCK_SUFFIX = ".promptmoge-scratch-", ".lock"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STOP_SIGNALS = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP")]  # Windows has no SIGHUP


@contextmanager
def holding(lock_file: Path, *, wait: bool) -> Iterator[None]:
    """Holds a lock, and removes its file at the end. Without `wait`, a lock that is held raises `TimeoutError`."""
    from filelock import FileLock  # it imports asyncio, which --help does not need

    with FileLock(lock_file, blocking=wait, thread_local=False):
        try:
            yield
        finally:
            # Unlinked while held, so that nobody locks a file about to vanish. On Windows the release removes it.
            with suppress(OSError):
                lock_file.unlink()


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """A failed `write` does not say which file it was writing; this names `path` instead."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        short_write = type(error) is OSError and error.errno is None  # how NumPy reports it
        if error.errno not in _NO_ROOM and not short_write:
            raise
        raise WriteError(error.errno, error.strerror or f"{error}; is the disk full?", str(path)) from error


def remove_abandoned_scratch(parent: Path) -> None:
    """Removes what killed runs left in this folder, and nothing of a live run's or of another user's."""
    for lock_file in parent.glob(f"{_PREFIX}*{_LOCK_SUFFIX}"):
        with suppress(OSError), holding(lock_file, wait=False):
            shutil.rmtree(lock_file.with_suffix(""), ignore_errors=True)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty private folder, in `parent` or the system's temporary folder, that is removed at the end."""
    parent = parent or Path(tempfile.gettempdir())
    remove_abandoned_scratch(parent)
    folder = parent / f"{_PREFIX}{secrets.token_hex(6)}"
    with ExitStack() as cleanup:
        try:
            # The lock comes first and goes last, so the folder never exists without it.
            cleanup.enter_context(holding(folder.with_name(folder.name + _LOCK_SUFFIX), wait=True))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            folder.mkdir(mode=0o700)
        except OSError as error:
            raise OutputError(f"{parent}: cannot write there: {error.strerror}") from error
        with naming_a_full_disk(parent):
            yield folder


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into `SystemExit`, so that scratch and locks are cleaned up on the way out.

    For a program's entry point: the library leaves signals alone. A signal that is ignored, as under nohup, stays so.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    handled = [stop for stop in _STOP_SIGNALS if on_main_thread and signal.getsignal(stop) is signal.SIG_DFL]
    for stop in handled:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))  # the status that a shell gives such a death
    try:
        yield
    finally:
        for stop in handled:
            signal.signal(stop, signal.SIG_DFL)
