"""From a decoded video frame to what a player would show. Needs PyAV."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, SupportsFloat

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .colour import as_viewed

Pixels = NDArray[np.uint8]
"""(height, width, 3)"""

_UNSPECIFIED, _PQ, _HLG = 2, 16, 18
"""Codes of ITU-T H.273."""
_WHITE_NITS = 203
"""Where HDR puts a sheet of paper, by ITU-R BT.2408."""
_KNEE = 0.75
"""Of that white. Darker colours stay as they are, and brighter ones share what is left."""
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def display_size(
    width: int, height: int, pixel_aspect: SupportsFloat | None, max_pixels: int
) -> tuple[int, int]:
    """(width, height) with square pixels, shrunk if need be to about `max_pixels`."""
    wide = width * min(4.0, max(0.25, float(pixel_aspect or 1)))
    scale = min(1.0, math.sqrt(max_pixels / max(1.0, wide * height)))
    return max(1, round(wide * scale)), max(1, round(height * scale))


def shown(frame: av.VideoFrame, size: tuple[int, int]) -> Pixels:
    """Upright, in SDR, and on white. `size` is before any turn."""
    # Players take untagged HD for BT.709, and FFmpeg takes everything untagged for BT.601.
    hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
    tags: dict[str, Any] = {"src_colorspace": "ITU709"} if hd and not frame.format.is_rgb else {}
    convert: Callable[..., Any] = partial(
        frame.to_ndarray, width=size[0], height=size[1], interpolation="BICUBIC", **tags
    )
    pixels: NDArray[Any]
    if frame.color_trc in (_PQ, _HLG):
        pixels = _tone_mapped(convert(format="rgb48le"), frame.color_trc)
    elif frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
        pixels = as_viewed(Image.fromarray(convert(format="rgba")))
    else:
        pixels = convert(format="rgb24")
    # Phones record sideways or mirrored, and note beside the frames how to turn them.
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        # The point (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = memoryview(bytes(matrix)).cast("i")[:5]
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels, dtype=np.uint8)


def _tone_mapped(codes: NDArray[Any], transfer: int) -> Pixels:
    """PyAV's FFmpeg has no `zscale`, and its `scale` takes seconds to set up for this."""
    light = np.maximum(_light_of_codes(transfer)[codes] @ _BT2020_TO_BT709.T, 0)
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    over = peak - _KNEE
    light *= ((_KNEE + (1 - _KNEE) * over / (over + 1 - _KNEE)) / peak)[..., None]  # One gain keeps the hue.
    return np.asarray(light ** np.float32(1 / 2.4) * 255 + 0.5, np.uint8)


@cache
def _light_of_codes(transfer: int) -> NDArray[np.float32]:
    """The curves of ITU-R BT.2100, as multiples of white, for each 16-bit code."""
    code = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        power = code ** (1 / 78.84375)
        light = ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        return np.asarray(light * 10_000 / _WHITE_NITS, np.float32)
    bright = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
    # As a display of 1,000 nits shows the scene's light. Like `zscale`, it takes each channel by itself.
    return np.asarray(np.where(code <= 0.5, code**2 / 3, bright) ** 1.2 * 1000 / _WHITE_NITS, np.float32)
