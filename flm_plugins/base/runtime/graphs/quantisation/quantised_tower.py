"""Eight bits for a vision tower, which is most of the work. Attention's two products are in int8 as well."""

import math
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter

import numpy as np

from flm_plugins.base.runtime.checkpoint import Floats

from ..graph import Value
from ..reuse import Reuse
from ..scheme import Qkv
from ..weights import Dense, Norm, pad
from .calibration import balance
from .quantised import Quantised
from .recipe import attention_site
from .rounding import (
    UNSIGNED_ZERO,
    Zero,
    random_rotation,
    right_zero,
    rotate,
    round_probabilities,
    round_rows,
    wide_scales,
    zeros_like,
)

_WIDEST_BAND = 2304
"""An MLP's inner channels are taken a band at a time, so that they stay in the processor's cache."""
_BALANCED_MLPS = 3
"""Balancing an MLP's inner channels takes two more passes. It pays only where later layers amplify errors."""
_FIRST, _LAST = np.array([0]), np.array([-1])


class QuantisedTower(Quantised):
    rotation_width = 32

    _mlps = 0

    def round(self, x: Value) -> tuple[Value, Value]:
        g = self.graph
        scales = wide_scales(g, x)
        return round_rows(g, x, scales, zeros_like(g, scales, UNSIGNED_ZERO)), scales

    def gelu_mlp(self, stream: Value, norm: Norm, up: Dense, down: Dense) -> Value:
        g, self._mlps = self.graph, self._mlps + 1
        x, (up,) = self.balanced_norm(stream, norm, [up])
        passes = {}
        if self._mlps <= _BALANCED_MLPS:
            passes["Mul"], passes["Add"], (down,) = balance([down], self.calibration, floor=0.3, centre=True)
        count = math.ceil(up.outputs / _WIDEST_BAND)
        widen = partial(pad, multiple=count * self.rotation_width)
        up, down = up.map_outputs(widen), down.map_inputs(widen)
        size = up.outputs // count
        bands = [itemgetter(np.s_[..., start : start + size]) for start in range(0, up.outputs, size)]
        parts = []
        for inner, band in zip(self.linear(x, list(map(up.map_outputs, bands))), bands, strict=True):
            inner = self.gelu(inner)
            for operator, operand in passes.items():
                inner = g.op(operator, inner, band(widen(operand)))
            parts += self.linear(inner, [replace(down, bias=None).map_inputs(band)])
        return self.add_bias(reduce(partial(g.op, "Add"), parts), down)

    def self_attention(
        self, stream: Value, norm: Norm, q: Dense, k: Dense, v: Dense, out: Dense, heads: int, window: int = 0
    ) -> Value:
        if window:
            return super().self_attention(stream, norm, q, k, v, out, heads, window)
        # Attention averages values, so what balances its output can be done to them, in their weights.
        gain, shift, (out,) = balance([out], self.calibration, floor=0.1, centre=True)
        v = v.map_outputs(partial(np.multiply, gain))
        v = replace(v, bias=shift if v.bias is None else v.bias + shift)
        # Evening out queries against keys, and rotating within each head, change no score.
        even = _evening(q.after(norm), k.after(norm))
        q, k = q.map_outputs(partial(np.multiply, even)), k.map_outputs(partial(np.multiply, 1 / even))
        turn = partial(rotate, rotation=random_rotation(self.width // heads))
        x, (q, k, v) = self.balanced_norm(stream, norm, [layer.map_outputs(turn) for layer in (q, k, v)])
        # The keys' bias changes no probability.
        queries, keys, values = self.linear(x, [q, replace(k, bias=None), v])
        mixed = self.attention(attention_site(out), (queries, keys, values), heads)
        return self.linear(mixed, [out.map_inputs(turn)], rotated=True)[0]

    def attention(self, site: str, qkv: Qkv, heads: int) -> Value:
        return self.attention_in(self.recipe[site], qkv, heads)

    def attention_in(self, scheme: str, qkv: Qkv, heads: int) -> Value:
        """Under `int8`, keys and values are taken relative to their means, which are large and shared.

        That leaves the softmax as it was. It also gives the mean value, not nothing, for the many
        probabilities that are too small to survive rounding.
        """
        g, zero = self.graph, right_zero()
        if scheme != "int8":
            return self.exact_attention(qkv, heads)
        # The mean over rows is ten times as fast for a matrix as for a batch of one.
        q, k, v = (g.reshape(x, -1, self.width) for x in qkv)
        k_mean, v_mean = (g.op("ReduceMean", x, _FIRST) for x in (k, v))
        if reuse := self.reuse:
            k_mean, v_mean = (reuse.shared(mean, self.width) for mean in (k_mean, v_mean))
        k, v = g.op("Sub", k, k_mean), g.op("Sub", v, v_mean)
        # Only for keys is a scale in each row free.
        q_scales, k_scales, v_scales = (self._head_scales(x, heads) for x in (q, k, v))
        q_scales, v_scales = (g.op("ReduceMax", scales, _FIRST) for scales in (q_scales, v_scales))
        q, k = (
            self._round_heads(q, q_scales, heads, UNSIGNED_ZERO),
            self._round_heads(k, k_scales, heads, zero),
        )
        if reuse:
            k, k_scales = reuse.completed(k, self.width, zero.dtype), reuse.completed(k_scales, heads)
            v, v_scales = self._completed_values(reuse, v, v_scales, heads, zero)
        else:
            v = self._round_heads(v, v_scales, heads, zero)
        k, score_scales = (g.op("Transpose", x) for x in (k, g.op("Mul", q_scales, k_scales)))
        root = np.float32((self.width // heads) ** -0.5)
        # Head by head, so that the scores stay in the processor's cache from one product to the next.
        by_axis = (q, 1), (k, 0), (v, 1), (score_scales, 0), (v_scales, 1)
        split = (g.ops(heads, "Split", x, axis=axis, num_outputs=heads) for x, axis in by_axis)
        mixed = []
        for q, k, v, score_scale, v_scale in zip(*split, strict=True):
            scores = g.op("ms.MatMulIntegerToFloat", q, k, root, score_scale, UNSIGNED_ZERO, zero)
            weights = g.op("Softmax", scores)
            codes, scales = round_probabilities(g, weights, g.op("ReduceMax", weights, _LAST))
            mixed.append(g.op("ms.MatMulIntegerToFloat", codes, v, scales, v_scale, None, zero))
        return g.reshape(g.op("Add", g.op("Concat", *mixed, axis=1), v_mean), 1, -1, self.width)

    def _head_scales(self, x: Value, heads: int) -> Value:
        """(rows, heads)"""
        g = self.graph
        return g.reshape(wide_scales(g, g.reshape(x, -1, self.width // heads)), -1, heads)

    def _round_heads(self, x: Value, scales: Value, heads: int, zero: Zero) -> Value:
        """Codes (rows, width), given scales (rows or 1, heads)."""
        g, depth = self.graph, self.width // heads
        every = g.op("Expand", scales, g.op("Concat", g.op("Shape", x, end=1), np.array([heads]), axis=0))
        return g.op("QuantizeLinear", x, every, zeros_like(g, every, zero), axis=1, block_size=depth)

    def _completed_values(
        self, reuse: Reuse, v: Value, scales: Value, heads: int, zero: Zero
    ) -> tuple[Value, Value]:
        """Codes for all patches, and their scales. New values may be larger than any in the key frame."""
        g, one = self.graph, np.float32(1)
        old_scales = reuse.in_key_frame(scales, heads)
        scales = g.op("ReduceMax", g.op("Concat", old_scales, scales, axis=0), _FIRST)
        new = self._round_heads(v, scales, heads, zero)
        old = g.op("DequantizeLinear", reuse.unchanged(new, self.width, zero.dtype), one, zero)
        ratios = g.reshape(g.op("Div", old_scales, scales), -1, heads, 1)
        old = g.op(
            "QuantizeLinear", g.op("Mul", g.reshape(old, -1, heads, self.width // heads), ratios), one, zero
        )
        return g.op("Concat", g.reshape(old, -1, self.width), new, axis=0), scales


def _evening(q: Dense, k: Dense) -> Floats:
    """What to multiply each query channel by, and divide its key channel by, to make them equally large."""
    q_sizes, k_sizes = (np.linalg.norm(layer.weight, axis=1) + np.float32(1e-20) for layer in (q, k))
    return np.asarray(np.sqrt(k_sizes / np.hypot(q_sizes, 0 if q.bias is None else q.bias)), np.float32)
