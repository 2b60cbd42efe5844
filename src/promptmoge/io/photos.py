"""Photos: JPEG, PNG, HEIC and whatever else Pillow opens."""

import numpy as np
from PIL import ExifTags

from promptmoge.geometry.orientation import Orientation
from promptmoge.io.reading import decoding, open_picture, reading
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Photo
from promptmoge.types.source import Source

_MIN_FOCAL_35MM = 8  # millimetres; cameras that do not know theirs write 0


def photo_size(path: Source) -> tuple[int, int]:
    """The stored (height, width), from the header alone."""
    with reading(path, "photo") as file:
        picture = open_picture(file, "photo")
        return picture.height, picture.width


def read_photo(path: Source) -> Photo:
    with reading(path, "photo") as file:
        picture = open_picture(file, "photo")
        if picture.mode in ("F", "I"):
            raise InputError("this holds 32-bit measurements, not a photo; are the photo and the depth swapped?")
        with decoding():
            # HEIC and TIFF are turned as they are decoded, and then lose the tag, so it is read before and after.
            stored_tag = picture.info.get("original_orientation") or picture.getexif().get(ExifTags.Base.Orientation, 1)
            picture.load()
            exif = picture.getexif()
            focal = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
        if picture.mode.startswith("I;16"):  # Pillow would clip these to white
            image = np.dstack([(np.asarray(picture) >> 8).astype(np.uint8)] * 3)
        else:
            image = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
        image = Orientation.from_exif(exif.get(ExifTags.Base.Orientation, 1)).map(image)
        plausible = isinstance(focal, int) and focal >= _MIN_FOCAL_35MM
        return Photo(image, Orientation.from_exif(stored_tag), focal if plausible else None)
