"""What the file readers share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import Image

from promptmoge.core.checks import MAX_PIXELS, check_size
from promptmoge.core.errors import InputError


@contextmanager
def reading(path: Path, what: str) -> Iterator[IO[bytes]]:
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
    except (OSError, ValueError, RuntimeError, SyntaxError, EOFError) as error:  # each decoder has its own habit
        cause = getattr(error, "strerror", None) or f"truncated or damaged ({str(error).splitlines()[0].strip()})"
        raise InputError(f"{path}: cannot read the {what}: {cause}") from error


def open_picture(file: IO[bytes], what: str) -> Image.Image:
    """Reads only the header, and refuses a picture that is too large before any of it is decoded."""
    from pi_heif import register_heif_opener

    register_heif_opener()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        picture = Image.open(file)
    check_size(picture.height, picture.width, what)
    return picture
