"""Where `flm watch` gets its frames."""

import math
import os
import stat
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import TYPE_CHECKING

import click
import numpy as np
from numpy.typing import NDArray

from flm_plugins.base import RequestError

from ..media.video import require_pyav
from .content import MAX_SENT_PIXELS

if TYPE_CHECKING:
    from ..media.track import Track

_MAX_PAUSE_SECONDS = 4
_AWAY_SECONDS = 5


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: NDArray[np.uint8]
    position: float
    """Seconds since the start of the source."""
    arrived: float = field(default_factory=time.monotonic)
    after_gap: bool = False
    """The source had been away for long enough that this begins a new window."""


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
    require_pyav()
    try:
        yield from _recorded(source, fps, live) if is_regular_file(source) else _streamed(source, fps, live)
    except RequestError as error:
        raise click.ClickException(f"The source cannot be read: {error}.") from None


def _recorded(path: str, fps: float, live: bool) -> Iterator[Frame]:
    """A recording is live when it is played at its own speed."""
    from ..media.recording import Reading, open_recording

    recording = open_recording(os.path.abspath(path), Reading(MAX_SENT_PIXELS, _warn))  # noqa: PTH100
    count, began = math.ceil(recording.duration * fps - 1e-6), time.monotonic()
    moments = recording.times() if recording.frames < count else (index / fps for index in range(count))
    for position, pixels in recording.at(moments):
        time.sleep(max(0.0, began + position - time.monotonic()) if live else 0)
        yield Frame(pixels, position, min(began + position, time.monotonic()) if live else time.monotonic())


def _streamed(source: str, fps: float, live: bool) -> Iterator[Frame]:
    """A live stream that has once given a frame is opened again whenever it breaks."""
    from ..media.track import Track

    first, last, pause, reconnect = None, None, 0.0, live and "://" in source
    while True:
        try:
            opened, offset, reopened = time.monotonic(), 0.0, last is not None
            with Track(source, live=live) as track:
                is_recording = bool(track.stated_duration) and not track.clockless
                for frame in _sample(track, fps, opened if live else None, is_recording):
                    first, pause = first or frame, 0.0
                    if last and reopened:  # The last connection may have run ahead of the clock.
                        position = max(frame.arrived - first.arrived, last.position + 1 / fps)
                        offset, reopened = position - frame.position, False
                    away = frame.arrived - last.arrived if last and live else 0.0
                    if after_gap := away > max(_AWAY_SECONDS, 3 / fps):
                        _warn(f"The source is back after {away:.0f} s. A new window begins.")
                    yield (last := replace(frame, position=frame.position + offset, after_gap=after_gap))
            if first and not track.broken_off and (is_recording or not reconnect):
                return
            problem = track.broken_off or ("it ended" if first else "it has no frames")
        except RequestError as error:
            problem = str(error)
        if first is None or not reconnect:
            raise RequestError(problem)
        pause = min(_MAX_PAUSE_SECONDS, 2 * pause or 0.5)
        _warn(f"Lost the source ({problem}); reconnecting in {pause:g} s.")
        time.sleep(pause)


def _sample(track: "Track", fps: float, opened: float | None, is_recording: bool) -> Iterator[Frame]:
    """`opened` is when a live source was asked for. Frames that then lay in a buffer have arrived earlier."""
    pace, start, previous = Pace(fps), None, None
    epoch = opened  # When the stream's first packet would have arrived, by its clock.
    asked = time.monotonic()
    for stamp, packet in chain(track.packets(), [(None, None)]):
        now = time.monotonic()
        if stamp is not None:
            start = stamp if start is None else start
            caught_up = previous is not None and now - asked > max(0.005, (stamp - previous) / 2)
            if epoch is not None and not is_recording and (caught_up or track.clockless):
                epoch = now - (stamp - start)
            previous = stamp
        for shown_at, frame in track.decode(packet):
            position = max(0.0, shown_at - (start or 0))
            if pace.takes(position):
                if frame.is_corrupt or (track.damaged and not frame.key_frame):
                    _warn(f"The picture at {position:.1f} s is damaged: it may be smeared.")
                if epoch is not None and is_recording:
                    time.sleep(max(0.0, epoch + position - time.monotonic()))
                arrived = min(time.monotonic(), math.inf if epoch is None else epoch + position)
                yield Frame(track.pixels_of(frame, MAX_SENT_PIXELS), position, arrived)
        asked = time.monotonic()
    if previous is not None and (shortfall := track.shortfall(start or 0, previous + track.period)):
        _warn(shortfall)


def _warn(message: str) -> None:
    click.echo(message, err=True)
