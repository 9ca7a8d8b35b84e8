"""A decoder's attention under `int8`: recent tokens in fp32, and earlier ones in quantised KV blocks.

Over a long clip, fp32 keys and values would be a quarter of all that a token reads. Each block, and each
sequence's recent window, has a softmax of its own, so that probabilities can be rounded to their own scale.
A token's parts are then weighed by their shares of the whole. `engine/batch.py` holds the arrays.

A row's result is the same bit for bit whatever else is in the pass: padding adds exact zeros, after
everything that counts.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checkpoint import Floats
from ..graph import Graph, Value
from ..layers.packing import SEQUENCES, Packing
from ..scheme import Qkv
from .rounding import (
    UNSIGNED_ZERO,
    hadamard,
    round_probabilities,
    round_rows,
    round_weights,
    row_scales,
    zeros_like,
)

BLOCK = 256
WINDOW_STEP = 32
"""The recent window is a multiple of this, so that a softmax over it has only whole vectors."""
_ONE = np.float32(1)
_LAST = np.array([-1])


def key_rotation(depth: int) -> Floats:
    """Of queries and keys. It changes no score, and spreads the keys' outliers before they are rounded."""
    return hadamard(math.gcd(depth, 64))


def quantise_block(keys: Floats, values: Floats) -> dict[str, NDArray[Any]]:
    """A block's entries of the `blocks.*` inputs, from keys and values of (groups, BLOCK, depth)."""
    key_codes, key_scales = round_weights(keys)
    value_codes, value_scales = round_weights(values.swapaxes(1, 2))
    return {
        "keys": key_codes.swapaxes(1, 2),
        "key_scales": key_scales[:, None] / math.sqrt(keys.shape[-1]),
        "values": value_codes.swapaxes(1, 2),
        "value_scales": value_scales[:, None],
    }


def attention_feeds(
    packing: Packing,
    held: Sequence[int],
    blocks: Sequence[Sequence[int]],
    window: int,
    heads: int,
    groups: int,
) -> dict[str, NDArray[np.generic]]:
    """Each sequence has `held` tokens in the window, and its `blocks`, oldest first, at those indices."""
    sequences, longest, shared = len(held), packing.longest, heads // groups
    places = np.array(held)[:, None] + np.arange(longest)
    mask = np.where(np.arange(window) <= places[..., None], np.float32(0), np.float32(-np.inf))
    # A group has a row for each of its heads and each new token, so that its keys are read once.
    queries = (heads * packing.padded[:, None] + np.arange(heads)[:, None]).reshape(sequences, groups, -1)
    owners = np.zeros(max(1, sum(map(len, blocks))), int)
    parts = np.full((sequences, 1 + max(map(len, blocks))), -1)
    for sequence, own in enumerate(blocks):
        owners[list(own)] = sequence
        parts[sequence, : 1 + len(own)] = [sequence, *(sequences + index for index in own)]
    parts, offsets = parts[packing.sequence, None], packing.offset[:, None, None]
    padded = np.where(parts < 0, parts[..., :1], parts)  # With its own, since zero times NaN is not zero.
    written = packing.sequence[:, None], np.arange(groups), places[packing.is_token][:, None]
    return {
        "attention.written": np.stack(np.broadcast_arrays(*written), axis=-1),
        "attention.mask": np.tile(mask, (1, shared, 1))[:, None],
        "attention.queries": queries,
        "attention.block_queries": queries[owners],
        "attention.parts": (padded * heads + np.arange(heads)[:, None]) * longest + offsets,
        "attention.part_mask": np.where(parts < 0, np.float32(-np.inf), np.float32(0)),
    }


