"""From the decoder's output to logits.

The head is a third of the bytes that a token reads. So a coarse copy of it finds the likely tokens, and
the checkpoint's own rows score those exactly.
"""

import numpy as np
from numpy.typing import NDArray

from .checkpoint import Checkpoint, Floats
from .graphs import Dense, Llama, Scheme, Weights
from .sessions import Session
from .text.sampling import largest

SHORTLIST = 128


def build_head(description: Llama, s: Scheme, weights: Weights) -> None:
    layer = Dense(weights.tensor(description.head, description.vocabulary, description.width))
    s.graph.output("logits", s.head(s.graph.input("hidden", (1, 1, description.width)), layer))


class Head:
    def __init__(self, description: Llama, checkpoint: Checkpoint, session: Session) -> None:
        self._description = description
        self._checkpoint = checkpoint
        self._session = session

    def logits(self, hidden: Floats, also: NDArray[np.intp] | None = None) -> Floats:
        """Exact for the likeliest tokens and for `also`; close for the rest."""
        d = self._description
        logits: Floats = self._session.run(None, {"hidden": hidden[None, None]})[0][0, 0]
        ids = largest(logits, SHORTLIST)
        if also is not None:
            ids = np.union1d(ids, also)
        rows = self._checkpoint.rows(d.head, (d.vocabulary, d.width), ids.tolist())
        logits[ids] = np.einsum("ij,j->i", rows, hidden)  # Unlike `@`, this wakes no BLAS threads.
        return logits
