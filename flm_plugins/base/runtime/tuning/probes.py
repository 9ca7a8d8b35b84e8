"""Measuring how far a faster model strays from the fp32 one, through the engine that serves requests."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ... import Event, Message, Request
from ..caches import PrefixCache, ViewCache
from ..checkpoint import Floats
from ..decoder import Decoder
from ..engine import Engine, Scorer
from ..head import Head
from ..memory import Arrays, Memory
from ..planner import Planner
from ..prompt import Prompt
from ..text.sampling import log_total
from ..tower import Tower
from ..views import ViewSupply

Tick = Callable[[int, int], None]
"""Told how many probes are done, of how many."""

_SNAPSHOT_BYTES = 256 << 20
"""Enough for the questions about one scene to share its pictures."""


@dataclass(frozen=True)
class Agreement:
    """Of next-token distributions with fp32's."""

    mean_kl: float
    """Long answers and yes-or-no questions weigh half each: few words of a description need the picture."""
    same_top_token: float
    tokens: int
    mean_yes_shift: float
    """How far the probability of "yes" moves."""
    largest_yes_shift: float


@dataclass(eq=False)
class _Probe:
    prompt: Prompt
    max_tokens: int
    hidden: list[Floats] = field(default_factory=list)
    """The reference decoder's output before each token of its answer."""
    logprobs: list[Floats] = field(default_factory=list)

    @property
    def yes_or_no(self) -> bool:
        return self.max_tokens == 1


class _Follower:
    """In place of an `Answer`: gives the reference's greedy tokens, or with no reference yet its own."""

    allowed = None

    def __init__(self, probe: _Probe, stop_ids: Sequence[int]) -> None:
        self._probe, self._stop_ids = probe, stop_ids
        self.logprobs: list[Floats] = []
        self.done = False

    def take(self, logits: Floats) -> tuple[int, list[Event]]:
        self.logprobs.append(_log_softmax(logits))
        count = len(self.logprobs)
        token = int((self._probe.logprobs or self.logprobs)[count - 1].argmax())
        self.done = count == self._probe.max_tokens or token in self._stop_ids
        return token, []


class _Tap:
    """A head that keeps what it is given."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self.hidden: list[Floats] = []

    def logits(self, hidden: Floats, also: NDArray[np.intp] | None = None) -> Floats:
        self.hidden.append(hidden)
        return self._head.logits(hidden, also)


class Probes:
    """Some prompts, and the answers of the first model given, which later ones are made to follow."""

    def __init__(self, planner: Planner, requests: Sequence[Request]) -> None:
        chat = planner.chat
        self._probes = [_Probe(planner.assemble(chat.encode(r, 1 << 16)), r.max_tokens) for r in requests]
        self._stop_ids = chat.stop_ids
        self.first_token = planner.assemble(chat.encode(Request((Message("user", ("Hi",)),)), 1 << 16)).ids[0]
        spellings = {word: chat.markup(word) for word in ("yes", "Yes", " yes", " Yes")}
        self._yes_ids = list({ids[0] for ids in spellings.values() if len(ids) == 1} or spellings["Yes"][:1])

    def encode(self, tower: Tower | None) -> ViewCache:
        """Every prompt's views, so that the tower need not stay in memory beside the decoder."""
        cache, views = ViewCache(sys.maxsize), [view for probe in self._probes for view in probe.prompt.views]
        if views:
            deque(ViewSupply(views, tower, cache).provide(views[-1]), 0)
        return cache

    def record(self, views: ViewCache, decoder: Decoder, head: Head, tick: Tick) -> Arrays:
        """Take this model's greedy answers as the reference. Returns the long ones' `state.*`, summed."""
        tap, states = _Tap(head), []
        for probe, logprobs, memory in self._answers(views, decoder, tap, self._probes, tick):
            probe.logprobs, probe.hidden, tap.hidden = logprobs, tap.hidden, []
            if not probe.yes_or_no:
                states.append(memory.copy_states())
        return {name: np.sum([each[name] for each in states], axis=0) for name in states[0]}

    @property
    def finite(self) -> bool:
        """Whether the reference is."""
        return all(np.isfinite(probe.logprobs).all() for probe in self._probes)

    def compare(self, views: ViewCache, decoder: Decoder, head: Head, tick: Tick) -> Agreement:
        answers = self._answers(views, decoder, head, self._probes, tick)
        return self._agreement((probe, logprobs) for probe, logprobs, _ in answers)

    def compare_head(self, head: Head) -> Agreement:
        """The head alone, on the reference decoder's outputs."""
        return self._agreement(
            (probe, [_log_softmax(head.logits(row)) for row in probe.hidden]) for probe in self._probes
        )

    def compare_longer(
        self, tokens: int, views: ViewCache, decoder: Decoder, head: Head, tick: Tick
    ) -> tuple[float, Arrays]:
        """What prompts of over `tokens` add to the mean KL, and the `state.*` after the first of them."""
        chosen = [probe for probe in self._probes if len(probe.prompt.ids) > tokens]
        added, states = 0.0, Arrays()
        for probe, logprobs, memory in self._answers(views, decoder, head, chosen, tick):
            added += self._added_kl(probe, logprobs)
            states = states or memory.copy_states()
        return added, states

    def _answers(
        self, views: ViewCache, decoder: Decoder, head: Scorer, probes: Sequence[_Probe], tick: Tick
    ) -> Iterator[tuple[_Probe, list[Floats], Memory]]:
        engine = Engine(None, decoder, head, views, PrefixCache(_SNAPSHOT_BYTES))
        for done, probe in enumerate(probes, 1):
            follower = _Follower(probe, self._stop_ids)
            memory = _finish(engine.generate(probe.prompt, follower, probe.max_tokens))
            tick(done, len(probes))
            yield probe, follower.logprobs, memory

    def _agreement(self, answers: Iterable[tuple[_Probe, list[Floats]]]) -> Agreement:
        mean_kl, matches, shifts = 0.0, [], []
        for probe, found in answers:
            mean_kl += self._added_kl(probe, found)
            matches += [
                ours.argmax() == theirs.argmax() for ours, theirs in zip(found, probe.logprobs, strict=True)
            ]
            if probe.yes_or_no:
                ours, theirs = (np.exp(rows[0][self._yes_ids]).sum() for rows in (found, probe.logprobs))
                shifts.append(float(abs(ours - theirs)))
        shifts = shifts or [0.0]
        return Agreement(mean_kl, float(np.mean(matches)), len(matches), float(np.mean(shifts)), max(shifts))

    def _added_kl(self, probe: _Probe, found: list[Floats]) -> float:
        tokens = Counter(other.yes_or_no for other in self._probes for _ in other.logprobs)
        total = sum(np.sum(np.exp(p) * (p - q)) for p, q in zip(probe.logprobs, found, strict=True))
        return float(total) / tokens[probe.yes_or_no] / len(tokens)


def _finish(steps: Generator[Event, None, Memory]) -> Memory:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(Memory, end.value)


def _log_softmax(logits: Floats) -> Floats:
    return logits - log_total(logits)
