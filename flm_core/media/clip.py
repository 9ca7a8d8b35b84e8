"""A video file in memory: indexed without decoding, then decoded only where it must be. Needs PyAV."""

import io
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import NoReturn

import av
import numpy as np
from numpy.typing import NDArray

from flm_plugins.base import RequestError

from .limits import MAX_PICTURE_PIXELS, check_picture_size
from .video_frame import display_size, upright_rgb

MAX_PACKETS = 200_000  # nearly two hours at 30 frames a second
MAX_KEPT_PIXELS = 1280 * 720  # A frame is one view, and no model's view is larger.

# Self-contained formats only. Playlists (hls, dash, concat) and the like name other files and addresses.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,ogg,asf,gif,apng,h264,hevc,m4v,ivf,mjpeg,jpeg_pipe"
_DECODER_OPTIONS = {"max_pixels": str(MAX_PICTURE_PIXELS)}


class Clip:
    """Frames are numbered in the order that they are shown."""

    def __init__(self, data: bytes) -> None:
        with _explain_failure():
            self._container = av.open(
                io.BytesIO(data),
                "r",
                options=_DECODER_OPTIONS,
                container_options={"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"},
                io_open=_refuse_to_open,
                metadata_errors="replace",
            )
            stream = self._container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None or not stream.width:
                raise RequestError("the file has no video track that can be decoded")
            check_picture_size(stream.width, stream.height)
            self._stream = stream
            self._frame_pixels = stream.width * stream.height
            self._packets = list(
                islice((p for p in self._container.demux(stream) if p.size), MAX_PACKETS + 1)
            )
        if len(self._packets) > MAX_PACKETS:
            raise RequestError(f"the video has more than {MAX_PACKETS} frames; send a shorter clip")
        self.kept_size = display_size(stream, MAX_KEPT_PIXELS)
        self._index()

    def _index(self) -> None:
        stream, packets = self._stream, self._packets
        period = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        times = [float(p.pts * stream.time_base) for p in packets if p.pts is not None and stream.time_base]
        if len(set(times)) < len(packets):  # A bare stream has no clock.
            times = [number * period for number in range(len(packets))]
        # A clip that was trimmed without encoding it again begins with frames that are decoded and not shown.
        self._times = sorted(
            time for time, packet in zip(times, packets, strict=True) if not packet.is_discard
        )
        if not self._times:
            raise RequestError("the video has no frames")
        self._seconds = self._times[-1] - self._times[0] + period
        # (frame number, packet number) of each place where decoding can begin
        keys = [
            (bisect_left(self._times, times[n]), n) for n, packet in enumerate(packets) if packet.is_keyframe
        ]
        self._starts = sorted(keys) if keys and min(keys)[0] == 0 else [(0, 0), *sorted(keys)]

    def count(self, fps: float | None, max_frames: int | None) -> int:
        at_rate = math.inf if fps is None else self._seconds * fps
        return max(1, round(min(at_rate, max_frames or math.inf, len(self._times))))

    def spread(self, count: int) -> list[int]:
        """The frames on show in the middle of `count` equal spans of time."""
        if count == len(self._times):
            return list(range(count))
        moments = (self._times[0] + (span + 0.5) * self._seconds / count for span in range(count))
        return [bisect_right(self._times, moment + 1e-6) - 1 for moment in moments]

    def pixels_to_decode(self, chosen: Sequence[int]) -> int:
        return self._frame_pixels * sum(numbers[-1] - start[0] + 1 for start, numbers in self._runs(chosen))

    def decode(self, chosen: Sequence[int]) -> list[NDArray[np.uint8]]:
        pictures = []
        with _explain_failure(), self._container:
            # The budget paid for the size in the header, so a stream may not grow far past it. Decoders pad rows.
            limit = 2 * (self._stream.width + 128) * (self._stream.height + 128)
            self._stream.codec_context.options = {"max_pixels": str(limit)}
            for (first, packet), numbers in self._runs(chosen):
                frames = islice(self._frames_from(packet), numbers[-1] - first + 1)
                for number, frame in enumerate(frames, first):
                    if number in numbers:
                        pictures += [upright_rgb(frame, self.kept_size)] * numbers.count(number)
        if not pictures:
            raise RequestError("the video has no frame that can be decoded")
        return pictures

    def _runs(self, chosen: Sequence[int]) -> Iterator[tuple[tuple[int, int], list[int]]]:
        """Group frames by the key frame that leads to them."""
        for key, numbers in groupby(chosen, lambda number: bisect_right(self._starts, (number, MAX_PACKETS))):
            yield self._starts[key - 1], list(numbers)

    def _frames_from(self, start: int) -> Iterator[av.VideoFrame]:
        decoder = self._stream.codec_context
        decoder.flush_buffers()
        for packet in islice(self._packets, start, None):
            yield from decoder.decode(packet)
        yield from decoder.decode(None)


def _refuse_to_open(*_: object) -> NoReturn:
    raise RequestError("the video refers to another file; expected one that is self-contained")


@contextmanager
def _explain_failure() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError, OSError, IndexError) as error:
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise RequestError(
            f"the video cannot be decoded ({reason}); expected a whole MP4, MOV, WebM, MKV, AVI, MPEG-TS or GIF file"
        ) from None
