"""Eight-bit products for the CPU, in the precision that a recipe gives each site.

Every site's input is first balanced against its weights. `int8` then rotates it, and has a scale for each row
of activations and each column of weights. No scale is shared between rows, so a token's result never depends
on what it is batched with.
"""

import math
from collections.abc import Sequence
from functools import partial

from ..graph import Graph, Value
from ..scheme import Qkv, Scheme
from ..weights import Dense, Norm
from .attention import quantised_attention
from .calibration import Calibration, balance
from .recipe import KEYS, Recipe, site_of
from .rounding import (
    UNSIGNED_ZERO,
    blockwise_product,
    hadamard,
    rotate,
    round_rows,
    round_weights,
    row_scales,
    zeros_like,
)


class Quantised(Scheme):
    rotation_width = 64
    """A wider rotation spreads an outlier further, and takes longer."""

    def __init__(self, graph: Graph, width: int, recipe: Recipe, calibration: Calibration) -> None:
        super().__init__(graph, width)
        self.recipe = recipe
        self.calibration = calibration
        self._zeros: Value | None = None

    def read(self, stream: Value, norm: Norm, *layers: Dense) -> list[Value]:
        return self.linear(*self.balanced_norm(stream, norm, layers))

    def dense(self, x: Value, layer: Dense) -> Value:
        gain, _, layers = balance([layer], self.calibration, floor=0.05, centre=False)
        return self.linear(self.graph.op("Mul", x, gain), layers)[0]

    def head(self, x: Value, layer: Dense) -> Value:
        """Under `int8`, four bits, spent only on how tokens differ from the average token."""
        if self.recipe.scheme != "int8":
            return self.linear(x, [layer])[0]
        average = layer.weight.mean(axis=0, keepdims=True)
        layer.weight[...] -= average  # A copy would be another gigabyte.
        rotated, (centred,) = self._rotated(x, [layer])
        block = 128 if layer.inputs % 256 else 256  # The wider is a sixth faster, if it needs no padding.
        differences = blockwise_product(self.graph, rotated, centred, bits=4, block=block)
        return self.graph.op("Add", differences, self.exact(x, Dense(average)))

    def causal_attention(self, qkv: Qkv, layer: int, heads: int, groups: int, depth: int) -> Value:
        if self.recipe[KEYS] != "int8":
            return super().causal_attention(qkv, layer, heads, groups, depth)
        return quantised_attention(self.graph, qkv, layer, heads, groups, depth)

    def balanced_norm(self, stream: Value, norm: Norm, layers: Sequence[Dense]) -> tuple[Value, list[Dense]]:
        """The normalised stream and its readers. Balancing them goes into the norm, and costs nothing."""
        folded, biased = [layer.after(norm) for layer in layers], norm.bias is not None
        gain, shift, folded = balance(folded, self.calibration, floor=0.01, centre=biased)
        return self.norm(stream, Norm(gain, shift if biased else None, norm.epsilon)), folded

    def linear(self, x: Value, layers: Sequence[Dense], *, rotated: bool = False) -> list[Value]:
        """Apply each layer to `x`. If that is `rotated`, its outliers have been spread already."""
        return self.products(self.recipe[site_of(layers)], x, layers, rotated=rotated)

    def products(self, scheme: str, x: Value, layers: Sequence[Dense], *, rotated: bool) -> list[Value]:
        if scheme == "fp32":
            return [self.exact(x, layer) for layer in layers]
        if scheme == "int8-block":
            found = [blockwise_product(self.graph, x, layer, bits=8, block=32) for layer in layers]
        else:
            found = self._rowwise(x, layers) if rotated else self._rowwise(*self._rotated(x, layers))
        # The operator takes a bias, but would multiply it by each row's scale too.
        return [self.add_bias(y, layer) for y, layer in zip(found, layers, strict=True)]

    def round(self, x: Value) -> tuple[Value, Value]:
        """Unsigned codes, and a scale for each row."""
        scales = row_scales(self.graph, x)
        # A decoder's rows never change in number, and each node slows a token.
        self._zeros = self._zeros or zeros_like(self.graph, scales, UNSIGNED_ZERO)
        return round_rows(self.graph, x, scales, self._zeros), scales

    def _rowwise(self, x: Value, layers: Sequence[Dense]) -> list[Value]:
        codes, scales = self.round(x)
        return [
            self.graph.op("ms.MatMulIntegerToFloat", codes, weight.T, scales, column_scales, UNSIGNED_ZERO)
            for weight, column_scales in (round_weights(layer.weight) for layer in layers)
        ]

    def _rotated(self, x: Value, layers: Sequence[Dense]) -> tuple[Value, list[Dense]]:
        """Rotated rows, and layers that give from them what they gave from `x`."""
        g, width = self.graph, layers[0].inputs
        rotation = hadamard(math.gcd(width, self.rotation_width))
        x = g.reshape(g.op("MatMul", g.reshape(x, -1, len(rotation)), rotation), 1, -1, width)
        return x, [layer.map_inputs(partial(rotate, rotation=rotation)) for layer in layers]
