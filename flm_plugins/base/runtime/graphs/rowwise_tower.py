"""`int8` for a vision tower, which bears more rounding than a decoder and is most of the work.

The residual stream is kept rotated, so that reading it needs no rotation and no search for a row's
largest value. Attention's two products are in int8 as well.
"""

import math
from functools import partial, reduce
from operator import itemgetter

import numpy as np

from ..checkpoint import Floats
from .graph import Value
from .rotations import mean_preserving, rotate
from .rounding import SIGNED_ZERO, UNSIGNED_ZERO, round_probabilities, round_rows, row_steps, zeros_like
from .rowwise import Int8
from .scheme import unit
from .weights import Dense, Norm, pad

_NORMED_STEP = np.float32(4.2 / 127)
"""A normalised row in a random basis is standard normal, whatever it held: 1 value in 37,000 is clipped."""
_WIDEST_BAND = 2304
"""An MLP's inner channels are taken a band at a time, so that they stay in the processor's cache."""


class Int8Tower(Int8):
    rotation_width = 32

    def in_stream(self, constant: Floats) -> Floats:
        return rotate(constant, mean_preserving(self.width))

    def leave(self, stream: Value) -> Value:
        return self.graph.op("MatMul", stream, mean_preserving(self.width).T)

    def zeros(self, steps: Value) -> Value:
        return zeros_like(self.graph, steps, UNSIGNED_ZERO)

    def read(self, stream: Value, norm: Norm, *layers: Dense) -> list[Value]:
        x = self.norm(stream, unit(norm))
        folded = [layer.after(norm).map_inputs(self.in_stream) for layer in layers]
        if len(norm.gain) > self.width:  # Joined rows share a norm, and one of them may dwarf the rest.
            return self.products(x, folded)
        codes = self.graph.op("QuantizeLinear", x, _NORMED_STEP, UNSIGNED_ZERO)
        return [self.product(codes, _NORMED_STEP, layer) for layer in folded]

    def gelu_mlp(self, stream: Value, norm: Norm, up: Dense, down: Dense) -> Value:
        count = math.ceil(up.outputs / _WIDEST_BAND)
        widen = partial(pad, multiple=count * self.rotation_width)
        up, down = up.map_outputs(widen), down.map_inputs(widen)
        size = up.outputs // count
        bands = [np.s_[..., start : start + size] for start in range(0, up.outputs, size)]
        inner = self.read(stream, norm, *(up.map_outputs(itemgetter(band)) for band in bands))
        parts = (
            self.write(self.gelu(x), Dense(down.weight[band], down.bias if band is bands[0] else None))
            for x, band in zip(inner, bands, strict=True)
        )
        return reduce(partial(self.graph.op, "Add"), parts)

    def self_attention(
        self, stream: Value, norm: Norm, q: Dense, k: Dense, v: Dense, out: Dense, heads: int, window: int = 0
    ) -> Value:
        if window:
            return super().self_attention(stream, norm, q, k, v, out, heads, window)
        # Rotating within each head changes no score, and costs nothing: it folds into the weights.
        turn = partial(rotate, rotation=mean_preserving(self.width // heads))
        mixed = self._attend(
            self.read(stream, norm, *(layer.map_outputs(turn) for layer in (q, k, v))), heads
        )
        return self.products(mixed, [out.map_inputs(turn).map_outputs(self.in_stream)])[0]

    def _attend(self, qkv: list[Value], heads: int) -> Value:
        """Keys and values are taken relative to their means over the view, which are large and shared.

        That leaves the softmax as it was. It also gives the mean value, not nothing, for the many
        probabilities that are too small to survive rounding.
        """
        g, (q, k, v), depth = self.graph, qkv, self.width // heads
        # The mean over rows is ten times as fast for a matrix as for a batch of one.
        k_mean, v_mean = (g.op("ReduceMean", g.reshape(x, -1, self.width), np.array([0])) for x in (k, v))
        q, q_step = self._round_heads(q, heads, UNSIGNED_ZERO)
        k, k_step = self._round_heads(g.op("Sub", k, k_mean), heads, SIGNED_ZERO)
        v, v_step = self._round_heads(g.op("Sub", v, v_mean), heads, SIGNED_ZERO)
        k = g.op("Transpose", k, perm=(0, 2, 1))
        score_steps = g.reshape(g.op("Mul", q_step, k_step), heads)
        # Head by head, so that the scores stay in the processor's cache from one product to the next.
        split = (g.ops(heads, "Split", x, axis=0, num_outputs=heads) for x in (q, k, v, score_steps))
        sums, weight_steps = [], []
        for q, k, v, step in zip(*split, strict=True):
            scores = g.op("ms.MatMulIntegerToFloat", q, k, np.float32(depth**-0.5), step, UNSIGNED_ZERO)
            weights = g.op("Softmax", scores)
            codes, weight_step = round_probabilities(g, weights, g.op("ReduceMax", weights, np.array([-1])))
            weight_steps.append(weight_step)
            sums.append(g.op("ms.MatMulIntegerToFloat", codes, v, np.float32(1), np.float32(1)))
        steps = g.op("Mul", g.op("Concat", *weight_steps, axis=0), v_step)
        mixed = g.op("Mul", g.op("Concat", *sums, axis=0), steps)  # (heads, rows, depth)
        return g.op("Add", g.reshape(g.op("Transpose", mixed, perm=(1, 0, 2)), 1, -1, self.width), v_mean)

    def _round_heads(self, x: Value, heads: int, zero: np.uint8 | np.int8) -> tuple[Value, Value]:
        """Codes (heads, rows, depth), and a step for each head (heads, 1, 1)."""
        g, depth = self.graph, self.width // heads
        x = g.reshape(g.op("Transpose", g.reshape(x, -1, heads, depth), perm=(1, 0, 2)), heads, 1, -1)
        steps = row_steps(g, x)
        return g.reshape(round_rows(g, x, steps, zeros_like(g, steps, zero)), heads, -1, depth), steps
