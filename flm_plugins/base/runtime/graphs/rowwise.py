"""`int8`: one scale for each row of activations and each column of weights, after a rotation.

No scale is shared between rows, so a token's result never depends on what it is batched with.
"""

import math
from functools import partial

import numpy as np

from .blockwise import blockwise_product
from .graph import Graph, Value
from .rotations import hadamard, rotate
from .rounding import UNSIGNED_ZERO, round_rows, round_weights, row_steps, zeros_like
from .scheme import Qkv, Scheme
from .sealed_attention import sealed_attention
from .weights import Dense, Norm


class Int8(Scheme):
    rotation_width = 64
    """A wider rotation spreads an outlier further, and takes longer."""

    def __init__(self, graph: Graph, width: int) -> None:
        super().__init__(graph, width)
        self._zeros: Value | None = None

    def read(self, stream: Value, norm: Norm, *layers: Dense) -> list[Value]:
        return self.products(*self.rotated(self.norm(stream, norm), *layers))

    def dense(self, x: Value, layer: Dense) -> Value:
        return self.products(*self.rotated(x, layer))[0]

    def head(self, x: Value, layer: Dense) -> Value:
        """Four bits, spent only on how tokens differ from the average token."""
        average = layer.weight.mean(axis=0, keepdims=True)
        layer.weight[...] -= average  # A copy would be another gigabyte.
        rotated, (centred,) = self.rotated(x, layer)
        differences = blockwise_product(self.graph, rotated, centred, bits=4, block=128)
        return self.graph.op("Add", differences, self.exact(x, Dense(average)))

    def causal_attention(self, qkv: Qkv, layer: int, heads: int, groups: int, depth: int) -> Value:
        return sealed_attention(self.graph, qkv, layer, heads, groups, depth)

    def rotated(self, x: Value, *layers: Dense) -> tuple[Value, list[Dense]]:
        """Rotated rows, and layers that give from them what they gave from `x`."""
        g, width = self.graph, layers[0].inputs
        rotation = hadamard(math.gcd(width, self.rotation_width))
        x = g.reshape(g.op("MatMul", g.reshape(x, -1, len(rotation)), rotation), 1, -1, width)
        return x, [layer.map_inputs(partial(rotate, rotation=rotation)) for layer in layers]

    def products(self, x: Value, layers: list[Dense]) -> list[Value]:
        """Round `x` once, and apply each layer."""
        steps = row_steps(self.graph, x)
        codes = round_rows(self.graph, x, steps, self.zeros(steps))
        # Given a step for each row, the operator would scale a bias too.
        return [self.add_bias(self.product(codes, steps, Dense(layer.weight)), layer) for layer in layers]

    def product(self, codes: Value, step: Value | np.float32, layer: Dense) -> Value:
        weight, scales = round_weights(layer.weight)
        operands = codes, weight.T, step, scales, UNSIGNED_ZERO, None, layer.bias
        return self.graph.op("ms.MatMulIntegerToFloat", *operands)

    def zeros(self, steps: Value) -> Value:
        """A zero point for each row. A decoder's rows never change in number, and each node slows a token."""
        self._zeros = self._zeros or zeros_like(self.graph, steps, UNSIGNED_ZERO)
        return self._zeros
