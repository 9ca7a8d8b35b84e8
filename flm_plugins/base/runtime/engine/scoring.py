"""Scoring given answers to many questions about one prompt.

It is a tree: the prompt, then each question, then the tokens of its answers. Recurrent layers cannot rewind,
so each limb is a sequence of its own that starts from a snapshot, and several limbs share a pass.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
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

_MOST_STATES = 8
_STATES_BYTES = 512 << 20
"""Each limb in a pass has its own copy of the prompt's state."""
_HEAD_ROWS = 16
"""A row of logits is a megabyte."""


def states_at_once(branches: Sequence[Branch], state_bytes: int) -> int:
    limbs = sum(max(1, len(branch.paths)) for branch in branches)
    return max(1, min(limbs, _MOST_STATES, _STATES_BYTES // max(1, state_bytes)))


@dataclass
class _Node:
    """The beginning of some of a question's answers."""

    children: dict[int, "_Node"] = field(default_factory=dict)
    """By the next token."""
    is_answer: bool = False
    scored: bool = False
    """Whether the children have their `logprob`."""
    logprob: float = 0.0
    """Of its last token."""

    def along(self, tokens: Iterable[int]) -> list["_Node"]:
        """The node after each token. Those that are missing are made."""
        node = self
        return [node := node.children.setdefault(token, _Node()) for token in tokens]


class _Tally:
    """One question's answers, as a trie."""

    def __init__(self, index: int, branch: Branch) -> None:
        self.index, self.branch, self.root = index, branch, _Node()
        self.limbs_left = 1 + len(branch.paths)
        for answer in branch.answers:
            self.root.along(answer)[-1].is_answer = True

    def scores(self) -> Scores:
        """Where "car" and "car park" are both answers, what the second has is taken from the first."""
        answers, whole = self.branch.answers, {}
        kept = dict.fromkeys(answers, 1.0)
        for answer in sorted(kept):
            nodes = self.root.along(answer)
            whole[answer] = math.fsum(node.logprob for node in nodes)
            ends = (end for end, node in enumerate(nodes[:-1], 1) if node.is_answer)
            if shorter := answer[: max(ends, default=0)]:
                kept[shorter] -= math.exp(whole[answer] - whole[shorter])
        return Scores(self.index, tuple(whole[each] + math.log(max(kept[each], 1e-9)) for each in answers))


@dataclass
class _Limb:
    tally: _Tally
    start: Snapshot
    ids: Sequence[int]
    """Those that are still to be fed."""
    positions: Positions
    said: _Node | None = None
    """As much of an answer as has been fed, or None for the question itself."""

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
        due: list[tuple[_Node, Floats]] = []
        for limb, hidden in zip(group, outputs, strict=True):
            ended = len(limb.ids) == limb.count
            limb.tally.limbs_left -= ended
            nodes = limb.said.along(limb.ids[: limb.count]) if limb.said else [limb.tally.root] * ended
            for node, row in zip(nodes, hidden[len(hidden) - len(nodes) :], strict=True):
                if not node.scored:
                    node.scored = True
                    due.append((node, row))
        for start in range(0, len(due), self._head_rows):
            some = due[start : start + self._head_rows]
            estimates = self._head.estimate(np.stack([row for _, row in some]))
            for (node, row), estimate in zip(some, estimates, strict=True):
                logits = self._head.refine(estimate, row, np.fromiter(node.children, np.intp))
                total = log_total(logits)
                for token, child in node.children.items():
                    child.logprob = float(logits[token]) - total


def _children(limb: _Limb, end: Snapshot) -> list[_Limb]:
    """The rest of a long limb, or else a question's answers."""
    tally, count = limb.tally, limb.count
    if len(limb.ids) > count:
        said = limb.said and limb.said.along(limb.ids[:count])[-1]
        return [_Limb(tally, end, limb.ids[count:], limb.positions[count:], said)]
    following = int(limb.positions.max()) + 1
    return [
        _Limb(tally, end, path, text_positions(len(path), following), tally.root)
        for path in tally.branch.paths
    ]
