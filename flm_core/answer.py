"""What the core adds to a model's events: `n` choices, stop strings, the token limit and the counts."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from flm_plugins.base import Event, Finish, Logprob, Model, Plan, Progress, Request, Token, ToolCall

from .stops import StopFilter


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of one choice."""

    choice: int
    content: str = ""
    reasoning: str = ""
    logprob: Logprob | None = None
    tool_call: ToolCall | None = None
    finish_reason: str | None = None


@contextmanager
def steps_of(plan: Plan) -> Iterator[Iterator[Event]]:
    """Closes the steps afterwards, if they are a generator or otherwise can be closed."""
    try:
        yield plan.steps
    finally:
        if close := getattr(plan.steps, "close", None):
            close()


class Answer:
    """Planned on the HTTP thread, which raises any `RequestError`; stepped on the scheduler's."""

    def __init__(self, model: Model, request: Request, stops: Sequence[str] = (), n: int = 1) -> None:
        self.model, self.n = model, n
        self._request, self._stops = request, stops
        self.plan = model.plan(request)
        self.progress = Progress(self.plan.prompt_tokens, cached=0, processed=0)
        self.completion_tokens = 0
        self.reasoning_tokens = 0
        # Readings of time.perf_counter(), or 0 for what has not happened.
        self.began = self.first_token = self.last_token = self.last_step = 0.0

    @property
    def prefill_seconds(self) -> float:
        return max(0.0, (self.first_token or self.last_step) - self.began)

    @property
    def decoding_seconds(self) -> float:
        return self.last_token - self.first_token

    def steps(self) -> Generator[Progress | Delta, None, None]:
        """One item for each of the model's events, so that the scheduler has its turn after each."""
        self.began = time.perf_counter()
        for choice in range(self.n):
            with steps_of(self._plan_for(choice)) as events:
                last = yield from self._choice(choice, events)
            yield last

    def _plan_for(self, choice: int) -> Plan:
        if choice == 0:
            return self.plan
        sampling = self._request.sampling
        if sampling.seed is not None:
            sampling = replace(sampling, seed=sampling.seed + choice)
        return self.model.plan(replace(self._request, sampling=sampling))

    def _choice(self, choice: int, events: Iterator[Event]) -> Generator[Progress | Delta, None, Delta]:
        stops = StopFilter(self._stops)
        room = self._request.max_tokens
        reason = "stop" if room else "length"
        called = False
        for event in events:
            self.last_step = time.perf_counter()
            match Token(event) if isinstance(event, str) else event:
                case Token() if room == 0:
                    reason = "length"
                    break
                case Token() as token:
                    room -= 1
                    yield self._token(choice, token, stops)
                    if stops.stopped:
                        break
                case Progress() as progress if choice == 0:
                    self.progress = progress
                    yield progress
                case Progress():
                    yield Delta(choice)  # The prompt is reported and counted once.
                case ToolCall() as call:
                    called = True
                    yield Delta(choice, tool_call=call)
                case Finish() as finish:
                    reason = finish.reason
                    break
                case _:
                    raise TypeError(
                        f"{self.model.name} yielded {type(event).__name__}, which is not an event"
                    )
        return Delta(
            choice, stops.held, finish_reason="tool_calls" if called and reason == "stop" else reason
        )

    def _token(self, choice: int, token: Token, stops: StopFilter) -> Delta:
        self.last_token = self.last_step
        self.first_token = self.first_token or self.last_step
        self.completion_tokens += 1
        if token.reasoning:
            self.reasoning_tokens += 1
            return Delta(choice, reasoning=token.text, logprob=token.logprob)
        return Delta(choice, stops.feed(token.text), logprob=token.logprob)
