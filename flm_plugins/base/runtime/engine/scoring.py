"""Scoring given answers to many questions about one prompt.

It is a tree: the prompt, then each question, then the tokens of its answers. Recurrent layers cannot rewind,
so each limb is a sequence of its own that starts from a snapshot. Several limbs share a pass, even those of
different requests.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from flm_plugins.base import Scores

from ..architecture import Positions, text_positions
from ..checkpoint import Floats
from ..text.sampling import log_total
from .batch import Batch, feed_together, fit_one_pass, open_state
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


@dataclass(eq=False)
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

    @property
    def grows(self) -> bool:
        """Whether other limbs start where this pass leaves it."""
        return len(self.ids) > self.count or (self.said is None and bool(self.tally.branch.paths))


class Questions:
    """One request's questions, and what is left to feed of them."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        self.branches = branches
        self.size = sum(branch.size for branch in branches)
        self.fed = 0
        self.limbs: list[_Limb] = []
        """The last goes first, so that the walk is depth first and few snapshots are held."""
        self.width = 1
        """The most of its limbs that may be in one pass."""

    def start(self, trunk: Snapshot, state_bytes: int) -> None:
        """`trunk` is the state after the prompt. Limbs go by length, so that little of a pass is padding."""
        self.width = states_at_once(self.branches, state_bytes)
        limbs = (
            _Limb(_Tally(i, each), trunk, each.ids, each.positions) for i, each in enumerate(self.branches)
        )
        self.limbs = sorted(limbs, key=lambda limb: -len(limb.ids))


class Scorer:
    def __init__(self, decoder: Decoder, head: Head, batch: Batch | None) -> None:
        """Without a `batch`, a row depends on what shares its pass, so nothing does."""
        self._decoder, self._head, self._batch = decoder, head, batch
        self._head_rows = _HEAD_ROWS if batch else 1

    def step(self, requests: Sequence[Questions]) -> dict[Questions, list[Scores]]:
        """Run one pass, for the first request and any others that fit. Return what each of those finished."""
        owners: dict[_Limb, Questions] = {}
        for request in requests:
            for limb in request.limbs[: -request.width - 1 : -1]:
                if owners and not (self._batch and fit_one_pass([each.count for each in (*owners, limb)])):
                    break
                owners[request.limbs.pop()] = request
        finished: dict[Questions, set[_Tally]] = {request: set() for request in owners.values()}
        for (limb, request), grown in zip(owners.items(), self._feed(list(owners)), strict=True):
            request.fed += limb.count
            request.limbs += grown
            if not limb.tally.limbs_left:
                finished[request].add(limb.tally)
        return {request: [tally.scores() for tally in tallies] for request, tallies in finished.items()}

    def _feed(self, group: list[_Limb]) -> list[list[_Limb]]:
        """Run one pass, and return the limbs that grow from each."""
        counts = [limb.count for limb in group]
        rows = self._decoder.embed(token for limb in group for token in limb.ids[: limb.count])
        positions = np.concatenate([limb.positions[: limb.count] for limb in group])
        states = [open_state(self._decoder, x.start.length + x.count, x.start, self._batch) for x in group]
        try:
            outputs = feed_together(states, counts, rows, positions)
            grown = [
                _children(limb, state.snapshot()) if limb.grows else []
                for limb, state in zip(group, states, strict=True)
            ]
        finally:
            for state in reversed(states):  # A state that leaves from the middle is replaced by a copy.
                state.close()
        self._score(group, outputs)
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
