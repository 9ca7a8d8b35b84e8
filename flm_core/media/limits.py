"""What one request may spend on pictures."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from flm_plugins.base import Picture, RequestError

Shape = tuple[int, int, int, int]
"""(frames, height, width, 3)"""

Decode = Callable[[], list[Picture]]
"""Makes pictures that the budget has already paid for. Call it once."""

MAX_PICTURE_SIDE = 65_535  # JPEG's own limit
MAX_PICTURE_PIXELS = 80_000_000  # above a 64-megapixel photograph
MAX_REQUEST_PIXELS = 300_000_000  # above 128 frames of 1080p
MAX_SLOW_PIXELS = 2_100_000  # 1080p, which takes Python a few seconds
MAX_PICTURES = 1024
MAX_VIDEO_PACKETS = 250_000  # over two hours at 30 frames a second
MAX_VIDEO_SECONDS = 10**7
MAX_DECODED_PIXELS = 20_000_000_000  # every frame of five minutes of 1080p
MAX_FETCH_BYTES = 64 << 20
MAX_FETCH_SECONDS = 20.0


def check_picture_size(width: int, height: int) -> None:
    if width * height > MAX_PICTURE_PIXELS or max(width, height) > MAX_PICTURE_SIDE:
        raise RequestError(
            f"the picture is {width}x{height}; expected at most {MAX_PICTURE_PIXELS} pixels, "
            f"and {MAX_PICTURE_SIDE} on a side"
        )


def _check_decoding(pixels: int) -> None:
    if pixels > MAX_DECODED_PIXELS:
        raise RequestError(
            f"reaching these frames means decoding {pixels} pixels of video; "
            f"expected at most {MAX_DECODED_PIXELS}: send a shorter clip"
        )


@dataclass
class Budget:
    """Running totals for one request, owned by its thread. Exactly at a limit passes."""

    max_raw_frames: int
    max_raw_bytes: int
    fetch_hosts: Collection[str] = ()
    check_wanted: Callable[[], None] = lambda: None
    """Raises if the request has been given up."""

    frames: int = field(default=0, init=False)
    raw_bytes: int = field(default=0, init=False)
    pictures: int = field(default=0, init=False)
    pixels: int = field(default=0, init=False)
    slow_pixels: int = field(default=0, init=False)
    video_packets: int = field(default=0, init=False)
    decoded_pixels: int = field(default=0, init=False)
    promised_pixels: int = field(default=0, init=False)
    fetched_bytes: int = field(default=0, init=False)
    fetch_seconds: float = field(default=0.0, init=False)
    scratch_bytes: int = field(default=0, init=False)

    @property
    def held_bytes(self) -> int:
        """The size of everything charged so far, once it is RGB."""
        return self.raw_bytes + 3 * self.pixels

    def charge_raw(self, shape: Shape) -> int:
        """Pay for raw frames, and return their size in bytes."""
        self.charge_frames(shape[0])
        if max(shape) > self.max_raw_bytes:  # The product of absurd sides may be too long to print.
            raise RequestError(self._too_many_bytes(f"more than {max(shape)}"))
        size = math.prod(shape)
        self.charge_raw_bytes(size)
        return size

    def charge_raw_bytes(self, size: int) -> None:
        self.raw_bytes += size
        if self.raw_bytes > self.max_raw_bytes:
            raise RequestError(self._too_many_bytes(str(self.raw_bytes)))

    def charge_picture(self, width: int, height: int) -> None:
        check_picture_size(width, height)
        self.pictures += 1
        if self.pictures > MAX_PICTURES:
            raise RequestError(
                f"this is picture {self.pictures} of the request; expected at most {MAX_PICTURES}"
            )
        self.charge_pixels(width * height)

    def charge_scratch(self, size: int) -> None:
        """Memory for working on one picture or video. They take turns, so the largest is what counts."""
        self.scratch_bytes = max(self.scratch_bytes, size)

    def charge_slow_picture(self, pixels: int) -> None:
        """Pay again for a picture that Pillow decodes in Python, a hundred times more slowly."""
        self.slow_pixels += pixels
        if self.slow_pixels > MAX_SLOW_PIXELS:
            raise RequestError(
                f"the request has {self.slow_pixels} pixels of QOI, run-length BMP or unusual PNM; "
                f"expected at most {MAX_SLOW_PIXELS}, since they are slow to read: send PNG or JPEG"
            )

    def charge_decoding(self, packets: int, pixels: int) -> None:
        """Pay for video as it is read and decoded on the way to the frames that are kept."""
        self.check_wanted()
        self.video_packets += packets
        if self.video_packets > MAX_VIDEO_PACKETS:
            raise RequestError(
                f"the request's videos have more than {MAX_VIDEO_PACKETS} frames; send a shorter clip"
            )
        self.decoded_pixels += pixels
        _check_decoding(self.decoded_pixels)

    def promise_decoding(self, pixels: int) -> None:
        """Refuse now what `charge_decoding` would refuse after much work."""
        self.promised_pixels += pixels
        _check_decoding(self.promised_pixels)

    def charge_frames(self, count: int) -> None:
        self.frames += count
        if self.frames > self.max_raw_frames:
            raise RequestError(
                f"the request has {self.frames} frames; "
                f"expected at most {self.max_raw_frames} (--max-raw-frames)"
            )

    def charge_pixels(self, count: int) -> None:
        self.pixels += count
        if self.pixels > MAX_REQUEST_PIXELS:
            raise RequestError(
                f"the request's pictures have {self.pixels} pixels; expected at most {MAX_REQUEST_PIXELS}"
            )

    def _too_many_bytes(self, found: str) -> str:
        limit = f"{self.max_raw_bytes} ({self.max_raw_bytes / (1 << 20):g} MiB, --max-raw-mb)"
        return f"the request has {found} bytes of raw pixels; expected at most {limit}"
