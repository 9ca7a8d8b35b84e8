"""Raw RGB frames, as base64 or as bytes."""

import math
from contextlib import suppress

import numpy as np
import pybase64

from flm_plugins.base import Picture, RequestError

from .limits import Budget, Decode, Shape

_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=\r\n"


def open_raw(data: str | memoryview, shape: Shape, budget: Budget, max_slices: int = 1) -> Decode:
    budget.charge_raw(shape)
    return lambda: split_frames(decode_base64(data), shape, max_slices)


def split_frames(pixels: bytes, shape: Shape, max_slices: int = 1) -> list[Picture]:
    """The frames are read-only views of `pixels`: nothing is copied."""
    check_size(len(pixels), shape)
    return [Picture(frame, max_slices) for frame in np.frombuffer(pixels, np.uint8).reshape(shape)]


def check_size(found: int, shape: Shape) -> None:
    if found != math.prod(shape):
        raise RequestError(
            f"found {found} bytes of pixels; expected {math.prod(shape)} for shape {list(shape)}"
        )


def decode_base64(text: str | memoryview) -> bytes:
    """Line breaks are fine. Any other stray character is refused, as a sign of damaged pixels."""
    with suppress(ValueError):
        return pybase64.b64decode(text, validate=True)  # Only the validating decoder uses SIMD.
    text = (
        (text if isinstance(text, str) else str(text, errors="replace")).replace("\n", "").replace("\r", "")
    )
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        stray = text.lstrip(_ALPHABET)[:1]
        found = f"the character {stray!a}" if stray else f"{len(text)} characters with wrong padding"
        raise RequestError(
            f"the data is not valid base64: found {found}; expected A-Z, a-z, 0-9, + and /, padded with ="
        ) from None
