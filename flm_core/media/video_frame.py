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
    """Phones record sideways, and note the angle, counter-clockwise, beside the frames."""
    pixels = frame.to_ndarray(width=size[0], height=size[1], format="rgb24", interpolation="BICUBIC")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)), dtype=np.uint8)
