"""A decoder's attention under `int8`: recent tokens in fp32, and earlier ones in sealed blocks of int8.

Over a long clip, fp32 keys and values would be a quarter of all that a token reads. Each block has a softmax
of its own, so that its probabilities can be rounded to its own scale; the blocks are then weighed by their
shares of the whole. `sealed_memory.py` holds the other half of this: when tokens are sealed.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats
from .graph import Graph, Value
from .rotations import hadamard
from .rounding import UNSIGNED_ZERO, round_probabilities, round_rows, round_weights, row_scales, zeros_like
from .scheme import Qkv

BLOCK = 256
_ONE = np.float32(1)
_LAST = np.array([-1])


def key_rotation(depth: int) -> Floats:
    """Of queries and keys. It changes no score, and spreads the keys' outliers before they are sealed."""
    return hadamard(math.gcd(depth, 64))


def seal(keys: Floats, values: Floats) -> dict[str, NDArray[Any]]:
    """A block's entries of the `sealed.*` inputs, from keys and values of (groups, BLOCK, depth)."""
    key_codes, key_scales = round_weights(keys)
    value_codes, value_scales = round_weights(values.swapaxes(1, 2))
    return {
        "keys": key_codes.swapaxes(1, 2),
        "key_scales": key_scales[:, None] / math.sqrt(keys.shape[-1]),
        "values": value_codes.swapaxes(1, 2),
        "value_scales": value_scales[:, None],
    }


def sealed_attention(g: Graph, qkv: Qkv, layer: int, heads: int, groups: int, depth: int) -> Value:
    """`Scheme.causal_attention`. The inputs `mask` and `block_mask` hide recent tokens and all blocks."""

    def by_head(x: Value, per_group: int) -> Value:
        return g.op("Transpose", g.reshape(x, -1, groups, per_group, depth), perm=(1, 2, 0, 3))

    def appended(part: str, x: Value) -> Value:
        name = f"recent.{layer}.{part}"
        rows = g.op("Concat", g.input(name, (groups, 1, "recent", depth)), by_head(x, 1), axis=2)
        g.output(f"{name}.next", rows)
        return rows

    def sealed(part: str, rows: int, columns: int) -> Value:
        dtype = np.float32 if rows == 1 else np.int8
        return g.input(f"sealed.{layer}.{part}", ("blocks", groups, rows, columns), dtype)

    rotation = key_rotation(depth)
    q, k = (g.op("MatMul", g.reshape(x, -1, len(rotation)), rotation) for x in qkv[:2])
    # A row for each head of a group and each new token, so that a group's keys are read once.
    q = g.reshape(by_head(q, heads // groups), groups, 1, -1, depth)
    scores = g.op("ms.FusedMatMul", q, appended("keys", k), transB=1, alpha=depth**-0.5)
    weights, _, recent_mass = _softmax(g, g.op("Add", scores, g.input("mask", ("rows", "seen"))))
    recent = g.reshape(g.op("MatMul", weights, appended("values", qkv[2])), 1, groups, -1, depth)

    q = g.reshape(q, 1, groups, -1, depth)
    q_scales = row_scales(g, q)
    q = round_rows(g, q, q_scales, zeros_like(g, q_scales, UNSIGNED_ZERO))
    keys = sealed("keys", depth, BLOCK)
    scores = g.op("ms.MatMulIntegerToFloat", q, keys, _ONE, sealed("key_scales", 1, BLOCK), UNSIGNED_ZERO)
    weights, peaks, masses = _softmax(g, g.op("Mul", scores, q_scales))  # (blocks, groups, rows, BLOCK)
    codes, scales = round_probabilities(g, weights, peaks)
    values = sealed("values", BLOCK, depth)
    blocks = g.op("ms.MatMulIntegerToFloat", codes, values, _ONE, sealed("value_scales", 1, depth))

    masses = g.op("Add", masses, g.input("block_mask", (1,)))
    masses = g.op("Concat", g.reshape(recent_mass, 1, groups, -1, 1), masses, axis=0)
    shares = g.op("Softmax", masses, axis=0)
    first, rest = (g.op("Slice", shares, np.array([a]), np.array([b])) for a, b in ((0, 1), (1, 1 << 30)))
    earlier = g.op("ReduceSum", g.op("Mul", blocks, g.op("Mul", rest, scales)), np.array([0]))
    mixed = g.reshape(g.op("Add", g.op("Mul", recent, first), earlier), heads, -1, depth)
    return g.reshape(g.op("Transpose", mixed, perm=(1, 0, 2)), 1, -1, heads * depth)


def _softmax(g: Graph, scores: Value) -> tuple[Value, Value, Value]:
    """Probabilities, each row's largest, and the log of the sum that the row was divided by."""
    weights = g.op("Softmax", scores)
    peaks = g.op("ReduceMax", weights, _LAST)
    return weights, peaks, g.op("Sub", g.op("ReduceMax", scores, _LAST), g.op("Log", peaks))
