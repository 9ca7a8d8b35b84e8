"""Who starts, who takes the next step, and with whom. It has no threads and reads no clock."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

MAX_RUNNING = 32
"""However little memory they take: a step grows longer with each, and each request has an HTTP thread."""
SHORT_TOKENS = 512
RESERVE = 1 / 4
"""Of the memory and the places: kept for short prompts that would otherwise wait behind long answers."""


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
    can_batch: bool = False
    batches_prompts: bool = False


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
        self._in_reserve: set[T] = set()
        self._last_steps: dict[T, int] = {}
        self._steps = 0
        # Start-time fair queueing: a lane's tag grows with the time that it uses, and the least goes next.
        self._tags: dict[Lane, float] = {}
        self._lane, self._clock = Lane.ANSWERS, 0.0

    def remove(self, task: T) -> None:
        (self.running if task in self.running else self.waiting).remove(task)
        self._last_steps.pop(task, None)
        self._in_reserve.discard(task)
        if task is self._long:
            self._long = None

    def put_back(self, task: T) -> None:
        """A task that has started, and cannot step after all, waits again at the head of the queue."""
        self.remove(task)
        self.waiting.insert(0, task)

    def admit(self) -> None:
        """Start what may start. One long prompt is read at a time."""
        blocked = False  # Once a task waits for room, only the reserve lets others pass, or it might starve.
        for task in tuple(self.waiting):
            long = task.unread > SHORT_TOKENS
            if not task.prepared or (long and self._long and self._long.reading):
                continue
            if len({other.model for other in (task, *self.running)}) > self._models:
                break
            ordinary = [other for other in self.running if other not in self._in_reserve]
            fits = not blocked and (not ordinary or self._fit([task, *ordinary], 1 - RESERVE))
            if siblings := [other for other in self.running if other.request == task.request]:
                if not (fits and self._fit([task, *siblings], 1 / 2)):
                    continue  # Further choices take only spare room.
            elif not fits:
                if long or not self._fit([task, *self._in_reserve], RESERVE):
                    blocked = True
                    continue
                self._in_reserve.add(task)
            self.waiting.remove(task)
            self.running.append(task)
            if long:
                self._long = task

    def next_step(self) -> list[T]:
        """The tasks to step together: some that are reading, or some that are answering. Then `charge`."""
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
            first, *others = sorted(tasks, key=lambda task: task.unread)
            joining = [task for task in others if task.batches_prompts and task.model == first.model]
            return [first, *joining] if first.batches_prompts else [first]
        first = min(tasks, key=lambda task: self._last_steps.get(task, 0))
        batchable = [task for task in tasks if task.can_batch and task.model == first.model]
        batch = batchable if first.can_batch else [first]
        self._steps += 1
        self._last_steps |= dict.fromkeys(batch, self._steps)
        return batch

    def charge(self, seconds: float) -> None:
        """Say how long the step took."""
        self._tags[self._lane] += seconds / self._lane.value

    def _fit(self, tasks: list[T], share: float) -> bool:
        return len(tasks) <= share * MAX_RUNNING and sum(t.state_bytes for t in tasks) <= share * self._memory
