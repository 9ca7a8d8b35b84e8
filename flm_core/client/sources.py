"""Where `flm watch` and `flm scan` get their frames."""

import math
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, count
from typing import TYPE_CHECKING, Any, Self

import click
import numpy as np
from numpy.typing import NDArray

from flm_plugins.base import RequestError
from flm_plugins.base.change import Sketch, sketch

from ..media.video import require_pyav
from .content import MAX_SENT_PIXELS
from .zone import Zone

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
    received: float = field(default_factory=time.monotonic)
    """When it was decoded, which is later than it `arrived` if it lay in a buffer."""

    @cached_property
    def sketch(self) -> Sketch:
        return sketch(self.pixels)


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


def away_seconds(fps: float) -> float:
    """A live source that gives no frame for this long has gone away."""
    return max(_AWAY_SECONDS, 3 / fps)


@dataclass(frozen=True)
class Feed:
    """A source, and how to take frames from it."""

    source: str
    fps: float | None
    """None takes every frame of standard input, and one a second of anything else."""
    live: bool = False
    size: tuple[int, int] | None = None
    """(width, height) of raw frames on standard input."""
    zone: Zone = field(default_factory=Zone)
    warn: Callable[[str], None] = partial(click.echo, err=True)  # noqa: RUF009
    patient: bool = False
    """A live stream that is away at the start is waited for."""

    @classmethod
    def of(cls, source: str, fps: float | None, live: bool | None, **fields: Any) -> Self:
        """Unless `live` says, all but files are."""
        return cls(source, fps, not is_regular_file(source) if live is None else live, **fields)

    def frames(self) -> Iterator[Frame]:
        if self.size:
            yield from self._raw(*self.size)
            return
        require_pyav()
        try:
            yield from self.recording()[1] if is_regular_file(self.source) else self._streamed()
        except RequestError as error:
            raise click.ClickException(f"The source cannot be read: {error}.") from None

    def recording(self) -> tuple[float, Iterator[Frame]]:
        """A file's duration and frames. It is live when it is played at its own speed."""
        require_pyav()
        from ..media.recording import Reading, open_recording

        recording = open_recording(os.path.abspath(self.source), Reading(self._max_pixels, self.warn))  # noqa: PTH100
        fps, live = self.fps or 1, self.live
        count, began = max(1, math.ceil(recording.duration * fps - 1e-6)), time.monotonic()
        moments = recording.times() if recording.frames < count else (index / fps for index in range(count))

        def frames() -> Iterator[Frame]:
            for position, pixels in recording.sample(moments):
                time.sleep(max(0.0, began + position - time.monotonic()) if live else 0)
                arrived = min(began + position if live else math.inf, time.monotonic())
                yield Frame(self.zone.crop(pixels), position, arrived)

        return recording.duration, frames()

    @property
    def _max_pixels(self) -> int:
        """A zone keeps as many pixels as a whole frame would."""
        return round(MAX_SENT_PIXELS / self.zone.share)

    def _raw(self, width: int, height: int) -> Iterator[Frame]:
        """Raw frames carry no time: live ones are timed as they arrive, and others by `fps`."""
        size, pace, started = width * height * 3, Pace(self.fps or 1), None
        # A reader of its own, because Python aborts at exit if a thread is waiting on `sys.stdin`.
        with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
            for number in count():
                data = pipe.read(size)
                if len(data) < size:
                    break
                started = started or time.monotonic()
                seconds = max(0.0, time.monotonic() - started) if self.live else number / (self.fps or 1)
                if self.fps is None or pace.takes(seconds):
                    yield Frame(
                        self.zone.crop(np.frombuffer(data, np.uint8).reshape(height, width, 3)), seconds
                    )
        if data:
            raise click.ClickException(
                f"The input ended {len(data)} bytes into a frame of {size}. "
                f"Is it rgb24, and {width}x{height}?"
            )

    def _streamed(self) -> Iterator[Frame]:
        """A live stream that has once given a frame is opened again whenever it breaks."""
        from ..media.track import Track

        fps, live = self.fps or 1, self.live
        first, last, pause, reconnect, reported = None, None, 0.0, live and "://" in self.source, None
        while True:
            try:
                opened, offset, reopened = time.monotonic(), 0.0, last is not None
                with Track(self.source, live=live) as track:
                    is_recording = bool(track.stated_duration) and not track.clockless
                    for frame in self._sample(track, opened if live else None, is_recording):
                        first, pause, reported = first or frame, 0.0, None
                        if last and reopened:  # The last connection may have run ahead of the clock.
                            position = max(frame.arrived - first.arrived, last.position + 1 / fps)
                            offset, reopened = position - frame.position, False
                        away = frame.arrived - last.arrived if last and live else 0.0
                        if after_gap := away > away_seconds(fps):
                            self.warn(f"The source is back after {away:.0f} s.")
                        yield (last := replace(frame, position=frame.position + offset, after_gap=after_gap))
                if first and not track.broken_off and (is_recording or not reconnect):
                    return
                problem = track.broken_off or ("it ended" if first else "it has no frames")
            except RequestError as error:
                problem = str(error)
            if not reconnect or (first is None and not self.patient):
                raise RequestError(problem)
            if problem != reported:
                self.warn(f"Lost the source ({problem}); reconnecting.")
            pause, reported = min(_MAX_PAUSE_SECONDS, 2 * pause or 0.5), problem
            time.sleep(pause)

    def _sample(self, track: "Track", opened: float | None, is_recording: bool) -> Iterator[Frame]:
        """`opened` is when a live source was asked for. Frames that then lay in a buffer arrived earlier."""
        pace, start, previous = Pace(self.fps or 1), None, None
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
                        self.warn(f"The picture at {position:.1f} s is damaged: it may be smeared.")
                    if epoch is not None and is_recording:
                        time.sleep(max(0.0, epoch + position - time.monotonic()))
                    arrived = min(time.monotonic(), math.inf if epoch is None else epoch + position)
                    yield Frame(self.zone.crop(track.pixels_of(frame, self._max_pixels)), position, arrived)
            asked = time.monotonic()
        if previous is not None and (shortfall := track.shortfall(start or 0, previous + track.period)):
            self.warn(shortfall)
