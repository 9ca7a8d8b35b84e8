"""Picture files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np
import pi_heif
from PIL import Image, UnidentifiedImageError

from flm_plugins.base import MAX_SLICES, Picture, RequestError

from .colour import as_viewed
from .limits import MAX_PICTURE_PIXELS, Budget, Decode
from .url import read_url

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# Listed, because some of Pillow's formats must never meet a stranger's bytes: for EPS it runs Ghostscript.
# TGA has no signature, so it comes last.
FORMATS = (
    "JPEG",
    "PNG",
    "WEBP",
    "AVIF",
    "HEIF",
    "GIF",
    "BMP",
    "TIFF",
    "JPEG2000",
    "PPM",
    "PSD",
    "QOI",
    "TGA",
)


def open_image(url: str, budget: Budget, max_slices: int = MAX_SLICES) -> Decode:
    data = read_url(url, budget)
    image = identify(io.BytesIO(data))
    if image is None:
        raise RequestError(
            f"found {len(data)} bytes starting {data[:12]!r}; expected a picture file ({', '.join(FORMATS)})"
        )
    budget.charge_picture(*image.size)

    def decode() -> list[Picture]:
        with _explain_failure():
            pixels = np.asarray(as_viewed(image))
        image.close()  # Pillow's own copy would otherwise live as long as this closure.
        return [Picture(pixels, max_slices)]

    return decode


def identify(file: BinaryIO) -> Image.Image | None:
    """Read a picture's header, and decode no pixels. None if the file is not a picture."""
    with _explain_failure(), suppress(UnidentifiedImageError):
        return Image.open(file, formats=FORMATS)
    return None


@contextmanager
def _explain_failure() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        found = str(error).partition(" exceeds")[0].lower()
        raise RequestError(f"{found} is too large; expected at most {MAX_PICTURE_PIXELS} pixels") from None
    except Exception as error:  # Decoders raise every kind of exception at a damaged file.
        raise RequestError(f"the picture cannot be decoded: {str(error)[:200]!a}") from None
