"""What the file readers share: opening a file so that its faults, and only those, are reported under its name."""

import csv
import json
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

from PIL import Image

from promptmoge.types.checks import MAX_PIXELS, check_size
from promptmoge.types.exceptions import InputError, WriteError
from promptmoge.types.source import Source

MAX_FILE_BYTES = 2**28  # for a file that is read whole; an hour's poses take a quarter of this
ICLOUD_SUFFIX = ".icloud"  # an evicted NAME leaves the placeholder .NAME.icloud
IN_ICLOUD = "is in iCloud, and only its placeholder is here; download it first (in Finder: Download Now)"
# How decoders report bad data. TypeError, IndexError and AttributeError are absent, since they mostly mean a bug.
_DECODER_ERRORS = (OSError, ValueError, RuntimeError, SyntaxError, EOFError, BadZipFile, zlib.error, csv.Error)


@contextmanager
def reading(path: Source, what: str) -> Iterator[IO[bytes]]:
    """Opens a file, and turns a failure to make sense of it into an `InputError` that names it."""
    try:
        with path.open("rb") as file:
            yield file
    except InputError as error:
        error.args = (f"{path}: {error}",)  # in place, so that callers can still steer by its type
        raise
    except WriteError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the {what} has more than {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path}: the {what} is empty, damaged, or in a format that is not supported") from error
    except KeyError as error:
        raise InputError(f"{path}: the {what} lacks {error}") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: cannot read the {what}: truncated or damaged, or not JSON ({error})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the {what} is not UTF-8 text; save it as that") from error
    except _DECODER_ERRORS as error:
        if isinstance(error, FileNotFoundError) and _is_evicted(Path(str(path))):
            raise InputError(f"{path}: {IN_ICLOUD}") from error
        detail = (str(error).strip() or type(error).__name__).splitlines()[0]
        cause = getattr(error, "strerror", None) or f"truncated or damaged ({detail})"
        raise InputError(f"{path}: cannot read the {what}: {cause}") from error


def _is_evicted(path: Path) -> bool:
    return path.with_name(f".{path.name}{ICLOUD_SUFFIX}").exists()


@contextmanager
def decoding() -> Iterator[None]:
    """Inside `reading`, around nothing but a call to a library whose parser trips over bad data instead of
    reporting it."""
    try:
        yield
    except (TypeError, IndexError, AttributeError) as error:
        raise ValueError(str(error)) from error


def read_all(file: IO[bytes], limit: int = MAX_FILE_BYTES) -> bytes:
    data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"larger than the limit of {limit >> 20} MiB")
    return data


@contextmanager
def reading_json(path: Source, what: str) -> Iterator[dict[str, Any]]:
    """The parsed object. A key found missing inside the block is this file's fault; `fields` checks the types."""
    with reading(path, what) as file:
        content = json.loads(read_all(file))
        if not isinstance(content, dict):
            raise InputError(f"the {what} must be a JSON object, with named entries")
        yield content


def open_picture(file: IO[bytes], what: str) -> Image.Image:
    """Reads only the header, and refuses a picture that is too large before any of it is decoded."""
    from pi_heif import register_heif_opener

    register_heif_opener()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning), decoding():
        picture = Image.open(file)
    check_size(picture.height, picture.width, what)
    return picture
