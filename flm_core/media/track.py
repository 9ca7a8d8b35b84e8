"""The video track of a file or a stream: its packets on a steady clock, and their frames. Needs PyAV."""

import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn, Self

import av

from flm_plugins.base import RequestError

from .limits import MAX_PICTURE_PIXELS
from .video_frame import Pixels, display_size, shown

Packet = av.Packet
Source = BinaryIO | str
"""A name is the user's own, and may be anything that FFmpeg opens. Open bytes may be a stranger's."""

STALL_SECONDS = 10
_JUMP_SECONDS = 10
"""FFmpeg's own threshold: in a format whose clock may be reset, a longer gap is not a held frame."""
_TICKS = 1_000_000

# Playlists (hls, dash, concat) and the like are left out, since they name other files and addresses.
_SELF_CONTAINED = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,ogg,asf,dhav,mxf,nut,gif,apng,"
    "h264,hevc,m4v,ivf,obu,yuv4mpegpipe,mjpeg,mpjpeg,jpeg_pipe"
)
_CLOCKLESS = {"mjpeg", "mpjpeg", "jpeg_pipe", "h264", "hevc", "m4v", "mpegvideo", "obu"}
_STAMPED_IN_FILE_ORDER = {"avi", "asf", "mpeg", *_CLOCKLESS}
_KNOWS_ITS_DURATION = {"mov", "matroska", "avi", "flv", "asf"}
_FRAMING_BYTES = 128
"""More than a container puts between two packets."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own decoders ignore WebM's transparency."""
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp"}  # UDP loses packets whenever the model keeps the CPU busy.
_LIVE_OPTIONS = {
    "analyzeduration": str(_TICKS),  # Frames that arrive while FFmpeg studies the stream are late.
    "fpsprobesize": "0",
}


