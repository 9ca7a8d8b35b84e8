"""Copies of a decoder's state, from which a sequence can go on. Nothing writes to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats

Arrays = dict[str, NDArray[Any]]
"""Arrays by the names of the decoder's inputs that they fill."""


def array_bytes(array: NDArray[Any]) -> int:
    """With roughly what Python spends on holding it, which matters when a model is tiny."""
    return array.nbytes + 512


@dataclass(frozen=True, eq=False)
class Segment:
    """The keys and values of a run of tokens. Snapshots along one prompt share their earlier segments."""

    arrays: Arrays

    @cached_property
    def bytes(self) -> int:
        return sum(map(array_bytes, self.arrays.values()))


@dataclass(frozen=True, eq=False)
class Snapshot:
    length: int
    segments: tuple[Segment, ...]
    states: Arrays
    hidden: Floats
    """The decoder's output for the last token."""

    @cached_property
    def bytes(self) -> int:
        """Without its segments."""
        return sum(map(array_bytes, (self.hidden, *self.states.values())))


@dataclass(frozen=True)
class Opening:
    """The exact state after the token that opens every prompt.

    That token draws much of all attention, and carries activations hundreds of times the usual size. Eight
    bits lose the rest of its row, and every later token reads the damage. So it is computed once, in fp32.
    """

    token: int
    snapshot: Snapshot

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Opening":
        caches, states = (
            {k: v for k, v in arrays.items() if k.startswith(kind)} for kind in ("cache.", "state.")
        )
        return cls(int(arrays["token"][0]), Snapshot(1, (Segment(caches),), states, arrays["hidden"]))

    def arrays(self) -> Arrays:
        kept = self.snapshot
        return {
            "token": np.array([self.token]),
            "hidden": kept.hidden,
            **kept.states,
            **kept.segments[0].arrays,
        }
