"""`int8`: one scale for each row of activations and each column of weights, after a rotation.

No scale is shared between rows, so a token's result never depends on what it is batched with.
"""

import math
from functools import partial

import numpy as np

from ..checkpoint import Floats
from .blockwise import blockwise_product
from .graph import Value
from .rotations import hadamard, mean_preserving, rotate
from .scheme import Scheme, unit
from .weights import Dense, Norm, pad

_ZERO = np.uint8(128)
_ONE = np.float32(1)
_BLOCK = 32
"""The width of the rotations that cannot be folded into weights, and so cost time."""
_NORMED_STEP = np.float32(4.2 / 127)
"""A normalised row in a random basis is standard normal, whatever it held: 1 value in 37,000 is clipped."""


class Int8(Scheme):
    """The whole residual stream is kept rotated, so reading it takes a norm, a rounding and a product."""

    def in_stream(self, constant: Floats) -> Floats:
        return rotate(constant, mean_preserving(self.width))

    def enter(self, x: Value) -> Value:
        return self.graph.op("MatMul", x, mean_preserving(self.width))

    def leave(self, stream: Value) -> Value:
        return self.graph.op("MatMul", stream, mean_preserving(self.width).T)

    def read(self, stream: Value, norm: Norm, *layers: Dense) -> list[Value]:
        x = self.norm(stream, unit(norm))
        folded = [layer.after(norm).map_inputs(self.in_stream) for layer in layers]
        if len(norm.gain) > self.width:  # Joined rows share a norm, and one of them may dwarf the rest.
            return [self._measured_product(x, layer) for layer in folded]
        codes = self.graph.op("QuantizeLinear", x, _NORMED_STEP, _ZERO)
        return [self._product(codes, _NORMED_STEP, layer) for layer in folded]

    def dense(self, x: Value, layer: Dense) -> Value:
        g = self.graph
        rotation = hadamard(math.gcd(layer.inputs, _BLOCK))
        rotated = g.op("MatMul", g.reshape(x, -1, len(rotation)), rotation)
        layer = layer.map_inputs(partial(rotate, rotation=rotation))
        return self._measured_product(g.reshape(rotated, 1, -1, layer.inputs), layer)

    def head(self, x: Value, layer: Dense) -> Value:
        return blockwise_product(self.graph, x, layer, bits=4, block=128)

    def gelu_mlp(self, stream: Value, norm: Norm, up: Dense, down: Dense) -> Value:
        widen = partial(pad, multiple=_BLOCK)
        return super().gelu_mlp(stream, norm, up.map_outputs(widen), down.map_inputs(widen))

    def _measured_product(self, x: Value, layer: Dense) -> Value:
        """Scale each row by its largest magnitude. A row of zeros gets arbitrary codes, times zero."""
        g = self.graph
        last = np.array([-1])
        peak = g.op("Max", g.op("ReduceMax", x, last), g.op("Neg", g.op("ReduceMin", x, last)))
        step = g.op("Mul", peak, np.float32(1 / 127))  # (1, rows, 1)
        zeros = g.op("Expand", _ZERO, g.op("Shape", x, start=1, end=2))
        codes = g.op("QuantizeLinear", x, g.reshape(step, -1), zeros, axis=1)
        return self.add_bias(g.op("Mul", self._product(codes, _ONE, Dense(layer.weight)), step), layer)

    def _product(self, codes: Value, step: np.float32, layer: Dense) -> Value:
        scales = np.abs(layer.weight).max(axis=1, initial=1e-30) / np.float32(127)
        weight = np.rint(layer.weight / scales[:, None]).astype(np.int8)
        return self.graph.op(
            "ms.MatMulIntegerToFloat", codes, weight.T, step, scales, _ZERO, None, layer.bias
        )
