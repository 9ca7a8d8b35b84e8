"""The engine: each step takes sequences a little further, and those that need the same work share it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from flm_plugins.base import Event, Finish, Progress

from ..architecture import text_positions
from ..checkpoint import Floats
from .batch import Batch, QuantisedState, feed_together, state_bytes
from .caches import PrefixCache, SizedCache, ViewCache
from .decoder import Decoder, Head
from .drafter import Drafter
from .prefill import Prefiller
from .prompt import Prompt
from .scoring import Scorer, states_at_once
from .sequence import Sequence, failing
from .supply import ViewSupply
from .tower import Tower

T = TypeVar("T")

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
        self._prefiller = Prefiller(tower, decoder, views, prefixes, self._reading)
        self._scorer = Scorer(decoder, head, self._reading)
        self._answering = Batch(decoder) if batching else None
        self._counts = Counter(dict.fromkeys(("passes", "tokens", "forced", "guessed", "guessed_wrongly"), 0))

    def step(self, sequences: list[Sequence]) -> None:
        """Add to the sequences' events. A fault in one's own prompt or answer ends that one alone.

        Of those that are not answering yet, the first is served, and the others if they can share its work.
        """
        answering = [each for each in sequences if not each.reading and not each.questions]
        reading = [each for each in sequences if each.reading]
        scoring = [each for each in sequences if each.questions and not each.reading]
        if begun := self._prefiller.begin(reading):
            self._go_on_from_prompts(begun)
        elif scoring and not sequences[0].reading:
            self._score(scoring)
        elif reading:
            self._go_on_from_prompts(self._prefiller.step([each for each in reading if each.state]))
        for batch in self._batches(answering):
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

    def estimate(self, sequence: Sequence) -> tuple[int, int]:
        """How many of its prompt's tokens are cached, and the most bytes that its state will take."""
        cached = sequence.prompt.tokens_in(self._prefixes.chunks_held(sequence.prompt.keys))
        size = state_bytes(self._decoder, sequence.capacity)
        limbs = states_at_once(sequence.questions.branches, size) if sequence.questions else 0
        return cached, size * (1 + limbs)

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

    def _go_on_from_prompts(self, sequences: list[Sequence]) -> None:
        """Report their progress. The step that ends a prompt gives the answer's first token too."""
        due = []
        for sequence in sequences:
            if sequence.done:
                continue
            sequence.events.append(sequence.progress())
            if sequence.reading:
                continue
            assert sequence.state
            if sequence.questions:
                with failing(sequence):
                    sequence.questions.start(
                        sequence.state.snapshot(), state_bytes(self._decoder, sequence.capacity)
                    )
                sequence.state.close()
                sequence.state = None
            elif sequence.answer:
                sequence.drafter = Drafter(sequence.prompt.ids)
                due.append((sequence, list[int](), sequence.state.hidden[None]))
            else:
                sequence.events.append(Finish("length"))
                sequence.done = True
        for some in self._batches(due):
            self._sample_all(some)
        for sequence, _, _ in reversed(due):  # A state that leaves from the middle is replaced by a copy.
            if self._answering and not sequence.done:
                with failing(sequence):
                    cast(QuantisedState, sequence.state).move_to(self._answering)

    def _score(self, sequences: list[Sequence]) -> None:
        owners = {each.questions: each for each in sequences if each.questions}
        with failing(*sequences):
            for questions, scores in self._scorer.step(list(owners)).items():
                sequence = owners[questions]
                sequence.events += [sequence.progress(), *scores]
                sequence.done = not questions.limbs

    def _batches(self, items: list[T]) -> list[list[T]]:
        return [items] if self.batching and items else [[each] for each in items]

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
        states = [sequence.state for sequence in batch if sequence.state]
        outputs = feed_together(states, counts, self._decoder.embed(ids), np.concatenate(positions))
        self._counts["passes"] += 1
        per_sequence = zip(batch, drafts, outputs, strict=True)
        if due := [
            (each, draft, rows[-1 - len(draft) :]) for each, draft, rows in per_sequence if draft is not None
        ]:
            self._sample_all(due)

    def _sample_all(self, due: list[tuple[Sequence, list[int], Floats]]) -> None:
        """Run the head once, for each sequence's guesses and its hidden rows."""
        estimates = self._head.estimate(np.concatenate([hidden for _, _, hidden in due]))
        for sequence, draft, hidden in due:
            with failing(sequence):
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
