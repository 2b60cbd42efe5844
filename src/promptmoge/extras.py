"""Imports of optional packages, with an error that says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from promptmoge.types.exceptions import InputError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed; in the checkout, run: pip install '.[{extra}]'") from error
    except ImportError as error:
        raise InputError(f"{error}. On Debian and Ubuntu, run: apt install libusb-1.0-0 libgl1 libegl1") from error
