"""A video file, indexed without decoding and then decoded only where it must be. Needs PyAV."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import BinaryIO, NamedTuple, NoReturn

import av

from flm_plugins.base import RequestError

from .limits import MAX_PICTURE_PIXELS, MAX_VIDEO_PACKETS, check_picture_size
from .video_frame import Pixels, decode_packet, display_size, upright_rgb

DEFAULT_FPS = 2.0
DEFAULT_MAX_FRAMES = 16
_MAX_HIDDEN_FRAMES = 600

# Self-contained formats only. Playlists (hls, dash, concat) and the like name other files and addresses.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,ogg,asf,gif,apng,h264,hevc,m4v,ivf,mjpeg,jpeg_pipe"


class _KeyFrame(NamedTuple):
    frame: int
    """Its number in the order of showing, which is how this module numbers frames."""
    packet: int
    """Its number in the order of the file."""


class Clip:
    def __init__(self, file: BinaryIO, max_pixels: int) -> None:
        """`max_pixels` is the area that larger frames are shrunk to."""
        self._file = file
        with self._demux(MAX_PICTURE_PIXELS) as (stream, packets):
            check_picture_size(stream.width, stream.height)
            self._coded_size = stream.width, stream.height
            self.size = display_size(*self._coded_size, stream.sample_aspect_ratio, max_pixels)
            """(width, height) of the pictures, before any rotation."""
            self._tick = float(stream.time_base or 0)
            period = 1 / float(stream.guessed_rate or stream.average_rate or 25)
            index = [(p.pts, p.is_keyframe, p.is_discard) for p in islice(packets, MAX_VIDEO_PACKETS + 1)]
            is_avi = stream.container.format.name == "avi"
        self.packets = len(index)
        if self.packets > MAX_VIDEO_PACKETS:
            raise RequestError(f"the video has more than {MAX_VIDEO_PACKETS} frames; send a shorter clip")

        times = [pts * self._tick for pts, _, _ in index if pts is not None]
        stamped = len(set(times)) == len(index)
        if not stamped:  # A bare stream has no clock.
            times = [number * period for number in range(len(index))]
        self._trust_stamps = stamped and not is_avi  # AVI stamps frames in the file's order.
        # A clip that was trimmed without encoding it again begins with frames that are not shown.
        self._times = sorted(time for time, (_, _, hidden) in zip(times, index, strict=True) if not hidden)
        if not self._times:
            raise RequestError("the video has no frames")
        self._seconds = self._times[-1] - self._times[0] + period
        keys = (_KeyFrame(bisect_left(self._times, times[n]), n) for n, row in enumerate(index) if row[1])
        self._keys = sorted([_KeyFrame(0, 0), *keys])

    def count(self, fps: float | None, max_frames: int | None, room: int = DEFAULT_MAX_FRAMES) -> int:
        """`fps` frames a second, but at most `max_frames`. Given neither, a sample that fits `room`."""
        if fps is None and max_frames is None:
            fps, max_frames = DEFAULT_FPS, max(1, min(room, DEFAULT_MAX_FRAMES))
        at_rate = math.inf if fps is None else self._seconds * fps
        return max(1, round(min(at_rate, max_frames or math.inf, len(self._times))))

    def spread(self, count: int) -> list[int]:
        """The frames on show in the middle of `count` equal spans of time."""
        if count == len(self._times):
            return list(range(count))
        moments = (self._times[0] + (span + 0.5) * self._seconds / count for span in range(count))
        return [bisect_right(self._times, moment + 1e-6) - 1 for moment in moments]

    def pixels_to_decode(self, chosen: Sequence[int]) -> int:
        return math.prod(self._coded_size) * self._frames_to_decode(chosen)

    def decode(self, chosen: Sequence[int]) -> Iterator[Pixels]:
        """`chosen` is in order. Frames that a damaged or cut file lacks are left out."""
        wanted = deque(chosen)
        width, height = self._coded_size
        # The work was priced by the size in the header, so the stream may not grow far past it.
        with self._demux(4 * (width + 64) * (height + 64)) as (stream, packets):
            for number, frame in self._frames_toward(wanted, stream, packets):
                while wanted and wanted[0] <= number:
                    wanted.popleft()
                    yield upright_rgb(frame, self.size)
        if len(wanted) == len(chosen):
            raise RequestError("the video has no frame that can be decoded")

    def _frames_toward(
        self, wanted: deque[int], stream: av.VideoStream, packets: Iterator["av.Packet[av.VideoStream]"]
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Numbered frames, passing over the packets that the first of `wanted` does not depend on."""
        number = 0
        # A decoder holds a few frames back to reorder them. A file that needs more is not as priced.
        allowance = self._frames_to_decode(wanted) + 32 * len(wanted) + _MAX_HIDDEN_FRAMES
        for position, packet in enumerate(chain(packets, [None])):
            if not wanted or not allowance:
                return
            key = self._key_before(wanted[0])
            if position < key.packet:
                continue
            if position == key.packet:
                stream.codec_context.flush_buffers()
                number = key.frame
            allowance -= 1
            for frame in decode_packet(stream, packet):
                if self._trust_stamps and frame.pts is not None:
                    number = bisect_left(self._times, frame.pts * self._tick)
                yield number, frame
                number += 1

    def _frames_to_decode(self, chosen: Iterable[int]) -> int:
        last_after = {self._key_before(frame): frame for frame in chosen}
        return sum(last - key.frame + 1 for key, last in last_after.items())

    def _key_before(self, frame: int) -> _KeyFrame:
        return self._keys[bisect_right(self._keys, (frame, MAX_VIDEO_PACKETS)) - 1]

    @contextmanager
    def _demux(
        self, max_pixels: int
    ) -> Iterator[tuple[av.VideoStream, Iterator["av.Packet[av.VideoStream]"]]]:
        """Read the file from its start, holding one packet at a time."""
        self._file.seek(0)
        try:
            with av.open(
                self._file,
                "r",
                options={"max_pixels": str(max_pixels)},  # Probing decodes a few frames.
                container_options={"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"},
                io_open=_refuse_to_open,
                metadata_errors="replace",
            ) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream) or not stream.codec_context or not stream.width:
                    raise RequestError(
                        f"found no video track that can be decoded; "
                        f"expected one of at most {max_pixels} pixels"
                    )
                stream.codec_context.options = {"max_pixels": str(max_pixels)}
                yield stream, (packet for packet in container.demux(stream) if packet.size)
        except (av.FFmpegError, ValueError, OSError, IndexError) as error:
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise RequestError(
                f"the video cannot be decoded ({reason}); "
                "expected a whole MP4, MOV, WebM, MKV, AVI, MPEG-TS or GIF file"
            ) from None


def _refuse_to_open(*_: object) -> NoReturn:
    raise RequestError("the video refers to another file; expected one that is self-contained")
