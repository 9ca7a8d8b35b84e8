"""The operations that architectures are written in, computed plainly in fp32."""

import numpy as np

from .graph import Graph, Value
from .reuse import Reuse, ReuseLimit
from .weights import Dense, Norm

Qkv = tuple[Value, Value, Value]
"""Queries, keys and values."""


class Scheme:
    """A subclass computes the same functions faster, or in the operators that some device takes."""

    cache_type: type[np.floating] = np.float32
    """Of a decoder's remembered keys and values."""

    def __init__(self, graph: Graph, width: int) -> None:
        self.graph = graph
        self.width = width
        """Of the residual stream."""
        self.reuse: Reuse | None = None
        """Set while the stream holds only the patches that differ from a key frame's."""
        self.reuse_limit: ReuseLimit | None = None

    def patches(self, layer: Dense) -> Value:
        """Start a tower's stream: the graph's input `patches`, through a layer that takes their bytes."""
        pixels = self.graph.input("patches", (1, "patches", layer.inputs), np.uint8)
        return self.exact(self.graph.op("Cast", pixels, to=1), layer)

    def begin_reuse(self) -> None:
        """Call it before a tower's first layer, if its `Vision` has a `reuse_cell`."""
        self.reuse = Reuse(self.graph)

    def begin_layer(self, stream: Value) -> Value:
        """A tower calls this before each layer. It ends reuse if that has gone as deep as it may."""
        if self.reuse and (limit := self.reuse_limit):
            if self.reuse.layers == limit.layers:
                return self.end_reuse(stream, limit.cell_patches)
            self.reuse.layers += 1
        return stream

    def end_reuse(self, stream: Value, cell_rows: int = 1) -> Value:
        """Give the stream the key frame's rows for the unchanged cells. Later layers run whole."""
        g, reuse, self.reuse = self.graph, self.reuse, None
        if reuse is None:
            return stream
        cell = cell_rows * self.width
        return g.reshape(reuse.in_place(g.reshape(stream, -1, cell), cell), 1, -1, self.width)

    def pool(self, stream: Value, count: int) -> Value:
        """The mean of each `count` rows. A tower that attends after merging rows must merge with this."""
        rows = self.graph.reshape(stream, 1, -1, count, self.width)
        return self.graph.op("ReduceMean", rows, np.array([2]), keepdims=0)

    def read(self, stream: Value, norm: Norm, *layers: Dense) -> list[Value]:
        """Normalise the stream, and apply each layer to it."""
        x = self.norm(stream, norm)
        return [self.dense(x, layer) for layer in layers]

    def write(self, x: Value, layer: Dense) -> Value:
        """Apply a layer whose result is to be added to the stream."""
        return self.dense(x, layer)

    def dense(self, x: Value, layer: Dense) -> Value:
        return self.exact(x, layer)

    def exact(self, x: Value, layer: Dense) -> Value:
        """A layer that no scheme quantises."""
        return self.add_bias(self.graph.op("MatMul", x, layer.weight.T), layer)

    def head(self, x: Value, layer: Dense) -> Value:
        """Logits good enough to shortlist tokens by."""
        return self.dense(x, layer)

    def add_bias(self, x: Value, layer: Dense) -> Value:
        return x if layer.bias is None else self.graph.op("Add", x, layer.bias)

    def norm(self, x: Value, norm: Norm) -> Value:
        if norm.bias is None:
            return self.graph.op("SimplifiedLayerNormalization", x, norm.gain, epsilon=norm.epsilon)
        return self.graph.op("LayerNormalization", x, norm.gain, norm.bias, epsilon=norm.epsilon)

    def gelu(self, x: Value, *, exact: bool = False) -> Value:
        return self.graph.op("Gelu", x, approximate="none" if exact else "tanh")

    def silu(self, x: Value) -> Value:
        return self.graph.op("ms.QuickGelu", x, alpha=1.0)

    def self_attention(
        self, stream: Value, norm: Norm, q: Dense, k: Dense, v: Dense, out: Dense, heads: int, window: int = 0
    ) -> Value:
        """What a tower's attention adds to the stream. Rows see all rows, or those of their `window`."""
        g, (queries, keys, values) = self.graph, self.read(stream, norm, q, k, v)
        if not window:
            return self.write(self.exact_attention((queries, keys, values), heads), out)
        qkv = (g.reshape(x, -1, window, self.width) for x in (queries, keys, values))
        return self.write(
            g.reshape(g.op("ms.MultiHeadAttention", *qkv, num_heads=heads), 1, -1, self.width), out
        )

    def exact_attention(self, qkv: Qkv, heads: int) -> Value:
        """Over all of a view's rows."""
        g, width, (queries, *others) = self.graph, self.width, qkv
        if self.reuse:
            others = [
                g.reshape(self.reuse.completed(g.reshape(x, -1, width), width), 1, -1, width) for x in others
            ]
        return g.op("ms.MultiHeadAttention", queries, *others, num_heads=heads)

    def causal_attention(self, qkv: Qkv, layer: int, heads: int, groups: int, depth: int) -> Value:
        """A decoder's attention over new and remembered tokens. `groups` of heads share keys and values."""
        g = self.graph
        names = f"cache.{layer}.keys", f"cache.{layer}.values"
        past = [g.input(name, (1, groups, "capacity", depth), self.cache_type) for name in names]
        lengths = g.input("last_index", (1,), np.int32), g.input("length", (), np.int32)
        mixed, *present = g.ops(
            3, "ms.GroupQueryAttention", *qkv, *past, *lengths, num_heads=heads, kv_num_heads=groups
        )
        for name, value in zip(names, present, strict=True):
            g.output(f"{name}.next", value, self.cache_type)
        return mixed

    def gelu_mlp(self, stream: Value, norm: Norm, up: Dense, down: Dense) -> Value:
        """What a tower's MLP adds to the stream."""
        return self.write(self.gelu(*self.read(stream, norm, up)), down)


def unit(norm: Norm) -> Norm:
    """The norm without its gain and bias."""
    return Norm(
        np.ones_like(norm.gain), None if norm.bias is None else np.zeros_like(norm.bias), norm.epsilon
    )
