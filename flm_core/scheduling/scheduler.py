"""The model thread: the one that runs models, a step at a time, in the order that the policy gives."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from flm_plugins.base import Batchable, Model

from ..errors import ApiError, explain
from ..heap import giving_back
from .job import Caller, Generation, Job
from .policy import Policy
from .pool import Pool


class Scheduler:
    def __init__(self, pool: Pool, q_len: int, memory: int) -> None:
        self._pool = pool
        self._q_len = q_len
        self._changed = threading.Condition()  # Guards the next five, and which of a job's choices remain.
        self._policy: Policy[Generation] = Policy(memory, pool.size)
        self._preparers = defaultdict[Model, ThreadPoolExecutor](partial(ThreadPoolExecutor, 1, "prepare"))
        self._preparing: dict[Job, Future[object]] = {}
        self._expected: set[Caller] = set()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="model", daemon=True)
        self._thread.start()

    def counts(self) -> dict[str, int]:
        """Of requests. One is running if any of its choices is."""
        with self._changed:
            running = {choice.job for choice in self._policy.running}
            return {"running": len(running), "waiting": len(self._jobs() - running)}

    @contextmanager
    def expecting(self, caller: Caller) -> Iterator[None]:
        """Let a request be cancelled by name while its job is still being made."""
        with self._changed:
            self._expected.add(caller)
        try:
            yield
        finally:
            with self._changed:
                self._expected.discard(caller)

    def submit(self, job: Job, *, bounded: bool = True) -> None:
        with self._changed:
            work = [choice.plan.prepare for choice in job.unfinished if choice.plan.prepare]
            for choice in job.unfinished:
                choice.prepared = not work
            self._expected.discard(job.caller)
            self._policy.waiting += job.unfinished
            self._admit()
            places = self._q_len + bool(work)  # Even with no queue, a model must get to be prepared.
            full = bounded and not self._has_started(job) and self.counts()["waiting"] > places
            if full or self._closed:
                job.cancelled = True
                self._end(job)
                why = f"The queue is full: {self._q_len} requests may wait (--q-len)."
                raise ApiError(503, "The server is stopping." if self._closed else why)
            if job.caller.cancelled:
                self.cancel(job)
            elif work:
                self._prepare(job, lambda: [each() for each in work])

    def cancel(self, job: Job) -> None:
        """A waiting job gives up its place at once; a started one before the next step."""
        with self._changed:
            if job.unfinished:
                job.cancelled = True
                if not self._has_started(job):
                    self._end(job)

    def cancel_named(self, name: str) -> int:
        """Return how many jobs have the name. Only one that has it alone is cancelled."""
        with self._changed:
            jobs = {job.caller: job for job in self._jobs()}
            named = [caller for caller in (*jobs, *self._expected) if name in (caller.id, caller.alias)]
            if len(named) == 1:
                named[0].cancelled = True
                if named[0] in jobs:
                    self.cancel(jobs[named[0]])
        return len(named)

    def close(self, timeout: float) -> bool:
        """Cancel everything. Return whether all work has ended within `timeout` seconds."""
        with self._changed:
            self._closed = True
            for job in self._jobs():
                self.cancel(job)
            self._changed.notify()
        self._thread.join(timeout)
        return not self._thread.is_alive() and not self._preparing

    def _jobs(self) -> set[Job]:
        return {choice.job for choice in (*self._policy.waiting, *self._policy.running)}

    def _has_started(self, job: Job) -> bool:
        return any(choice.job is job for choice in self._policy.running)

    def _admit(self) -> None:
        self._policy.admit()
        self._changed.notify()

    def _prepare(self, job: Job, work: Callable[[], object]) -> None:
        for choice in job.unfinished:
            choice.prepared = False
            if choice in self._policy.running:
                self._policy.put_back(choice)
        self._preparing[job] = self._preparers[job.model].submit(giving_back()(work))
        self._preparing[job].add_done_callback(partial(self._prepared, job))

    def _prepared(self, job: Job, preparation: Future[object]) -> None:
        with self._changed:
            del self._preparing[job]
            if job.unfinished and (error := preparation.exception()):
                job.failure = explain(error, job.caller.id)
                self._end(job)
            for choice in job.unfinished:
                choice.prepared = True
            self._admit()

    def _run(self) -> None:
        while self._take_turn():
            pass

    def _take_turn(self) -> bool:
        """Steps run outside the lock, so that they never hold up `/health` or a new request."""
        with self._changed:
            self._changed.wait_for(lambda: self._policy.running or self._closed)
            if not (running := tuple(self._policy.running)):
                return False
            for job in {choice.job for choice in running}:
                job.cancelled = job.cancelled or job.caller.hung_up()
            cancelled = [choice for choice in running if choice.job.cancelled]
            batch = cancelled or self._policy.next_step()
        began, loaded = time.perf_counter(), batch[0].model in self._pool.loaded
        readers = [choice for choice in batch if choice.reading]
        if not cancelled:
            self._step(batch, busy={choice.model for choice in running})
        seconds = time.perf_counter() - began
        ended = {choice.job for choice in batch if choice.job.failure or cancelled}
        for choice in running:
            if choice.finish_reason or choice.job in ended:
                choice.close()
        finished = ended or any(choice.finish_reason for choice in batch)
        if finished or not loaded or not all(choice.reading for choice in readers):
            # A prompt that has just been read may be most of another that waits.
            for choice in (*running, *self._policy.waiting):
                choice.estimate()
        with self._changed:
            if not cancelled:
                self._policy.charge(seconds)
            for job in ended:
                self._end(job)
            self._retire(*(choice for choice in self._policy.running if choice.finish_reason))
        return True

    def _step(self, batch: list[Generation], busy: set[Model]) -> None:
        """Advance the batch, unless its model must first be prepared or loaded."""
        job, model, plans = batch[0].job, batch[0].model, [choice.plan.steps for choice in batch]
        try:
            if model not in self._pool.loaded and not job.sent_to_prepare and not model.prepared():
                job.sent_to_prepare = True
                with self._changed:
                    if not job.cancelled:
                        self._prepare(job, partial(model.prepare, lambda *_: None))
                return
            if seconds := self._pool.load(model, busy):
                job.usage.load_seconds = seconds
                return
            for usage in (choice.job.usage for choice in batch):
                usage.began = usage.began or time.perf_counter()
            if steps := [each for each in plans if isinstance(each, Batchable) and not each.done]:
                steps[0].step(steps)
        except BaseException as error:  # Even a plugin's sys.exit() must fail its own requests alone.
            for failed in {choice.job for choice in batch}:
                failed.failure = explain(error, failed.caller.id)
            return
        for choice in batch:
            try:
                choice.pass_on_events()
            except BaseException as error:
                choice.job.failure = explain(error, choice.job.caller.id)

    def _end(self, job: Job) -> None:
        """On the model thread, unless the job has no choice running."""
        choices = tuple(job.unfinished)
        for choice in choices:
            if not choice.finish_reason and not job.failure:
                choice.finish("cancel")
        self._retire(*choices)
        if preparation := self._preparing.get(job):
            preparation.cancel()

    def _retire(self, *choices: Generation) -> None:
        for choice in choices:
            choice.close()
            self._policy.remove(choice)
            choice.job.unfinished.remove(choice)
            if not choice.job.unfinished:
                choice.job.finish()
        self._admit()
