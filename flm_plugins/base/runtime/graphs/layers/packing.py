"""Several sequences in one pass of a decoder.

The stream holds their new tokens end to end, (1, tokens, width), so products with weights waste no row.
A layer that remembers earlier tokens works on (sequences, longest, width) instead, where shorter sequences
are padded. Nothing here lets one sequence's result depend on another's, or on the padding.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...checkpoint import Floats
from ..graph import Graph, Value

SEQUENCES = "sequences"
"""The first axis of an input that has an entry for each sequence."""


class Packing:
    """Where each token of a pass stands."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = np.array(counts)
        self.starts = self.counts.cumsum() - self.counts
        self.longest = max(counts)
        self.is_token = np.arange(self.longest) < self.counts[:, None]
        self.sequence, self.offset = self.is_token.nonzero()
        """Of each token."""
        self.padded = self.starts[:, None] + np.arange(self.longest) * self.is_token
        """(sequences, longest): the token in each place. Padding repeats the sequence's own first."""

    def feeds(self, taps: int) -> dict[str, NDArray[np.generic]]:
        """The inputs that this module's layers may add, for convolutions of `taps`."""
        lag, sequences = taps - 1, np.arange(len(self.counts))[:, None]
        # A convolution's rows are every sequence's last inputs, and then the new tokens.
        history = np.hstack([lag * sequences + np.arange(lag), lag * len(sequences) + self.padded])
        indices = {
            "packing.padded": self.padded,
            "packing.packed": np.flatnonzero(self.is_token)[None],
            "packing.windows": history[:, np.arange(self.longest)[:, None] + np.arange(taps)],
            "packing.tails": history[sequences, self.counts[:, None] + np.arange(lag)],
        }
        feeds = {name: np.ascontiguousarray(array, np.int32) for name, array in indices.items()}
        return {**feeds, "packing.is_token": self.is_token[..., None].astype(np.float32)}


def state(g: Graph, name: str, *shape: int) -> Value:
    """Declare what a layer remembers of each sequence. It starts as zeros; output it as `NAME.next`."""
    return g.input(f"state.{name}", (SEQUENCES, *shape))


def by_sequence(g: Graph, x: Value, width: int) -> Value:
    """(1, tokens, width) as (sequences, longest, width), padded with zeros."""
    rows = g.op(
        "Gather", g.reshape(x, -1, width), g.input("packing.padded", (SEQUENCES, "longest"), np.int32)
    )
    return g.op("Mul", rows, g.input("packing.is_token", (SEQUENCES, "longest", 1)))


def by_token(g: Graph, x: Value, width: int) -> Value:
    """(sequences, longest, width) as (1, tokens, width)."""
    return g.op("Gather", g.reshape(x, -1, width), g.input("packing.packed", (1, "tokens"), np.int32))


def causal_convolution(g: Graph, x: Value, kernel: Floats, name: str) -> Value:
    """From (1, tokens, channels) to (sequences, longest, channels), for a kernel of (channels, taps).

    ONNX Runtime's own operators for this are many times slower.
    """
    channels, taps = kernel.shape
    past = state(g, name, taps - 1, channels)
    rows = g.op("Concat", *(g.reshape(part, -1, channels) for part in (past, x)), axis=0)
    tails = g.input("packing.tails", (SEQUENCES, taps - 1), np.int32)
    g.output(f"{past.name}.next", g.op("Gather", rows, tails))
    windows = g.op("Gather", rows, g.input("packing.windows", (SEQUENCES, "longest", taps), np.int32))
    # A product with ones adds up the taps faster than a reduction does.
    sums = g.op("MatMul", np.ones((1, taps), np.float32), g.op("Mul", windows, kernel.T))
    return g.reshape(sums, 0, 0, channels)
