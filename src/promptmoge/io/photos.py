"""Photos: JPEG, PNG, HEIC and whatever else Pillow opens."""

import numpy as np
from PIL import ExifTags

from promptmoge.geometry.orientation import Orientation
from promptmoge.io.reading import Source, open_picture, reading
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Photo


def read_photo(path: Source) -> Photo:
    with reading(path, "photo") as file:
        picture = open_picture(file, "photo")
        if picture.mode in ("F", "I"):
            raise InputError("this holds 32-bit measurements, not a photo; are the photo and the depth swapped?")
        # HEIC and TIFF are turned as they are decoded, and then lose the tag.
        stored_tag = picture.info.get("original_orientation") or picture.getexif().get(ExifTags.Base.Orientation, 1)
        picture.load()
        if picture.mode.startswith("I;16"):  # Pillow would clip these to white
            image = np.dstack([(np.asarray(picture) >> 8).astype(np.uint8)] * 3)
        else:
            image = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
        exif = picture.getexif()
        image = Orientation.from_exif(exif.get(ExifTags.Base.Orientation, 1)).map(image)
        focal = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
        plausible = isinstance(focal, int) and focal >= 8
        return Photo(image, Orientation.from_exif(stored_tag), focal if plausible else None)
