"""One image file to 8-bit RGB, whatever its extension claims."""

import os
import warnings

import numpy as np
from PIL import Image, UnidentifiedImageError

from gst_cli.base.errors import InputError

EXTENSIONS = tuple(b".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff .gif .ppm .pgm .pbm .pnm".split())
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")  # some of Pillow's others start programs
MAX_PIXELS = 150_000_000


def printable(path: bytes | os.PathLike[str]) -> str:
    """A name of any bytes as one line of valid Unicode."""
    text = os.fsencode(path).decode(errors="backslashreplace")
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def decode(path: bytes) -> Image.Image:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")  # ImageNet has sound images with corrupt EXIF
            with Image.open(os.fsdecode(path), formats=FORMATS) as image:
                return _to_rgb(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"cannot read the image {printable(path)}: {_problem(error)}; replace or remove it") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if image.mode == "F":
        raise ValueError("its pixels are floats, not 8- or 16-bit integers")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return image.convert("RGB")


def _problem(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MAX_PIXELS:,} pixels"
    if isinstance(error, UnidentifiedImageError):
        return f"it is empty, damaged or none of {', '.join(FORMATS)}"
    return " ".join(str(getattr(error, "strerror", None) or error).split()) or "it is damaged"
