"""One request's work, as it passes between its HTTP thread and the model's."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from queue import Empty, SimpleQueue

from flm_plugins.base import Batchable, Event, Finish, Model, Plan, Progress, Request, Scores, Token, ToolCall

from ..errors import HUNG_UP, ApiError
from .policy import Task
from .stops import StopFilter
from .stream import CallEvent, Delta, PromptProgress, Scored, Usage

log = logging.getLogger(__name__)

PATIENCE = 0.2
"""Seconds that an HTTP thread waits before it looks at its connection again."""


@dataclass(frozen=True)
class Call:
    """A question to a model, in no protocol's terms."""

    model: Model
    request: Request
    n: int = 1
    stops: Sequence[str] = ()

    def plans(self) -> list[Plan]:
        """One for each choice, or `RequestError`."""
        sampling = self.request.sampling
        seeds = (None if sampling.seed is None else sampling.seed + index for index in range(self.n))
        requests = (replace(self.request, sampling=replace(sampling, seed=seed)) for seed in seeds)
        return all_or_none(map(self.model.plan, requests))


class Withdrawn(ApiError):
    """The request was cancelled before it had a job."""

    def __init__(self) -> None:
        super().__init__(409, "The request was cancelled.")


def cancelled_events(n: int) -> Iterator[CallEvent | None]:
    return iter([*(Delta(choice, finish_reason="cancel") for choice in range(n)), Usage(Progress(0, 0, 0))])


@dataclass(eq=False)
class Caller:
    id: str
    alias: str | None = None
    """The client's own name for its request. Either name can cancel it."""
    hung_up: Callable[[], bool] = lambda: False
    """Any thread may ask."""
    cancelled: bool = False
    _looked: float = 0.0

    def check_wanted(self) -> None:
        """For slow work before the job exists. It is cheap enough to call for each packet of a video."""
        if self.cancelled:
            raise Withdrawn
        if (now := time.monotonic()) > self._looked + PATIENCE:
            self._looked = now
            if self.hung_up():
                raise ApiError(HUNG_UP, "The client hung up.")


class Job:
    """The model's thread writes it. The HTTP thread reads its `events`."""

    def __init__(
        self,
        model: Model,
        plans: Sequence[Plan],
        caller: Caller,
        max_tokens: int = 0,
        stops: Sequence[str] = (),
        *,
        one_prompt: bool = True,
    ) -> None:
        self.model, self.caller = model, caller
        self._prompts = [Progress(plan.prompt_tokens, 0, 0) for plan in plans[: 1 if one_prompt else None]]
        self.usage = Usage(Progress(sum(prompt.total for prompt in self._prompts), 0, 0))
        self.unfinished = [
            Generation(self, index, plan, max_tokens, stops) for index, plan in enumerate(plans)
        ]
        self.cancelled = self.sent_to_prepare = False
        self.failure: ApiError | None = None
        self.finished = threading.Event()
        self._events: SimpleQueue[CallEvent] = SimpleQueue()
        self.emit = self._events.put

    def report(self, choice: int, progress: Progress) -> None:
        if choice < len(self._prompts):
            usage, self._prompts[choice] = self.usage, progress
            usage.prompt = Progress(*map(sum, zip(*map(astuple, self._prompts), strict=True)))
            self.emit(PromptProgress(usage.prompt, usage.last_step - usage.began))

    def finish(self) -> None:
        self.emit(self.usage)
        self.finished.set()

    def events(self, *, live: bool) -> Iterator[CallEvent | None]:
        """Yield the events, and None after each silence of `PATIENCE`. A failure takes the place of `Usage`.

        Unless `live`, they all come at the end, which spares the model a thread switch for each token.
        """
        while not live and not self.finished.wait(PATIENCE):
            yield None
        event = None
        while not isinstance(event, Usage):
            try:
                event = self._events.get(timeout=PATIENCE)
            except Empty:
                event = None
            if isinstance(event, Usage) and self.failure:
                # A copy: a traceback on the job's own would be a cycle, and keep the pictures in memory.
                raise ApiError(*self.failure.args)
            yield event


