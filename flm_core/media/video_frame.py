"""From a decoded video frame to what a player would show. Needs PyAV."""

import math
from typing import SupportsFloat

import av
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""(height, width, 3)"""


def decode_packet(stream: av.VideoStream, packet: "av.Packet[av.VideoStream] | None") -> list[av.VideoFrame]:
    """Like a player, pass over a damaged packet. Cameras lose some, and a stream may be joined half-way."""
    try:
        return stream.codec_context.decode(packet)
    except av.InvalidDataError:
        return []


def display_size(
    width: int, height: int, pixel_aspect: SupportsFloat | None, max_pixels: int
) -> tuple[int, int]:
    """(width, height) with square pixels, shrunk if need be to about `max_pixels`."""
    wide = width * min(4.0, max(0.25, float(pixel_aspect or 1)))
    scale = min(1.0, math.sqrt(max_pixels / max(1.0, wide * height)))
    return max(1, round(wide * scale)), max(1, round(height * scale))


def upright_rgb(frame: av.VideoFrame, size: tuple[int, int]) -> Pixels:
    """Phones record sideways or mirrored, and note beside the frames how to turn them."""
    pixels = frame.to_ndarray(width=size[0], height=size[1], format="rgb24", interpolation="BICUBIC")
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        # The point (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = memoryview(bytes(matrix)).cast("i")[:5]
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels, dtype=np.uint8)
