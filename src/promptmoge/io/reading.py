"""What the file readers share."""

import json
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from zipfile import BadZipFile

from PIL import Image

from promptmoge.types.checks import MAX_PIXELS, check_size
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

MAX_FILE_BYTES = 2**28  # for a file that is read whole; an hour's poses take a quarter of this
# Each decoder has its own habit.
_DECODER_ERRORS = (
    OSError,
    ValueError,
    RuntimeError,
    SyntaxError,
    EOFError,
    TypeError,
    IndexError,
    AttributeError,
    BadZipFile,
    zlib.error,
)


@contextmanager
def reading(path: Source, what: str) -> Iterator[IO[bytes]]:
    """Opens a file, and turns any failure to make sense of it into an `InputError` that names it."""
    try:
        with path.open("rb") as file:
            yield file
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the {what} has more than {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path}: the {what} is empty, damaged, or in a format that is not supported") from error
    except KeyError as error:
        raise InputError(f"{path}: the {what} lacks {error}") from error
    except _DECODER_ERRORS as error:
        detail = (str(error).strip() or type(error).__name__).splitlines()[0]
        cause = getattr(error, "strerror", None) or f"truncated or damaged ({detail})"
        raise InputError(f"{path}: cannot read the {what}: {cause}") from error


def read_all(file: IO[bytes], limit: int = MAX_FILE_BYTES) -> bytes:
    data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"larger than the limit of {limit >> 20} MiB")
    return data


@contextmanager
def reading_json(path: Source, what: str) -> Iterator[Any]:
    """The parsed file. A missing key or a wrong type met inside the block is reported as this file's fault."""
    with reading(path, what) as file:
        yield json.loads(read_all(file))


def open_picture(file: IO[bytes], what: str) -> Image.Image:
    """Reads only the header, and refuses a picture that is too large before any of it is decoded."""
    from pi_heif import register_heif_opener

    register_heif_opener()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        picture = Image.open(file)
    check_size(picture.height, picture.width, what)
    return picture
