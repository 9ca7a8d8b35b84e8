"""Who starts, who takes the next step, and with whom. It has no threads and reads no clock."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

MAX_RUNNING = 32
"""However little memory they take: a step grows longer with each, and each request has an HTTP thread."""
SHORT_TOKENS = 512


class Lane(Enum):
    """The lanes that have work share the time, in proportion to these values."""

    SHORTEST_PROMPT = 8
    """Questions overtake. Reading them first also fills the batch sooner."""
    ANSWERS = 2
    OLDEST_PROMPT = 1
    """In order of arrival, since taking turns would make a whole burst of clips finish too late."""


@dataclass(eq=False, kw_only=True)
class Task:
    """What the policy knows of one answer. Its owner keeps the fields up to date."""

    model: Hashable
    request: Hashable
    """Shared by the choices of one request."""
    state_bytes: int
    unread: int
    """Prompt tokens that are neither cached nor read."""
    prepared: bool = True
    reading: bool = True
    batches: bool = False


T = TypeVar("T", bound=Task)


class Policy(Generic[T]):
    def __init__(self, memory: int, models: int) -> None:
        """Running tasks may hold `memory` bytes between them, and use that many `models`."""
        self._memory, self._models = memory, models
        self.waiting: list[T] = []
        self.running: list[T] = []
        """Both in order of arrival."""
        self._long: T | None = None
        """The latest task to start with a long prompt."""
        self._last_steps: dict[T, int] = {}
        self._steps = 0
        # Start-time fair queueing: a lane's tag grows with the time that it uses, and the least goes next.
        self._tags: dict[Lane, float] = {}
        self._lane, self._clock = Lane.ANSWERS, 0.0

    def remove(self, task: T) -> None:
        (self.running if task in self.running else self.waiting).remove(task)
        self._last_steps.pop(task, None)
        if task is self._long:
            self._long = None

    def admit(self) -> None:
        """Start what may start. One long prompt is read at a time."""
        for task in tuple(self.waiting):
            long = task.unread > SHORT_TOKENS
            if not task.prepared or (long and self._long and self._long.reading):
                continue
            siblings = [other for other in self.running if other.request == task.request]
            if siblings and not (self._fits(task) and _bytes(task, *siblings) <= self._memory / 2):
                continue  # Further choices take only spare room, and leave half for other requests.
            if self.running and not self._fits(task):
                break  # Nothing may pass it, or the room that it waits for might never come.
            self.waiting.remove(task)
            self.running.append(task)
            if long:
                self._long = task

    def next_step(self) -> list[T]:
        """The tasks to step together: one that is reading, or some that are answering. Then `charge`."""
        reading = [task for task in self.running if task.reading]
        lanes = {
            Lane.SHORTEST_PROMPT: [task for task in reading if task is not self._long],
            Lane.ANSWERS: [task for task in self.running if not task.reading],
            Lane.OLDEST_PROMPT: reading,
        }
        # A lane that has been idle starts level with the step that has just been taken.
        self._tags = {lane: self._tags.get(lane, self._clock) for lane, tasks in lanes.items() if tasks}
        self._lane = min(self._tags, key=self._tags.__getitem__)
        self._clock, tasks = self._tags[self._lane], lanes[self._lane]
        if self._lane is Lane.OLDEST_PROMPT:
            return tasks[:1]
        if self._lane is Lane.SHORTEST_PROMPT:
            return [min(tasks, key=lambda task: task.unread)]
        first = min(tasks, key=lambda task: self._last_steps.get(task, 0))
        batch = (
            [task for task in tasks if task.batches and task.model == first.model]
            if first.batches
            else [first]
        )
        self._steps += 1
        self._last_steps |= dict.fromkeys(batch, self._steps)
        return batch

    def charge(self, seconds: float) -> None:
        """Say how long the step took."""
        self._tags[self._lane] += seconds / self._lane.value

    def _fits(self, task: T) -> bool:
        return (
            len(self.running) < MAX_RUNNING
            and _bytes(task, *self.running) <= self._memory
            and len({other.model for other in (task, *self.running)}) <= self._models
        )


def _bytes(*tasks: Task) -> int:
    return sum(task.state_bytes for task in tasks)
