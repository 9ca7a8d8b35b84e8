"""A video that can be read more than once: surveyed without decoding, and then decoded only where it must be.

Needs PyAV. Times are seconds from the start, as a player shows them.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from flm_plugins.base import RequestError

from .colour import as_viewed
from .image import explain_failure, identify
from .limits import check_picture_size
from .track import Packet, Source, Track
from .video_frame import Pixels, display_size

_EPSILON = 1e-5
_SPLICE_SECONDS = 0.5
_BACKLOG_BYTES = 32 << 20
_INDEXED = ("mov", "matroska", "avi")


@dataclass(frozen=True)
class Reading:
    """How to read a video, and whom to tell."""

    max_pixels: int
    """The area that larger frames are shrunk to."""
    warn: Callable[[str], None]
    """Told what was damaged or cut short."""
    spend: Callable[[int, int], None] = lambda packets, pixels: None
    """Told of packets surveyed and pixels decoded. It may raise, to stop the work."""


class Recording(ABC):
    duration: float
    frames: int
    size: tuple[int, int]
    """(width, height) of the first picture, before any rotation."""
    coded_area: int
    """Pixels in a frame before it is shrunk."""

    @abstractmethod
    def times(self) -> list[float]:
        """Of every frame. It reads the whole file again."""

    @abstractmethod
    def pixels_to_decode(self, moments: list[float]) -> int:
        """Roughly."""

    @abstractmethod
    def at(self, moments: Iterable[float]) -> Iterator[tuple[float, Pixels]]:
        """The picture on show at each moment, in order. One that cannot be had is warned of instead."""

    def sample(self, moments: Iterable[float]) -> Iterator[tuple[float, Pixels]]:
        """`at`, for a request: times are in whole milliseconds, and there must be at least one picture."""
        found = False
        for time, pixels in self.at(moments):
            found = True
            yield round(time, 3), pixels
        if not found:
            raise RequestError("the video has no frame that can be decoded")


def open_recording(source: Source, reading: Reading) -> Recording:
    with open(source, "rb") if isinstance(source, str) else nullcontext(source) as file:  # noqa: PTH123
        file.seek(0)
        head = file.read(12)
    if not head:
        raise RequestError("the video cannot be decoded: it is empty")
    return _Animation(source, reading) if head[8:] == b"WEBP" else _Movie(source, reading)


class _Movie(Recording):
    def __init__(self, source: Source, reading: Reading) -> None:
        self._source, self._reading = source, reading
        self._clock_stands = False
        with self._track() as track:
            check_picture_size(*track.size)
            self.size, self.coded_area = track.size_of(None, reading.max_pixels), math.prod(track.size)
            self._first, end = self._from_index(track) or self._survey(track)
        if self.frames > 2 and end - self._first < self.frames / 10_000:
            self._clock_stands = True
            with self._track() as track:
                self._first, end = self._survey(track)
        self._origin = self._first
        if (
            track.start is not None
            and track.in_order
            and not track.clockless
            and 0 < self._first - track.start < 60
        ):
            self._origin = track.start  # The sound starts first.
        self.duration = end - self._origin
        self._skips = track.in_order
        self._seeks = track.format in _INDEXED and not (track.jumped or track.clockless)

    def times(self) -> list[float]:
        with self._track() as track:
            return sorted({time - self._origin for time, packet in track.packets() if not packet.is_discard})

    def pixels_to_decode(self, moments: list[float]) -> int:
        share = (moments[-1] - moments[0] * self._skips) / self.duration
        from_key = (self.frames / max(1, self._keys) + 1) / 2
        frames = (
            min(len(moments) * from_key, share * self.frames + from_key)
            if self._skips
            else share * self.frames
        )
        return round(frames) * self.coded_area

    def at(self, moments: Iterable[float]) -> Iterator[tuple[float, Pixels]]:
        wanted = deque(moments)
        # A key frame may be only a recovery point, after which pictures take a while to be whole.
        for keys_back in (1, 3) if self._skips else (0,):
            if wanted:
                yield from self._read(wanted, keys_back)

    def _track(self) -> Track:
        track = Track(self._source)
        track.clockless |= self._clock_stands
        return track

    def _from_index(self, track: Track) -> tuple[float, float] | None:
        """A whole MP4 or MOV says in its header all that a survey would find."""
        stream, entries = track.stream, track.whole_index()
        if entries is None or stream.start_time is None or not stream.duration:
            return None
        self._reading.spend(stream.frames, 0)
        self.frames = sum(not entry.is_discard for entry in entries)
        self._keys = sum(entry.is_keyframe for entry in entries)
        return stream.start_time * track.tick, (stream.start_time + stream.duration) * track.tick

    def _survey(self, track: Track) -> tuple[float, float]:
        """When the first frame comes on, and the last goes off."""
        self.frames = self._keys = 0
        first, last, held = math.inf, -math.inf, 0.0
        corrupt: list[float] = []
        for time, packet in track.packets():
            self._reading.spend(1, 0)
            self._keys += packet.is_keyframe
            if packet.is_corrupt and len(corrupt) < 2:
                corrupt.append(time)
            elif packet.is_keyframe and corrupt and time - corrupt[-1] < _SPLICE_SECONDS:
                corrupt.pop()  # Where two recordings were joined, and nothing is lost.
            if not packet.is_discard:
                self.frames, first = self.frames + 1, min(first, time)
                if time >= last:
                    last, held = time, (packet.duration or 0) * track.tick
        if not self.frames:
            raise RequestError("the video has no frames")
        # Browsers' recordings give the last frame a millisecond, and AVI gives it one tick.
        if (held < 0.002 or track.format == "avi" or self._clock_stands) and self.frames > 1:
            held = min((last - first) / (self.frames - 1), 1)
        end = last + (held or track.period * (self.frames == 1))

        warn = self._reading.warn
        if track.lost_at is not None:
            warn(f"The video has lost data, first at {track.lost_at - first:.1f} s.")
        if track.broken_off:
            warn(f"The video breaks off at {end - first:.1f} s: {track.broken_off}.")
        elif shortfall := track.shortfall(first, end):
            warn(shortfall)
        elif track.format == "gif" and not _ends_a_gif(bytes(packet)):
            warn(f"The video is cut short or damaged at {end - first:.1f} s.")
        elif corrupt:
            where = "is cut short" if last - corrupt[0] < _SPLICE_SECONDS else "has lost data, first"
            warn(f"The video {where} at {max(0, corrupt[0] - first):.1f} s.")
        return first, end

    def _read(self, wanted: deque[float], keys_back: int) -> Iterator[tuple[float, Pixels]]:
        """Takes moments from `wanted`. It stops early at one that needs decoding from further back."""

        def due() -> float:
            return max(self._origin + wanted[0], self._first) + _EPSILON if wanted else -math.inf

        with self._track() as track:
            on_show, pixels, skipped = None, None, False
            for item in self._frames(track, due, keys_back):
                if item is None:
                    on_show, pixels, skipped = None, None, True
                    continue
                time, frame = item
                while wanted and due() < time:
                    if on_show is None and skipped and keys_back == 1:
                        return
                    moment = wanted.popleft()
                    if on_show is None:
                        self._reading.warn(f"No picture can be decoded at {moment:.1f} s, so it is left out.")
                        continue
                    if track.damaged:
                        self._reading.warn(
                            f"The picture at {moment:.1f} s is damaged: it may be smeared or stale."
                        )
                    pixels = track.pixels_of(on_show, self._reading.max_pixels) if pixels is None else pixels
                    yield moment, pixels
                if not wanted:
                    return
                on_show, pixels = frame, None

    def _frames(self, track: Track, due: Callable[[], float], keys_back: int) -> Iterator[Any]:
        """Timed frames, with None where some are skipped, and last the time infinity.

        Packets wait in a backlog until one passes `due`. Only its last `keys_back` groups are decoded.
        """
        backlog: deque[list[Packet[Any] | None]] = deque([[]])
        waiting, sought = 0, None
        if seeks := self._seeks and keys_back == 1:
            track.load_index()
        for time, packet in chain(track.packets(), [(math.inf, None)]):
            self._reading.spend(0, 0)
            early = packet is not None and keys_back > 0 and time <= due()
            if packet and early and packet.is_keyframe:
                backlog.append([])
                if len(backlog) > keys_back:
                    waiting -= sum(each.size for each in backlog.popleft() if each)
                    if time > self._first:
                        track.restart()
                        yield None
            backlog[-1].append(packet)
            waiting += packet.size if packet else 0
            if packet and early and seeks and sought != due():
                sought = due()
                track.seek(sought - 1, packet)  # The index has decoding times, which run a little ahead.
            if early and waiting < _BACKLOG_BYTES:
                continue
            for each in chain.from_iterable(backlog):
                self._reading.spend(0, 0)
                for item in track.decode(each):
                    self._reading.spend(0, item[1].width * item[1].height)
                    yield item
            backlog, waiting = deque([[]]), 0
        yield math.inf, None


def _ends_a_gif(packet: bytes) -> bool:
    """GIF states no length. FFmpeg's last packet is all that is left of it, even if that is many frames."""
    return packet.rstrip(b"\0\r\n ").endswith(b"\0;") and packet.count(b"\0\x21\xf9\x04") < 2


