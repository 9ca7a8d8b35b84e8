"""A tower's first layers, run for only the patches that differ from a key frame's.

One graph serves both kinds of view. A whole view is given empty `key.*` inputs, and its `key.*.next` outputs
are its state as a key frame. Any other is given that state, and its changed patches alone. Those attend to
each other and to the key frame's other patches, and then take their places among the key frame's rows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .graph import Graph, Value

KEY = "key."
_FIRST = np.array([0])


def reuse_feeds(changed: NDArray[np.bool_], cell_patches: int) -> dict[str, NDArray[np.generic]]:
    """The graph's inputs that place the changed cells among the key frame's. Cells are in the rows' order."""
    count = len(changed)
    return {
        "unchanged": np.flatnonzero(~changed.repeat(cell_patches)),
        "sources": np.where(changed, count + changed.cumsum() - 1, np.arange(count)),
    }


def whole_feeds(cells: int) -> dict[str, NDArray[np.generic]]:
    """Those inputs for a view that has no key frame."""
    return {"unchanged": np.arange(0), "sources": np.arange(cells)}


@dataclass(frozen=True)
class ReuseLimit:
    """This ends reuse sooner than the model would, while the stream still has a row for each patch."""

    layers: int
    cell_patches: int


class Reuse:
    """Each method takes a matrix of the view's own, whose rows are `width` long."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._count = 0
        self.layers = 0
        """How many layers have reused the key frame so far."""

    def in_key_frame(self, x: Value, width: int, dtype: DTypeLike = np.float32) -> Value:
        """What `x` was in the key frame. It has no rows if there is none."""
        name, self._count = f"{KEY}{self._count}", self._count + 1
        self._graph.output(f"{name}.next", x, dtype)
        return self._graph.input(name, (f"{name}.rows", width), dtype)

    def unchanged(self, x: Value, width: int, dtype: DTypeLike = np.float32) -> Value:
        """`x` has a row for each patch. These are the key frame's, for the patches that it lacks."""
        indices = self._graph.input("unchanged", ("unchanged",), np.int64)
        return self._graph.op("Gather", self.in_key_frame(x, width, dtype), indices)

    def completed(self, x: Value, width: int, dtype: DTypeLike = np.float32) -> Value:
        """Rows for all patches, in an order that only attention can ignore."""
        return self._graph.op("Concat", self.unchanged(x, width, dtype), x, axis=0)

    def shared(self, x: Value, width: int) -> Value:
        """`x` is one row. The key frame's takes its place, if there is one."""
        return self._graph.op("Gather", self._after_key_frames(x, width), _FIRST)

    def in_place(self, x: Value, width: int) -> Value:
        """`x` has a row for each changed cell. These are the rows of all cells, in order."""
        sources = self._graph.input("sources", ("cells",), np.int64)
        return self._graph.op("Gather", self._after_key_frames(x, width), sources)

    def _after_key_frames(self, x: Value, width: int) -> Value:
        return self._graph.op("Concat", self.in_key_frame(x, width), x, axis=0)