def quantised_attention(g: Graph, qkv: Qkv, layer: int, heads: int, groups: int, depth: int) -> Value:
    """`Scheme.causal_attention`."""

    def indices(name: str, *shape: int | str) -> Value:
        return g.input(f"attention.{name}", shape, np.int64)

    def appended(part: str, x: Value) -> Value:
        name = f"recent.{layer}.{part}"
        window = g.input(name, (SEQUENCES, groups, "window", depth))
        rows = g.op(
            "ScatterND", window, indices("written", "tokens", groups, 3), g.reshape(x, -1, groups, depth)
        )
        g.output(f"{name}.next", rows)
        return rows

    def blocks(part: str, rows: int, columns: int) -> Value:
        dtype = np.float32 if rows == 1 else np.int8
        return g.input(f"blocks.{layer}.{part}", ("blocks", groups, rows, columns), dtype)

    def product(left: Value, right: Value, **attributes: Any) -> Value:
        # Unless its left side is transposed, the kernel cuts its sums where shapes and threads suggest.
        transposed = g.op("Transpose", left, perm=(0, 1, 3, 2))
        return g.op("ms.FusedMatMul", transposed, right, transA=1, **attributes)

    rotation = key_rotation(depth)
    q, k = (g.op("MatMul", g.reshape(x, -1, len(rotation)), rotation) for x in qkv[:2])
    q = g.reshape(q, -1, depth)

    queries = g.op("Gather", q, indices("queries", SEQUENCES, groups, "rows"))
    scores = product(queries, appended("keys", k), transB=1, alpha=depth**-0.5)
    scores = g.op("Add", scores, g.input("attention.mask", (SEQUENCES, 1, "rows", "window")))
    weights = g.op("Softmax", scores)
    scales = g.op("Mul", g.op("ReduceMax", weights, _LAST), np.float32(1 / 255))
    recent = g.op("Div", product(weights, appended("values", qkv[2])), scales), scales, scores

    q_scales, readers = row_scales(g, q), indices("block_queries", "blocks", groups, "rows")
    codes = g.op("Gather", round_rows(g, q, q_scales, zeros_like(g, q_scales, UNSIGNED_ZERO)), readers)
    keys = blocks("keys", depth, BLOCK)
    scores = g.op("ms.MatMulIntegerToFloat", codes, keys, _ONE, blocks("key_scales", 1, BLOCK), UNSIGNED_ZERO)
    scores = g.op("Mul", scores, g.op("Gather", q_scales, readers))  # (blocks, groups, rows, BLOCK)
    weights = g.op("Softmax", scores)
    codes, scales = round_probabilities(g, weights, g.op("ReduceMax", weights, _LAST))
    values = blocks("values", BLOCK, depth), _ONE, blocks("value_scales", 1, depth)
    earlier = g.op("ms.MatMulIntegerToFloat", codes, *values), scales, scores

    return _weigh_parts(g, recent, earlier, indices("parts", "tokens", heads, "parts"), heads, depth)


def _weigh_parts(
    g: Graph, recent: Sequence[Value], earlier: Sequence[Value], parts: Value, heads: int, depth: int
) -> Value:
    """A part is its sum of values with the largest weight as 255, the scale of that sum, and its scores."""

    def gathered(first: Value, second: Value, *row: int) -> Value:
        return g.op("Gather", g.reshape(g.op("Concat", first, second, axis=0), -1, *row), parts)

    sums, scales = gathered(recent[0], earlier[0], depth), gathered(recent[1], earlier[1])
    peaks = gathered(g.op("ReduceMax", recent[2], _LAST), g.op("ReduceMax", earlier[2], _LAST))
    peaks = g.op("Add", peaks, g.input("attention.part_mask", ("tokens", 1, "parts")))
    weights = g.op("Exp", g.op("Sub", peaks, g.op("ReduceMax", peaks, _LAST)))  # (tokens, heads, parts)
    # A running sum adds in one order however many parts there are, and a reduction does not.
    total = g.op("Gather", g.op("CumSum", g.op("Div", weights, scales), np.int64(2)), _LAST, axis=2)
    shares = g.reshape(g.op("Div", weights, total), 0, 0, -1, 1)
    return g.reshape(g.op("ms.FusedMatMul", shares, sums, transA=1), 1, -1, heads * depth)