class _Animation(Recording):
    """Animated WebP, which FFmpeg cannot decode. A frame's time is only known once it has been."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self._reading = reading
        image = identify(source)
        if image is None:
            raise RequestError("the video cannot be decoded: it is a damaged WebP file")
        check_picture_size(*image.size)
        self._image: ImageFile.ImageFile = image
        self.coded_area = math.prod(image.size)
        self.size, self.frames = (
            display_size(*image.size, 1, reading.max_pixels),
            getattr(image, "n_frames", 1),
        )
        reading.spend(self.frames, 0)
        # Browsers show a frame that asks for 10 ms or less for 100.
        stated = [self._frame(number).info.get("duration", 0) for number in range(self.frames)]
        *self._times, self.duration = (
            np.cumsum([0, *(ms if ms > 10 else 100 for ms in stated)]) / 1000
        ).tolist()

    def times(self) -> list[float]:
        return list(self._times)

    def pixels_to_decode(self, moments: list[float]) -> int:
        return self.frames * self.coded_area

    def at(self, moments: Iterable[float]) -> Iterator[tuple[float, Pixels]]:
        for moment in moments:
            frame = self._frame(int(np.searchsorted(self._times, moment + _EPSILON)) - 1)
            image = Image.fromarray(as_viewed(frame.copy()))
            yield moment, np.asarray(image.resize(self.size, Image.Resampling.BICUBIC))

    def _frame(self, number: int) -> Image.Image:
        self._reading.spend(0, self.coded_area)
        with explain_failure():
            self._image.seek(number)
            self._image.load()
        return self._image
