"""Where bytes come from."""

from typing import IO, Literal, Protocol


class Source(Protocol):
    """A path, or a file inside an archive. Its `str` names it in errors."""

    def __hash__(self) -> int: ...

    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...
