"""Scoring given answers to many questions about one prompt.

It is a tree: the prompt, then each question, then the tokens of its answers. Recurrent layers cannot rewind,
so each limb is a sequence of its own that starts from a snapshot, and several limbs share a pass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from flm_plugins.base import Scores

from ..architecture import Positions, text_positions
from ..checkpoint import Floats
from ..text.sampling import log_total
from .batch import Batch, QuantisedState, open_state
from .decoder import Decoder, Head
from .prompt import LONGEST_CHUNK, Branch
from .snapshot import Snapshot

Tokens = tuple[int, ...]

_MOST_STATES = 8
_STATES_BYTES = 512 << 20
"""Each limb in a pass has its own copy of the prompt's state."""
_HEAD_ROWS = 16
"""A row of logits is a megabyte."""


def states_at_once(branches: Sequence[Branch], state_bytes: int) -> int:
    limbs = sum(max(1, len(branch.paths)) for branch in branches)
    return max(1, min(limbs, _MOST_STATES, _STATES_BYTES // max(1, state_bytes)))


class _Tally:
    """One question's answers as a trie, and the log-probability of each edge once it is known."""

    def __init__(self, index: int, branch: Branch) -> None:
        self.index, self.branch = index, branch
        self.limbs_left = 1 + len(branch.paths)
        self.unscored: dict[Tokens, set[int]] = {}
        """The tokens that may follow each beginning of an answer."""
        for answer in branch.answers:
            for length, token in enumerate(answer):
                self.unscored.setdefault(answer[:length], set()).add(token)
        self.edges: dict[Tokens, float] = {}

    def scores(self) -> Scores:
        """Where "car" and "car park" are both answers, what the second has is taken from the first."""
        answers = self.branch.answers
        kept = dict.fromkeys(answers, 1.0)
        whole = {a: sum(self.edges[a[:end]] for end in range(1, len(a) + 1)) for a in kept}
        for answer in sorted(kept):
            if shorter := next(
                (answer[:end] for end in range(len(answer) - 1, 0, -1) if answer[:end] in kept), ()
            ):
                kept[shorter] -= np.exp(whole[answer] - whole[shorter])
        return Scores(self.index, tuple(whole[a] + float(np.log(max(kept[a], 1e-9))) for a in answers))


@dataclass
class _Limb:
    tally: _Tally
    start: Snapshot
    ids: Sequence[int]
    """Those that are still to be fed."""
    positions: Positions
    said: Tokens | None = None
    """The answer's tokens that have been fed, or None for the question itself."""

    @property
    def count(self) -> int:
        return min(len(self.ids), LONGEST_CHUNK)


class Scorer:
    def __init__(self, decoder: Decoder, head: Head, batch: Batch | None, width: int) -> None:
        """Without a `batch`, a row depends on what shares its pass, so nothing does."""
        self._decoder, self._head, self._batch = decoder, head, batch
        self._width, self._head_rows = (width, _HEAD_ROWS) if batch else (1, 1)

    def run(self, trunk: Snapshot, branches: Sequence[Branch]) -> Iterator[tuple[int, list[Scores]]]:
        """After each pass: how many tokens it fed, and the questions that it finished."""
        # Depth first, so that few snapshots are held; and by length, so that little is padding.
        limbs = [
            _Limb(_Tally(i, branch), trunk, branch.ids, branch.positions) for i, branch in enumerate(branches)
        ]
        limbs.sort(key=lambda limb: -len(limb.ids))
        while limbs:
            group = [limbs.pop()]
            while limbs and len(group) < self._width and self._fits([*group, limbs[-1]]):
                group.append(limbs.pop())
            limbs += self._feed(group)
            finished = {limb.tally for limb in group if not limb.tally.limbs_left}
            yield sum(limb.count for limb in group), [tally.scores() for tally in finished]

    def _fits(self, group: list[_Limb]) -> bool:
        return len(group) * max(limb.count for limb in group) <= LONGEST_CHUNK

    def _feed(self, group: list[_Limb]) -> list[_Limb]:
        """One pass. Returns the limbs that grow from it."""
        counts = [limb.count for limb in group]
        rows = self._decoder.embed(token for limb in group for token in limb.ids[: limb.count])
        positions = np.concatenate([limb.positions[: limb.count] for limb in group])
        states = [open_state(self._decoder, x.start.length + x.count, x.start, self._batch) for x in group]
        try:
            if self._batch:
                outputs = self._batch.feed(cast(list[QuantisedState], states), counts, rows, positions)
            else:
                outputs = states[0].feed(rows, positions)
            grown = [
                child
                for limb, state in zip(group, states, strict=True)
                if len(limb.ids) > limb.count or (limb.said is None and limb.tally.branch.paths)
                for child in _children(limb, state.snapshot())
            ]
        finally:
            for state in reversed(states):  # A state that leaves from the middle is replaced by a copy.
                state.close()
        self._score(group, np.split(outputs, np.cumsum(counts)[:-1]))
        return grown

    def _score(self, group: list[_Limb], outputs: list[Floats]) -> None:
        due: list[tuple[_Tally, Tokens, set[int], Floats]] = []
        for limb, hidden in zip(group, outputs, strict=True):
            tally, ended = limb.tally, len(limb.ids) == limb.count
            tally.limbs_left -= ended
            if limb.said is None:
                rows: dict[Tokens, Floats] = {(): hidden[-1]} if ended else {}
            else:
                rows = {(*limb.said, *limb.ids[:fed]): row for fed, row in enumerate(hidden, 1)}
            due += [
                (tally, said, tally.unscored.pop(said), row)
                for said, row in rows.items()
                if said in tally.unscored
            ]
        for start in range(0, len(due), self._head_rows):
            some = due[start : start + self._head_rows]
            estimates = self._head.estimate(np.stack([row for *_, row in some]))
            for (tally, said, tokens, row), estimate in zip(some, estimates, strict=True):
                logits = self._head.refine(estimate, row, np.fromiter(tokens, np.intp))
                total = log_total(logits)
                tally.edges |= {(*said, token): float(logits[token]) - total for token in tokens}


def _children(limb: _Limb, end: Snapshot) -> list[_Limb]:
    """The rest of a long limb, or else a question's answers."""
    tally, count = limb.tally, limb.count
    if len(limb.ids) > count:
        said = None if limb.said is None else (*limb.said, *limb.ids[:count])
        return [_Limb(tally, end, limb.ids[count:], limb.positions[count:], said)]
    following = int(limb.positions.max()) + 1
    return [_Limb(tally, end, path, text_positions(len(path), following), ()) for path in tally.branch.paths]
