"""The one thread that runs models, a step at a time.

Jobs start in two lanes, each first come, first served, so a question need not wait behind a clip and a burst
of clips does not finish all at once, too late. The jobs that have started share the time.
"""

import threading
import time
from dataclasses import dataclass
from typing import Any

from .errors import ApiError, explain
from .job import Job
from .pool import Pool


@dataclass(frozen=True)
class Lane:
    places: int
    """Started jobs. Each may hold hundreds of megabytes."""
    share: int
    """A job's claim on the time, beside other started jobs."""


LONG = Lane(places=1, share=1)
SHORT = Lane(places=2, share=4)
SHORT_TOKENS = 512
MAX_STARTED = LONG.places + SHORT.places


def _lane(job: Job[Any]) -> Lane:
    return SHORT if job.fresh_tokens <= SHORT_TOKENS else LONG


class Scheduler:
    def __init__(self, pool: Pool, q_len: int) -> None:
        self._pool = pool
        self._q_len = q_len
        self._changed = threading.Condition()  # Guards the next three.
        self._waiting: list[Job[Any]] = []
        self._started: dict[Job[Any], float] = {}  # Seconds used, divided by the lane's share.
        self._closed = False
        self._begun: set[Job[Any]] = set()  # Started jobs whose model is loaded. The scheduler's own.
        self._thread = threading.Thread(target=self._run, name="scheduler", daemon=True)
        self._thread.start()

    def counts(self) -> dict[str, int]:
        with self._changed:
            return {"running": len(self._started), "waiting": len(self._waiting)}

    def submit(self, job: Job[Any], *, bounded: bool = True) -> None:
        with self._changed:
            if self._closed:
                raise ApiError(503, "The server is stopping.")
            self._waiting.append(job)
            self._start_some()
            if bounded and job not in self._started and len(self._waiting) > self._q_len:
                self._waiting.pop()
                raise ApiError(503, f"The queue is full: {self._q_len} requests may wait (--q-len).")

    def cancel(self, job: Job[Any]) -> None:
        """A waiting job gives up its place at once; a started one before its next step."""
        with self._changed:
            if not job.finished.is_set():
                job.cancelled = True
            if job in self._waiting:
                self._waiting.remove(job)
                job.steps.close()  # It has not begun, so this runs none of the model's code.
                job.finish()
                self._start_some()

    def cancel_named(self, name: str) -> bool:
        with self._changed:
            named = [job for job in (*self._waiting, *self._started) if name in (job.id, job.alias)]
            for job in named:
                self.cancel(job)
        return bool(named)

    def close(self, timeout: float) -> bool:
        """Cancel everything. Return whether the thread has ended within `timeout` seconds."""
        with self._changed:
            self._closed = True
            for job in (*self._waiting, *self._started):
                self.cancel(job)
            self._changed.notify()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _start_some(self) -> None:
        for job in tuple(self._waiting):
            lane = _lane(job)
            if sum(_lane(other) is lane for other in self._started) == lane.places:
                continue
            if len({job.model, *(other.model for other in self._started)}) > self._pool.size:
                break  # Nothing may pass it, or the models that it waits for might never fall idle.
            self._waiting.remove(job)
            self._started[job] = min(self._started.values(), default=0.0)
            self._changed.notify()

    def _run(self) -> None:
        while self._take_turn():
            pass

    def _take_turn(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._started or self._closed)
            if not self._started:
                return False
            job = min(self._started, key=lambda job: (not job.cancelled, self._started[job]))
        began = time.perf_counter()
        try:
            more = self._step(job)
        except BaseException as error:  # Even a plugin's sys.exit() must fail its request alone.
            job.failure, more = explain(error, job.id), False
        if more:
            with self._changed:
                self._started[job] += (time.perf_counter() - began) / _lane(job).share
        else:
            self._end(job)
        return True

    def _step(self, job: Job[Any]) -> bool:
        if job.cancelled or job.abandoned():
            job.cancelled = True
            job.steps.close()
            return False
        if job not in self._begun:
            with self._changed:
                busy = {other.model for other in self._started}
            job.load_seconds = self._pool.load(job.model, busy)
            self._begun.add(job)
            return True
        event = next(job.steps, None)
        if event is not None:
            job.emit(event)
        return event is not None

    def _end(self, job: Job[Any]) -> None:
        self._begun.discard(job)
        with self._changed:
            del self._started[job]
            job.finish()
            self._start_some()
