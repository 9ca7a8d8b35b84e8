"""Which frames are worth asking about. The last answer stands for the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from flm_plugins.base.change import changes

from .sources import Frame

REFRESH_SECONDS = 60
"""A change too slow or faint to be seen still gets its answer this often."""


class Urgency(IntEnum):
    STILL = 0
    REFRESH = 1
    CHANGED = 2


class Gate:
    """Compares frames with the one that was last asked about, by the tower's own test of change."""

    def __init__(self) -> None:
        self._asked: Frame | None = None
        self._saw_motion = False

    def urgency(self, frames: Sequence[Frame]) -> Urgency:
        if self._asked is None or self._saw_motion or any(map(self._differs, frames)):
            return Urgency.CHANGED
        # A refresh that has waited a further minute behind busy cameras waits no longer.
        return Urgency(min(2, max(0, int((frames[-1].position - self._asked.position) // REFRESH_SECONDS))))

    def note_asked(self, frames: Sequence[Frame]) -> None:
        """An answer about frames that differ cannot stand for frames that do not."""
        self._asked = frames[-1]
        self._saw_motion = any(map(self._differs, frames[:-1]))

    def _differs(self, frame: Frame) -> bool:
        assert self._asked
        same_size = frame.pixels.shape == self._asked.pixels.shape
        return not same_size or bool(changes(self._asked.sketch, frame.sketch).any())


@dataclass
class Savings:
    """How many samples went which way."""

    asked: int = 0
    still: int = 0
    dropped: int = 0

    def told(self, noun: str) -> str:
        total = self.asked + self.still + self.dropped
        dropped = f", and dropped {self.dropped} to keep up" * bool(self.dropped)
        skipped = f"skipped {self.still} ({self.still / max(1, total):.0%}) as still"
        return f"Asked about {self.asked} of {total} {noun}; {skipped}{dropped}."