class Generation(Task):
    """One choice. To its model's events it adds stop strings, the token limit and the counts."""

    model: Model

    def __init__(self, job: Job, index: int, plan: Plan, max_tokens: int, stops: Sequence[str]) -> None:
        unread = plan.prompt_tokens - plan.cached_tokens
        super().__init__(model=job.model, request=job, state_bytes=plan.state_bytes, unread=unread)
        self.batches_prompts = isinstance(plan.steps, Batchable) and plan.steps.batches_prompts
        self.job, self.index, self.plan = job, index, plan
        self.finish_reason: str | None = None
        self._begun = self._called = self._closed = False
        self._tokens_left = max_tokens
        self._exhausted = Finish("stop" if max_tokens else "length")
        self._stops = StopFilter(stops)
        self.estimate()

    def estimate(self) -> None:
        """Ask what it will take, which changes with the caches and the loaded models until it has begun."""
        if isinstance(steps := self.plan.steps, Batchable) and not self._begun:
            try:
                if estimate := steps.estimate():
                    self.unread, self.state_bytes = self.plan.prompt_tokens - estimate[0], estimate[1]
            except (Exception, SystemExit):
                log.exception("id=%s %s could not estimate its work", self.job.caller.id, self.model.name)

    def pass_on_events(self) -> None:
        """Pass on what a `Batchable` has just produced, or else the next event."""
        self._begun, steps = True, self.plan.steps
        count = 1
        if isinstance(steps, Batchable):
            count, self.can_batch = len(steps.events) + steps.done, steps.can_batch()
        for taken in range(count):
            event = next(steps, self._exhausted)
            if not taken:  # A step's tokens come at one moment.
                self.job.usage.last_step = time.perf_counter()
            self._accept(event)
            if self.finish_reason:
                break

    def finish(self, reason: str) -> None:
        self.finish_reason = "tool_calls" if self._called and reason == "stop" else reason
        held = "" if reason == "cancel" else self._stops.held
        self.job.emit(Delta(self.index, held, finish_reason=self.finish_reason))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            close(self.plan)

    def _accept(self, event: Event) -> None:
        match Token(event) if isinstance(event, str) else event:
            case Token() if not self._tokens_left:
                self.finish("length")
            case Token() as token:
                self._accept_token(token)
            case Progress() as progress:
                self.unread = progress.total - progress.processed
                self.job.report(self.index, progress)
            case Scores() as scores:
                self.job.emit(Scored(self.index, scores))
            case ToolCall() as call:
                self._called = True
                self.job.emit(Delta(self.index, tool_call=call))
            case Finish() as finish:
                self.finish(finish.reason)
            case _:
                raise TypeError(f"{self.model.name} yielded {type(event).__name__}, which is not an event")

    def _accept_token(self, token: Token) -> None:
        usage = self.job.usage
        self.reading, self._tokens_left = False, self._tokens_left - 1
        usage.last_token, usage.first_token = usage.last_step, usage.first_token or usage.last_step
        usage.completion_tokens += 1
        usage.reasoning_tokens += token.reasoning
        content, reasoning = ("", token.text) if token.reasoning else (self._stops.feed(token.text), "")
        self.job.emit(Delta(self.index, content, reasoning, token.logprob))
        if self._stops.stopped:
            self.finish("stop")


def all_or_none(planning: Iterable[Plan]) -> list[Plan]:
    """If making one raises, those before it are closed."""
    plans: list[Plan] = []
    try:
        plans += planning
    except BaseException:
        close(*plans)
        raise
    return plans


def close(*plans: Plan) -> None:
    """Close each plan's steps, if they have a `close`. A failure is only logged: the request is over."""
    for plan in plans:
        try:
            getattr(plan.steps, "close", lambda: None)()
        except (Exception, SystemExit):
            log.exception("Could not close a request's steps")
