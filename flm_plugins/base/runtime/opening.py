"""A decoder's exact state after the token that opens every prompt.

That token draws much of all attention, and carries activations hundreds of times the usual size. Eight bits
lose the rest of its row, and every later token reads the damage. So it is computed once, in fp32.
"""

from dataclasses import dataclass, replace

import numpy as np

from .architecture import in_line
from .decoder import Decoder
from .graphs import tally
from .memory import Arrays, PlainMemory, Segment, Snapshot


@dataclass(frozen=True)
class Opening:
    token: int
    snapshot: Snapshot

    @classmethod
    def compute(cls, exact: Decoder, token: int) -> "Opening":
        memory = PlainMemory(exact, 1, None)
        memory.feed(exact.embed([token]), in_line(1))
        snapshot = memory.snapshot()
        states = {name: state for name, state in snapshot.states.items() if not name.startswith(tally.PREFIX)}
        return cls(token, replace(snapshot, states=states))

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
            **kept.segments[0].caches,
        }
