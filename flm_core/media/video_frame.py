"""From a decoded video frame to what a player would show. Needs PyAV."""

import math

import av
import numpy as np
from numpy.typing import NDArray


def display_size(stream: av.VideoStream, max_pixels: int) -> tuple[int, int]:
    """(width, height) before any rotation, with square pixels, shrunk if need be to `max_pixels`."""
    width, height = stream.width * float(stream.sample_aspect_ratio or 1), stream.height
    scale = min(1.0, math.sqrt(max_pixels / max(1.0, width * height)))
    return max(1, round(width * scale)), max(1, round(height * scale))


def upright_rgb(frame: av.VideoFrame, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Phones record sideways and note the angle, counter-clockwise, beside the frames."""
    pixels = frame.to_ndarray(width=size[0], height=size[1], format="rgb24", interpolation="BICUBIC")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)), dtype=np.uint8)
