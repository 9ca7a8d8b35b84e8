"""Where `flm watch` gets its frames."""

import math
import os
import stat
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING

import click
import numpy as np
from numpy.typing import NDArray

from ..media.video import require_pyav
from .content import MAX_FRAME_PIXELS

if TYPE_CHECKING:
    from av.container import InputContainer

_STALL_SECONDS = 10
_MAX_PAUSE_SECONDS = 10


@dataclass(frozen=True)
class Frame:
    pixels: NDArray[np.uint8]
    position: float
    """Seconds since the start of the source."""
    arrived: float = field(default_factory=time.monotonic)


class Pace:
    """Picks the first frame in each 1/fps of a second."""

    def __init__(self, fps: float) -> None:
        self._fps, self._last_slot = fps, -1

    def takes(self, seconds: float) -> bool:
        previous, self._last_slot = self._last_slot, math.floor(seconds * self._fps + 1e-6)
        return self._last_slot != previous


def is_regular_file(source: str) -> bool:
    try:
        return stat.S_ISREG(os.stat(sys.stdin.fileno() if source == "-" else source).st_mode)  # noqa: PTH116
    except OSError:
        return False


def raw_frames(width: int, height: int, fps: float | None, live: bool) -> Iterator[Frame]:
    """Standard input. Raw frames carry no time: live ones are timed as they arrive, and others by `fps`."""
    size, pace, started = width * height * 3, Pace(fps or 1), None
    # A reader of its own, because Python aborts at exit if a thread is waiting on `sys.stdin`.
    with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
        for number in count():
            data = pipe.read(size)
            if len(data) < size:
                break
            started = started or time.monotonic()
            seconds = max(0.0, time.monotonic() - started) if live else number / (fps or 1)
            if fps is None or pace.takes(seconds):
                yield Frame(np.frombuffer(data, np.uint8).reshape(height, width, 3), seconds)
    if data:
        raise click.ClickException(
            f"The input ended {len(data)} bytes into a frame of {size}. Is it rgb24, and {width}x{height}?"
        )


def video_frames(source: str, fps: float, live: bool) -> Iterator[Frame]:
    """A file or a stream. A stream that has once given a frame is opened again whenever it breaks."""
    require_pyav()
    import av

    first_frame_at, pause, reconnect = None, 0.0, live and "://" in source
    while True:
        problem = "it has no frames" if first_frame_at is None else "it ended"
        try:
            # RTSP over UDP loses packets, and so smears frames, whenever the model keeps the CPU busy.
            options = {"rtsp_transport": "tcp"}
            with av.open(source, options=options, timeout=_STALL_SECONDS, metadata_errors="replace") as video:
                offset = 0.0 if first_frame_at is None else time.monotonic() - first_frame_at
                for frame in _sample(video, fps, offset):
                    first_frame_at, pause = first_frame_at or frame.arrived, 0.0
                    if live and video.duration:  # A recording is live when it is played at its own speed.
                        time.sleep(max(0.0, first_frame_at + frame.position - time.monotonic()))
                        frame = Frame(frame.pixels, frame.position)
                    yield frame
                if first_frame_at and (video.duration or not reconnect):  # Only a recording has a duration.
                    return
        except av.FFmpegError as error:
            problem = error.strerror or "it failed"  # Not the whole error: the address may hold a password.
        if first_frame_at is None or not reconnect:
            raise click.ClickException(f"The source cannot be read: {problem}.")
        pause = min(_MAX_PAUSE_SECONDS, 2 * pause or 0.5)
        click.echo(f"Lost the source ({problem}); reconnecting in {pause:g} s.", err=True)
        time.sleep(pause)


def _sample(video: "InputContainer", fps: float, offset: float) -> Iterator[Frame]:
    import av

    from ..media.video_frame import decode_packet, display_size, upright_rgb

    stream = video.streams.best("video")
    if not isinstance(stream, av.VideoStream):
        return
    pace, period, start, number = Pace(fps), 1 / float(stream.guessed_rate or 25), None, count()
    for packet in video.demux(stream):
        for frame in decode_packet(stream, packet):
            stamp = next(number) * period if frame.pts is None else frame.time
            start = stamp if start is None else start
            if pace.takes(stamp - start):
                size = display_size(frame.width, frame.height, stream.sample_aspect_ratio, MAX_FRAME_PIXELS)
                yield Frame(upright_rgb(frame, size), offset + stamp - start)