class Track:
    def __init__(self, source: Source, *, live: bool = False) -> None:
        self._container = _open(source, live)
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.cctx or not (live or stream.cctx.width):
            self._container.close()
            which = f" that can be decoded, of up to {MAX_PICTURE_PIXELS} pixels" if stream else ""
            raise RequestError(f"found no video track{which}")
        self.stream, self._live = stream, live
        self.format = self._container.format.name.partition(",")[0]
        start, duration = self._container.start_time, self._container.duration
        self.start = None if start is None else start / av.time_base
        """Of the earliest track."""
        self.tick = float(stream.time_base or 0)
        self.stated_duration = (
            stream.frames * self.tick if self.format == "avi" else (duration or 0) / av.time_base
        )
        """For AVI, FFmpeg's own figure is shortened to suit the file's size."""
        self.size = stream.cctx.width, stream.cctx.height
        self.period = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self.clockless = self.format in _CLOCKLESS
        """Its frames are then timed by arrival if it is live, and otherwise by its frame rate."""
        may_reset = self._container.format.flags & av.format.Flags.ts_discont.value
        self._resets = bool(may_reset) or self.format in ("dhav", "rtsp")
        self.in_order = self.format not in _STAMPED_IN_FILE_ORDER or not stream.cctx.has_b_frames
        """Whether a packet's time is that of its own frame. If not, only decoding from the start tells."""
        self.jumped = self.damaged = False
        """Whether the clock has been mended; whether anything since the last key frame was broken."""
        self.broken_off: str | None = None
        self.lost_at: float | None = None
        """Where the demuxer first passed over frames that it could not read, if there was no seek."""
        self._passed_over = False
        self._end = 0.0
        """Of every track's packets so far, on the file's own clock."""

        self._codec: Any = stream.cctx
        self._has_alpha = stream.metadata.get("alpha_mode", stream.metadata.get("ALPHA_MODE")) == "1"
        if self._has_alpha:
            self._codec = av.CodecContext.create(_ALPHA_DECODERS.get(self._codec.name, self._codec.name), "r")
        self._codec.options = {"max_pixels": str(MAX_PICTURE_PIXELS)}
        # Each frame thread delays a live frame by one more, and holds pictures of its own.
        self._codec.thread_type = (
            "SLICE" if live or stream.cctx.width * stream.cctx.height > 1 << 24 else "AUTO"
        )
        self._undecoded: deque[float] = deque(maxlen=64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def packets(self) -> Iterator[tuple[float, "Packet[Any]"]]:
        """In the file's order, with their times. Where the clock jumps, time goes on as a player's does."""
        offset, previous, step = 0.0, None, self.period
        for packet in self._demux():
            stamp = packet.pts if packet.dts is None else packet.dts
            if self.clockless and self._live:
                now = shown_at = time.monotonic()
            elif self.clockless or stamp is None:
                now = shown_at = 0.0 if previous is None else previous + step
                step = (packet.duration or 0) * self.tick or self.period
            else:
                if self._passed_over and previous is not None:
                    offset = self._after_hole(packet, stamp, offset, previous, step)
                now = stamp * self.tick + offset
                if previous is not None and packet.dts is not None:
                    if now < previous - 0.1 or (self._resets and now > previous + _JUMP_SECONDS + step):
                        offset, now, self.jumped = offset + previous + step - now, previous + step, True
                    step = now - previous if now > previous else step
                stamped = packet.pts is not None and self.format not in _STAMPED_IN_FILE_ORDER
                shown_at = (packet.pts or 0) * self.tick + offset if stamped else now
            if packet.dts is not None or packet.pts is None or self.clockless:
                previous = now
            packet.pts = round(shown_at * _TICKS)
            yield shown_at, packet

    def decode(self, packet: "Packet[Any] | None") -> Iterator[tuple[float, av.VideoFrame]]:
        """The frames that are now complete, with their times; None gives the last. Damage is passed over."""
        if packet is not None:
            self._undecoded.append((packet.pts or 0) / _TICKS)
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            self.damaged, frames = True, []
        for frame in frames:
            earliest = self._undecoded.popleft() if len(self._undecoded) > 1 else self._undecoded[0]
            yield frame.pts / _TICKS if self.in_order and frame.pts is not None else earliest, frame
            self.damaged = frame.is_corrupt or (self.damaged and not frame.key_frame)

    def shortfall(self, first: float, end: float) -> str | None:
        """A warning, if the packets ran only from `first` to `end`, and the header promised more."""
        missing = self.stated_duration - max(end, self._end)
        if self.format in _KNOWS_ITS_DURATION and missing > 0.5 and not self.jumped:
            return f"The video is cut short: it ends at {end - first:.1f} s of {self.stated_duration:.1f} s."
        return None

    def restart(self) -> None:
        """Before decoding from another key frame."""
        self._codec.flush_buffers()
        self.damaged = False

    def whole_index(self) -> Any:
        """The index of an MP4 or MOV, if it lists every frame and the file has them all. Otherwise None."""
        entries = self.stream.index_entries
        listed = self.format == "mov" and 0 < self.stream.frames == len(entries)
        return (
            entries if listed and entries[-1].pos + entries[-1].size <= (self._container.size or 0) else None
        )

    def seek(self, seconds: float, packet: "Packet[Any]") -> None:
        """Skip to the last key frame before `seconds`, if the file's index has one after this packet."""
        entries, target = self.stream.index_entries, int(seconds / self.tick)
        index = entries.search_timestamp(target, backward=True)
        if index >= 0 and packet.dts is not None and entries[index].timestamp > packet.dts + 1 / self.tick:
            with suppress(av.FFmpegError):
                self._container.seek(target, stream=self.stream)

    def load_index(self) -> None:
        """Before the first packet. Matroska's index is only read at a seek."""
        with suppress(av.FFmpegError):
            self._container.seek(self.stream.start_time or 0, stream=self.stream)

    def size_of(self, frame: av.VideoFrame | None, max_pixels: int) -> tuple[int, int]:
        """(width, height) as it is shown, before any rotation. None stands for the first frame."""
        size = (frame.width, frame.height) if frame else self.size
        aspect = (self.stream if size == self.size else self._codec).sample_aspect_ratio
        return display_size(*size, aspect, max_pixels)

    def pixels_of(self, frame: av.VideoFrame, max_pixels: int) -> Pixels:
        return shown(frame, self.size_of(frame, max_pixels))

    def _after_hole(
        self, packet: "Packet[Any]", stamp: int, offset: float, previous: float, step: float
    ) -> float:
        """The clock's offset after bytes that gave no packet. Notes whether frames went with them."""
        lost = False
        if self.format == "avi":  # FFmpeg times its frames by counting them, but the index knows better.
            entries: Any = self.stream.index_entries
            if index := bisect_right(entries, packet.pos or 0, key=lambda entry: entry.pos):
                entry, before = entries[index - 1], offset
                if (packet.pos or 0) - entry.pos <= 8:
                    offset = (entry.timestamp - stamp) * self.tick
                lost = offset > before
        elif self.format == "matroska" and not self._has_alpha:  # Alpha lies beside its packet.
            lost = stamp * self.tick + offset - previous > 1.5 * step
        if lost and self.lost_at is None:
            self.lost_at = previous + step
        return offset

    def _demux(self) -> Iterator["Packet[Any]"]:
        read_to = 0
        try:
            for packet in self._container.demux():
                position = packet.pos or 0
                self._passed_over |= position > read_to + _FRAMING_BYTES
                read_to = max(read_to, position) + packet.size
                if packet.pts is not None:
                    end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                    self._end = max(self._end, end)
                if packet.size and packet.stream_index == self.stream.index:
                    yield packet
                    self._passed_over = False
        except (av.FFmpegError, IndexError) as error:
            self.broken_off = reason_of(error)


def reason_of(error: Exception) -> str:
    """Not the whole error, since an address in it may hold a password."""
    return getattr(error, "strerror", None) or type(error).__name__


def _open(source: Source, live: bool) -> av.container.InputContainer:
    options = {"max_pixels": str(MAX_PICTURE_PIXELS)}  # Probing decodes a few frames.
    try:
        if isinstance(source, str):
            own = _RTSP_OPTIONS if source.lower().startswith("rtsp") else {}  # PyAV warns of unused ones.
            more = _LIVE_OPTIONS | own if live else {}
            return av.open(
                source,
                "r",
                options=options,
                container_options=more,
                timeout=STALL_SECONDS,
            )
        source.seek(0)
        limits = {"format_whitelist": _SELF_CONTAINED, "protocol_whitelist": "none"}
        return av.open(
            source,
            "r",
            options=options,
            container_options=limits,
            io_open=_refuse_to_open,
        )
    except (av.FFmpegError, ValueError, OSError) as error:
        if isinstance(source, str) and ("://" in source or isinstance(error, OSError)):
            hint = "; %-encode any / # ? in a password" * ("@" in source and isinstance(error, ValueError))
            raise RequestError(f"it cannot be opened ({reason_of(error)}){hint}") from None
        expected = "; expected a whole MP4, MOV, WebM, MKV, AVI, MPEG-TS or GIF file" * isinstance(
            error, ValueError | EOFError
        )
        raise RequestError(f"the video cannot be decoded ({reason_of(error)}){expected}") from None


def _refuse_to_open(*_: object) -> NoReturn:
    raise RequestError("the video refers to another file; expected one that is self-contained")
