"""Measuring how far a faster model strays from the fp32 one, through the engine that serves requests."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from flm_plugins.base import Event, Message, Request

from ..checkpoint import Floats
from ..engine.caches import PrefixCache, ViewCache
from ..engine.decoder import Decoder, Head
from ..engine.prompt import Planner, Prompt, View
from ..engine.sequence import Sequence as EngineSequence
from ..engine.snapshot import Arrays
from ..engine.state import DecoderState
from ..engine.step import Engine
from ..engine.supply import ViewSupply
from ..engine.tower import Tower
from ..graphs.quantisation.calibration import TALLY
from ..text.sampling import log_total

Tick = Callable[[int, int], None]
"""Told how many probes are done, of how many."""

_NAN_KL = 100.0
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

    allowed, forced = None, False

    def __init__(self, probe: _Probe, stop_ids: Sequence[int]) -> None:
        self._probe, self._stop_ids = probe, stop_ids
        self.logprobs: list[Floats] = []
        self.done = False

    def take(self, logits: Floats | None) -> tuple[int, list[Event]]:
        assert logits is not None
        self.logprobs.append(_log_softmax(logits))
        count = len(self.logprobs)
        token = int((self._probe.logprobs or self.logprobs)[count - 1].argmax())
        self.done = count == self._probe.max_tokens or token in self._stop_ids
        return token, []


class Probes:
    """Some prompts, and the answers of the first model given, which later ones are made to follow."""

    def __init__(self, planner: Planner, requests: Sequence[Request]) -> None:
        chat = planner.chat
        self._probes = [_Probe(planner.assemble(chat.encode(r, 1 << 16)), r.max_tokens) for r in requests]
        self._stop_ids = chat.stop_ids
        self.first_token = planner.assemble(chat.encode(Request((Message("user", ("Hi",)),)), 1 << 16)).ids[0]
        spellings = {word: chat.markup(word) for word in ("yes", "Yes", " yes", " Yes")}
        self._yes_ids = list({ids[0] for ids in spellings.values() if len(ids) == 1} or spellings["Yes"][:1])

    @property
    def views(self) -> list[View]:
        return [view for probe in self._probes for view in probe.prompt.views]

    def encode(self, tower: Tower | None) -> ViewCache:
        """Every prompt's views, so that the tower need not stay in memory beside the decoder."""
        cache, views = ViewCache(sys.maxsize), self.views
        supply = ViewSupply(views, tower, cache)
        while supply.encode_towards(views):
            pass
        return cache

    def record(self, views: ViewCache, decoder: Decoder, head: Head, tick: Tick) -> Arrays:
        """Take this model's greedy answers as the reference. Returns the long ones' tallies, summed."""
        states = []
        for probe, logprobs, hidden, state in self._answers(views, decoder, head, self._probes, tick):
            probe.logprobs, probe.hidden = logprobs, hidden
            if not probe.yes_or_no:
                states.append(_tallies(state))
        return {name: np.sum([each[name] for each in states], axis=0) for name in states[0]}

    @property
    def finite(self) -> bool:
        """Whether the reference is."""
        return all(np.isfinite(probe.logprobs).all() for probe in self._probes)

    def compare(self, views: ViewCache, decoder: Decoder, head: Head, tick: Tick) -> Agreement:
        answers = self._answers(views, decoder, head, self._probes, tick)
        return self._agreement((probe, logprobs) for probe, logprobs, *_ in answers)

    def compare_head(self, head: Head) -> Agreement:
        """The head alone, on the reference decoder's outputs."""
        return self._agreement(
            (probe, [_log_softmax(head.refine(head.estimate(row[None])[0], row)) for row in probe.hidden])
            for probe in self._probes
        )

    def compare_longer(
        self, tokens: int, views: ViewCache, decoder: Decoder, head: Head, tick: Tick
    ) -> tuple[float, Arrays]:
        """What prompts of over `tokens` add to the mean KL, and the tallies after the first of them."""
        chosen = [probe for probe in self._probes if len(probe.prompt.ids) > tokens]
        added, states = 0.0, Arrays()
        for probe, logprobs, _, state in self._answers(views, decoder, head, chosen, tick):
            added += self._added_kl(probe, logprobs)
            states = states or _tallies(state)
        return added, states

    def _answers(
        self, views: ViewCache, decoder: Decoder, head: Head, probes: Sequence[_Probe], tick: Tick
    ) -> Iterator[tuple[_Probe, list[Floats], list[Floats], DecoderState]]:
        """Each probe, the log-probabilities and hidden row behind each token, and the state at its end."""
        engine = Engine(None, decoder, head, views, PrefixCache(_SNAPSHOT_BYTES))
        for done, probe in enumerate(probes, 1):
            follower, hidden = _Follower(probe, self._stop_ids), []
            sequence = EngineSequence(probe.prompt, follower, probe.max_tokens)
            while not sequence.done:
                engine.step([sequence])
                if sequence.events and isinstance(error := sequence.events[-1], Exception):
                    raise error
                assert sequence.state
                if sequence.tokens:
                    hidden.append(sequence.state.hidden)
            tick(done, len(probes))
            assert sequence.state
            yield probe, follower.logprobs, hidden, sequence.state
            engine.release(sequence)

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


def finite_kl(mean_kl: float) -> float:
    """Results that are not finite count as a huge divergence, which can be compared and stored."""
    return float(np.fmin(mean_kl, _NAN_KL))


def _tallies(state: DecoderState) -> Arrays:
    return {name: sums for name, sums in state.snapshot().states.items() if name.startswith(TALLY)}


def _log_softmax(logits: Floats) -> Floats:
    return logits - log_total(logits)
