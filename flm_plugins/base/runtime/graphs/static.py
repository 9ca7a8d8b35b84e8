"""The tower as accelerators want it: standard operators, and shapes that are known when it is compiled.

A view is padded to a fixed number of patches. The padding fills whole windows and merges, and the input
`mask` hides it from attention over all rows, so it never reaches a real row.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats
from .graph import Graph, Value
from .scheme import Scheme
from .weights import Dense, Norm

OPSETS = {"static-17": 17, "static-20": 20}
"""The names of this scheme's graphs. Vendors differ in the opset that they want."""

_MIDDLE = np.float32(127.5)
_HIDDEN = np.float32(-1e4)
"""Its exponential is 0, and half precision holds it."""


def padded(feeds: Mapping[str, NDArray[np.generic]], bucket: int) -> dict[str, NDArray[np.generic]]:
    """`Siglip.feeds` as the inputs of this scheme's graph for `bucket` patches."""
    count = feeds["positions"].shape[1]
    rows = [(0, 0), (0, bucket - count)]
    return {
        "patches": np.pad(feeds["patches"].astype(np.float32) / _MIDDLE - 1, [*rows, (0, 0)]),
        "positions": np.pad(feeds["positions"], rows),
        "mask": np.where(np.arange(bucket) < count, np.float32(0), _HIDDEN).reshape(1, 1, 1, -1),
    }


class Static(Scheme):
    """The weights stay fp32: the vendor's compiler lowers them. A session fixes the size `patches`."""

    def __init__(self, graph: Graph, width: int) -> None:
        super().__init__(graph, width)
        self._mask = graph.input("mask", (1, 1, 1, "patches"))

    def patches(self, layer: Dense) -> Value:
        # Weights that take bytes are too small for half precision, so the pixels come in from -1 to 1.
        weight = layer.weight * _MIDDLE
        pixels = self.graph.input("patches", (1, "patches", layer.inputs))
        return self.exact(
            pixels, Dense(weight, weight.sum(axis=1) + (0 if layer.bias is None else layer.bias))
        )

    def begin_reuse(self) -> None:
        """The number of changed patches is not known when the graph is compiled, so views are whole."""

    def pool(self, stream: Value, count: int) -> Value:
        g = self.graph
        self._mask = g.op("Slice", self._mask, *np.array([[0], [np.iinfo(np.int32).max], [3], [count]]))
        if g.opset >= 18:
            return super().pool(stream, count)
        return g.op("ReduceMean", g.reshape(stream, 1, -1, count, self.width), axes=[2], keepdims=0)

    def gelu(self, x: Value, *, exact: bool = False) -> Value:
        g, f = self.graph, np.float32
        if g.opset >= 20:
            return super().gelu(x, exact=exact)
        if exact:
            curve = g.op("Erf", g.op("Div", x, f(math.sqrt(2))))
        else:
            cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, f(3)), f(0.044715)))
            curve = g.op("Tanh", g.op("Mul", cubic, f(math.sqrt(2 / math.pi))))
        return g.op("Mul", g.op("Mul", x, g.op("Add", curve, f(1))), f(0.5))

    def self_attention(
        self, stream: Value, norm: Norm, q: Dense, k: Dense, v: Dense, out: Dense, heads: int, window: int = 0
    ) -> Value:
        g, head_width = self.graph, self.width // heads

        def scale(array: Floats) -> Floats:
            return array * np.float32(head_width**-0.5)

        shape = (-1, window) if window else (1, -1)
        queries, keys, values = (
            g.reshape(x, *shape, heads, head_width)
            for x in self.read(stream, norm, q.map_outputs(scale), k, v)
        )
        by_head = [0, 2, 1, 3]
        scores = g.op(
            "MatMul", g.op("Transpose", queries, perm=by_head), g.op("Transpose", keys, perm=[0, 2, 3, 1])
        )  # (windows, heads, rows, rows)
        shares = g.op("Softmax", scores if window else g.op("Add", scores, self._mask), axis=3)
        mixed = g.op("MatMul", shares, g.op("Transpose", values, perm=by_head))
        return self.write(g.reshape(g.op("Transpose", mixed, perm=by_head), 1, -1, self.width), out)
