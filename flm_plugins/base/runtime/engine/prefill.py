"""Reading prompts into the decoder, a short step at a time.

The first prompt of a step decides what the step is: a run of the tower, or a pass of the decoder. The others
join in if they need the same and there is room. So nobody waits for a batch to fill.
"""

from itertools import islice

import numpy as np

from .batch import Batch, feed_together, fit_one_pass, open_state, opening_for
from .caches import PrefixCache, ViewCache
from .decoder import Decoder
from .prompt import View
from .sequence import Sequence, failing
from .supply import ViewSupply
from .tower import Tower, Work


class Prefiller:
    def __init__(
        self,
        tower: Tower | None,
        decoder: Decoder,
        views: ViewCache,
        prefixes: PrefixCache,
        batch: Batch | None,
    ) -> None:
        """Without a `batch`, a row depends on what shares its pass, so nothing does."""
        self._tower, self._decoder, self._batch = tower, decoder, batch
        self._views, self._prefixes = views, prefixes

    def begin(self, sequences: list[Sequence]) -> list[Sequence]:
        """Resume from the prefix cache those that have not begun and need not wait. Return them."""
        begun = []
        for sequence in sequences:
            if sequence.state is None and not self._should_wait(sequence, sequences):
                with failing(sequence):
                    self._resume(sequence)
                begun.append(sequence)
        return begun

    def step(self, sequences: list[Sequence]) -> list[Sequence]:
        """Take the first sequence a step further, and any others that can share it. Return those."""
        first, *others = sequences
        if work := self._next_work(first, []):
            return self._encode({first: work}, others)
        if first.done:
            return [first]
        group = [first]
        for other in others if self._batch else ():
            if other.views.gather(other.chunk) and fit_one_pass(
                [s.chunk.stop - s.chunk.start for s in (*group, other)]
            ):
                group.append(other)
        with failing(*group):
            self._feed(group)
        return group

    def _should_wait(self, sequence: Sequence, others: list[Sequence]) -> bool:
        """Whether another is on its way to a snapshot from which this one could resume."""
        keys = sequence.prompt.keys
        lacking = set(keys[self._prefixes.chunks_held(keys) :]) if self._prefixes.limit else set()
        return any(
            lacking.intersection(other.prompt.snapshot_keys, other.prompt.keys[other.chunks_read :])
            for other in others
            if other.state
        )

    def _resume(self, sequence: Sequence) -> None:
        prompt = sequence.prompt
        sequence.chunks_read, snapshot = self._prefixes.resume(prompt.keys, prompt.snapshot_keys)
        sequence.cached = prompt.tokens_in(sequence.chunks_read)
        sequence.views = ViewSupply(prompt.views, self._tower, self._views, start=sequence.cached)
        start = snapshot or opening_for(self._decoder, prompt.ids[0])
        sequence.state = open_state(self._decoder, sequence.capacity, start, self._batch)
        if not snapshot and sequence.state.length == sequence.chunk.stop:  # The opening was the whole chunk.
            sequence.chunks_read += 1

    def _next_work(self, sequence: Sequence, running: list[View]) -> dict[View, Work]:
        with failing(sequence):
            return sequence.views.next_work(sequence.chunk.views, running)
        return {}

    def _encode(self, due: dict[Sequence, dict[View, Work]], others: list[Sequence]) -> list[Sequence]:
        """Fill the tower's run with the others' views, since a view to each core is the fastest."""
        assert self._tower
        for other in others:
            if work := self._next_work(other, [view for views in due.values() for view in views]):
                due[other] = work
        with failing(*due):
            results = iter(self._tower.run([each for work in due.values() for each in work.values()]))
            for sequence, work in due.items():
                sequence.views.accept(work, islice(results, len(work)))
        return list(due)

    def _feed(self, group: list[Sequence]) -> None:
        states, rows, positions = [], [], []
        for sequence in group:
            prompt, chunk, state = sequence.prompt, sequence.chunk, sequence.state
            assert state
            embeddings = self._decoder.embed(prompt.ids[chunk.start : chunk.stop])
            sequence.views.fill(embeddings, chunk)
            states.append(state)
            rows.append(embeddings[state.length - chunk.start :])
            positions.append(prompt.positions[state.length : chunk.stop])
        feed_together(states, list(map(len, rows)), np.concatenate(rows), np.concatenate(positions))
        for sequence, state in zip(group, states, strict=True):
            prompt = sequence.prompt
            if (key := prompt.keys[sequence.chunks_read]) in prompt.snapshot_keys:
                self._prefixes.save(key, state, prompt.snapshot_keys)
            sequence.chunks_read += 1
