"""A window that slides along frames."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Window(NamedTuple, Generic[T]):
    frames: list[T]
    dropped: int = 0
    """Frames since the previous window that are in neither."""


def every_window(frames: Iterable[T], size: int, step: int) -> Iterator[Window[T]]:
    """For a recording, which can wait: the first full window, one every `step` frames, and then the tail."""
    window: deque[T] = deque(maxlen=size)
    due, new = size, 0
    for frame in frames:
        window.append(frame)
        new += 1
        if new == due:
            yield Window(list(window), max(0, new - size))
            due, new = step, 0
    if new:
        yield Window(list(window), max(0, new - size))


class KeyFrames(Generic[T]):
    """Tells which key frame a window should name, so that the server finds its earlier frames cached."""

    def __init__(self) -> None:
        self._of: dict[T, T] = {}

    def for_window(self, frames: Sequence[T]) -> T | None:
        """The one that its first frame had, or else the latest."""
        return self._of.get(frames[0]) or next(reversed(self._of.values()), None)

    def note(self, frames: Sequence[T], indices: Sequence[int | None]) -> None:
        """`indices` is the reply's `key_frames`."""
        named = self.for_window(frames) or frames[0]
        self._of = {f: named if i is None else frames[i] for f, i in zip(frames, indices, strict=False)}


class LatestWindows(Generic[T]):
    """For a live source, which cannot wait. A thread keeps reading it, and the oldest frames fall out."""

    def __init__(
        self, frames: Iterable[T], size: int, step: int, follows_gap: Callable[[T], object] = lambda _: False
    ) -> None:
        """A frame that `follows_gap` shares no window with earlier ones."""
        self._frames, self._step, self._follows_gap = frames, step, follows_gap
        self._changed = threading.Condition()  # Guards the four below, which both threads use.
        self._window: deque[T] = deque(maxlen=size)
        self._new = 0
        self._ended = False
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Window[T]]:
        threading.Thread(target=self._read, name="source", daemon=True).start()
        while True:
            with self._changed:
                # The timeout lets Ctrl+C through on Windows.
                if not self._changed.wait_for(lambda: self._new >= self._step or self._ended, timeout=1):
                    continue
                frames, new, self._new = list(self._window), self._new, 0
            if not new:
                break
            yield Window(frames, max(0, new - len(frames)))
        if self._error:
            raise self._error

    def _read(self) -> None:
        try:
            for frame in self._frames:
                with self._changed:
                    if self._follows_gap(frame):
                        self._window.clear()
                    self._window.append(frame)
                    self._new += 1
                    self._changed.notify()
        except Exception as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify()
