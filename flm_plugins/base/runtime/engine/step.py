"""The engine: each step takes sequences a little further, and those that are answering share its pass."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np

from flm_plugins.base import Event, Finish, Progress

from ..architecture import text_positions
from ..checkpoint import Floats
from .batch import Batch, QuantisedState, open_state, opening_for, state_bytes
from .caches import PrefixCache, SizedCache, ViewCache
from .decoder import Decoder, Head
from .drafter import Drafter
from .prompt import Branch, Prompt
from .scoring import Scorer, states_at_once
from .sequence import Sequence
from .supply import ViewSupply
from .tower import Tower

MOST_ROWS = 8
"""Of one sequence in a pass. The others are padded to its length in attention and the recurrent layers."""


def _min_draft_chance(sequences: int) -> float:
    """The chance at which a guess pays for its row. A larger batch has less idle arithmetic to spend."""
    return 0.35 + 0.07 * sequences


class Engine:
    """Only the model's thread may step it."""

    def __init__(
        self,
        tower: Tower | None,
        decoder: Decoder,
        head: Head,
        views: ViewCache,
        prefixes: PrefixCache,
        *,
        batching: bool = False,
    ) -> None:
        """`batching` says that a row's result does not depend on what else is in its pass."""
        self.batching = batching
        self._tower, self._decoder, self._head = tower, decoder, head
        self._views, self._prefixes = views, prefixes
        self._reading = Batch(decoder) if batching else None
        self._answering = Batch(decoder) if batching else None
        self._counts = Counter(dict.fromkeys(("passes", "tokens", "forced", "guessed", "guessed_wrongly"), 0))

    def step(self, sequences: list[Sequence]) -> None:
        """Add to the sequences' events. A fault in one's own prompt or answer ends that one alone."""
        answering = [sequence for sequence in sequences if not sequence.reading]
        for sequence in sequences:
            if sequence.reading:
                with _failing(sequence):
                    self._read(sequence)
        for batch in [answering] if self.batching and answering else [[each] for each in answering]:
            self._decode(batch)

    def release(self, sequence: Sequence) -> None:
        """Free its state, whether or not it has finished."""
        if state := sequence.state:
            interrupted = sequence.reading and not sequence.done
            if interrupted and sequence.prompt.tokens_in(sequence.chunks_read) > sequence.cached:
                # A client that timed out will ask again.
                self._prefixes.save(sequence.prompt.keys[sequence.chunks_read - 1], state)
            state.close()
        sequence.state, sequence.done = None, True

    def warm(self, prompt: Prompt) -> Iterator[Event]:
        """Put the prompt's views in the cache, if it is on."""
        supply = ViewSupply(prompt.views, self._tower, self._views)
        for view in prompt.views if self._views.limit else ():
            while supply.encode_towards([view]):
                yield Progress(len(prompt.ids), 0, view.stop, *supply.counts)
            del supply.ready[view]
        yield Progress(len(prompt.ids), 0, len(prompt.ids), *supply.counts)

    def score(self, sequence: Sequence, branches: list[Branch]) -> Iterator[Event]:
        """Read the sequence's prompt once, and score each branch from its end."""
        more = sum(branch.size for branch in branches)
        try:
            while sequence.reading:
                self._advance(sequence)
                progress = replace(sequence.progress(), total=len(sequence.prompt.ids) + more)
                yield progress
            assert sequence.state
            trunk = sequence.state.snapshot()
        finally:
            self.release(sequence)
        width = states_at_once(branches, state_bytes(self._decoder, sequence.capacity))
        scorer = Scorer(self._decoder, self._head, self._reading, width)
        for fed, scores in scorer.run(trunk, branches):
            progress = replace(progress, processed=progress.processed + fed)
            yield progress
            yield from scores

    def estimate(self, sequence: Sequence) -> tuple[int, int]:
        """How many of its prompt's tokens are cached, and the most bytes that its state will take."""
        cached = sequence.prompt.tokens_in(self._prefixes.chunks_held(sequence.prompt.keys))
        return cached, state_bytes(self._decoder, sequence.capacity)

    def status(self) -> Mapping[str, object]:
        caches: dict[str, SizedCache[Any] | PrefixCache] = {
            "views": self._views,
            "key_frames": self._views.key_frames,
            "prefixes": self._prefixes,
        }
        return {
            "caches": {
                name: {"bytes": c.bytes, "hits": c.hits, "misses": c.misses} for name, c in caches.items()
            },
            "decoding": {"batched": self.batching, **self._counts},
        }

    def _read(self, sequence: Sequence) -> None:
        """The step that ends the prompt gives a token too."""
        self._advance(sequence)
        sequence.events.append(sequence.progress())
        if sequence.reading:
            return
        if sequence.answer is None:
            sequence.events.append(Finish("length"))
            sequence.done = True
            return
        assert sequence.state
        sequence.drafter = Drafter(sequence.prompt.ids)
        hidden = sequence.state.hidden[None]
        self._sample(sequence, [], hidden, self._head.estimate(hidden))
        if self._answering and not sequence.done:
            cast(QuantisedState, sequence.state).move_to(self._answering)

    def _advance(self, sequence: Sequence) -> None:
        """Resume, run the tower once or prefill a chunk."""
        if sequence.state is None:
            self._resume(sequence)
        elif not sequence.views.encode_towards(sequence.prompt.chunks[sequence.chunks_read].views):
            self._prefill(sequence)

    def _resume(self, sequence: Sequence) -> None:
        prompt = sequence.prompt
        sequence.chunks_read, snapshot = self._prefixes.resume(prompt.keys, prompt.snapshot_keys)
        sequence.cached = prompt.tokens_in(sequence.chunks_read)
        sequence.views = ViewSupply(prompt.views, self._tower, self._views, start=sequence.cached)
        start = snapshot or opening_for(self._decoder, prompt.ids[0])
        sequence.state = open_state(self._decoder, sequence.capacity, start, self._reading)

    def _prefill(self, sequence: Sequence) -> None:
        prompt, state = sequence.prompt, sequence.state
        assert state
        chunk, key = prompt.chunks[sequence.chunks_read], prompt.keys[sequence.chunks_read]
        rows = self._decoder.embed(prompt.ids[chunk.start : chunk.stop])
        sequence.views.fill(rows, chunk)
        if state.length < chunk.stop:  # The opening may have been the whole chunk.
            state.feed(rows[state.length - chunk.start :], prompt.positions[state.length : chunk.stop])
        sequence.chunks_read += 1
        if key in prompt.snapshot_keys:
            self._prefixes.save(key, state, prompt.snapshot_keys)

    def _decode(self, batch: list[Sequence]) -> None:
        """Feed each sequence the tokens that its state lacks, then any guesses, and sample after each."""
        ids, counts, positions, drafts = [], [], [], []
        for sequence in batch:
            assert sequence.state
            fed = sequence.state.length - len(sequence.prompt.ids)
            known, draft = self._rows(sequence, fed, len(batch))
            ids += known + (draft or [])
            counts.append(len(known + (draft or [])))
            positions.append(text_positions(counts[-1], sequence.prompt.answer_position + fed))
            drafts.append(draft)
        inputs = self._decoder.embed(ids), np.concatenate(positions)
        if self._answering:
            states = [cast(QuantisedState, sequence.state) for sequence in batch]
            outputs = self._answering.feed(states, counts, *inputs)
        else:
            assert batch[0].state
            outputs = batch[0].state.feed(*inputs)
        self._counts["passes"] += 1

        per_sequence = zip(batch, drafts, np.split(outputs, np.cumsum(counts)[:-1]), strict=True)
        due = [
            (each, draft, rows[-1 - len(draft) :]) for each, draft, rows in per_sequence if draft is not None
        ]
        if due:
            estimates = self._head.estimate(np.concatenate([hidden for _, _, hidden in due]))
            for sequence, draft, hidden in due:
                with _failing(sequence):
                    self._sample(sequence, draft, hidden, estimates[: len(hidden)])
                estimates = estimates[len(hidden) :]

    def _rows(self, sequence: Sequence, fed: int, sequences: int) -> tuple[list[int], list[int] | None]:
        """The known tokens to feed now, and the guesses after them; None if more are known than fit."""
        state, known = cast(QuantisedState, sequence.state), sequence.tokens[fed:]
        most = min(MOST_ROWS, state.tokens_until_block) if self.batching else 1
        if len(known) > most:
            return known[:most], None
        room = min(most - len(known), sequence.max_new_tokens - len(sequence.tokens) - 1)
        if draft := sequence.drafter.draft(room, _min_draft_chance(sequences)):
            state.mark()
        return known, draft

    def _sample(self, sequence: Sequence, draft: list[int], hidden: Floats, estimates: Floats) -> None:
        """Sample after each row for as long as the guesses hold, just as if they had been fed one by one."""
        answer, right = sequence.answer, 0
        assert answer
        for guess, row, estimate in zip([*draft, None], hidden, estimates, strict=True):
            if self._take(sequence, self._head.refine(estimate, row, answer.allowed)) != guess or answer.done:
                break
            right += 1
        self._counts.update(guessed=right, guessed_wrongly=len(draft) - right)
        if right < len(draft) and not answer.done:
            state = cast(QuantisedState, sequence.state)
            state.rewind(state.length - (len(draft) - right))
        while not answer.done and answer.forced:
            self._take(sequence, None)
            self._counts["forced"] += 1

    def _take(self, sequence: Sequence, logits: Floats | None) -> int:
        assert sequence.answer
        token, events = sequence.answer.take(logits)
        sequence.tokens.append(token)
        sequence.drafter.append(token)
        sequence.events += events
        sequence.done = sequence.answer.done
        self._counts["tokens"] += 1
        return token


@contextmanager
def _failing(sequence: Sequence) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        sequence.events.append(error)
        sequence.done = True
