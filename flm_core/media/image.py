"""Picture files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from flm_plugins.base import MAX_SLICES, Picture, RequestError

from .colour import as_viewed
from .limits import MAX_PICTURE_PIXELS, Budget, Decode
from .url import read_url

try:
    from pi_heif import register_heif_opener
except ImportError:  # It has no wheel for Windows on ARM.
    from pillow_heif import register_heif_opener

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# Listed, because some of Pillow's formats must never meet a stranger's bytes: for EPS it runs Ghostscript.
# TGA has no signature, so it comes last.
FORMATS = {
    "JPEG": 10,
    "PNG": 6,
    "WEBP": 10,
    "AVIF": 14,
    "HEIF": 10,
    "GIF": 6,
    "BMP": 6,
    "TIFF": 16,
    "JPEG2000": 22,
    "PPM": 16,
    "PSD": 6,
    "QOI": 6,
    "TGA": 6,
}
"""The bytes that decoding a pixel may take, beside the three that are kept."""
_JPEG_END = b"\xff\xd9"
# Noise, and each restart marker, in case the cut is just where one is due.
_JPEG_FILLER = b"".join(bytes([*range(254, 0, -3), 0xFF, restart]) for restart in [*range(0xD0, 0xD8)] * 2)


def open_image(url: str, budget: Budget, max_slices: int = MAX_SLICES, *, enlarge: bool = False) -> Decode:
    return open_image_bytes(read_url(url, budget), budget, max_slices, enlarge=enlarge)


def open_image_bytes(data: bytes, budget: Budget, max_slices: int = 1, *, enlarge: bool = False) -> Decode:
    image = identify(io.BytesIO(data))
    if image is None:
        raise RequestError(
            f"found {len(data)} bytes starting {data[:12]!r}; expected a picture file ({', '.join(FORMATS)})"
        )
    budget.charge_picture(*image.size)
    budget.charge_scratch(image.width * image.height * FORMATS.get(image.format or "", FORMATS["JPEG"]))
    if image.format == "PPM" and (tile := image.tile[0]).codec_name == "ppm" and tile.args == ("RGB", 65535):
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B")]  # What scanners write. C can read it.
    if any(tile.codec_name in Image.DECODERS for tile in image.tile):  # The decoders written in Python.
        budget.charge_slow_picture(image.width * image.height)

    def decode() -> list[Picture]:
        budget.check_wanted()
        with explain_failure():
            try:
                pixels = as_viewed(image)
            except OSError:
                if image.format != "JPEG":
                    raise
                pixels = _jpeg_without_end_marker(data)
        image.close()  # Pillow's own copy would otherwise live as long as this closure.
        return [Picture(pixels, max_slices, enlarge=enlarge)]

    return decode


def _jpeg_without_end_marker(data: bytes) -> np.ndarray:
    """Some cameras leave the marker off. But given one, libjpeg would also pad a cut file with grey.

    A file that has every pixel is told apart by looking the same whatever follows it.
    """
    endings = (io.BytesIO(data.removesuffix(b"\xff") + filler + _JPEG_END) for filler in (b"", _JPEG_FILLER))
    plain, padded = (as_viewed(Image.open(file, formats=["JPEG"])) for file in endings)
    if not np.array_equal(plain, padded):
        raise OSError("the file is cut short")
    return plain


def identify(file: BinaryIO | str) -> ImageFile.ImageFile | None:
    """Read a picture's header, and decode no pixels. None if the file is not a picture."""
    with explain_failure(), suppress(UnidentifiedImageError):
        return Image.open(file, formats=tuple(FORMATS))
    return None


@contextmanager
def explain_failure() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        found = str(error).partition(" exceeds")[0].lower()
        raise RequestError(f"{found} is too large; expected at most {MAX_PICTURE_PIXELS} pixels") from None
    except Exception as error:  # Decoders raise every kind of exception at a damaged file.
        raise RequestError(f"the picture cannot be decoded: {str(error)[:200]!a}") from None
