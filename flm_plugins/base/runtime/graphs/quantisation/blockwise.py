"""Products with a scale for each small block of weights and activations: slower, and harder to upset."""

import numpy as np

from ..graph import Graph, Value
from ..weights import Dense, pad

_ROWS_AT_ONCE = 4096


def blockwise_product(graph: Graph, x: Value, layer: Dense, *, bits: int, block: int) -> Value:
    """x @ weight.T, with weights of 4 or 8 bits. The operator rounds x to 8 bits in the same blocks."""
    zero = 1 << (bits - 1)
    codes, scales = [], []
    for start in range(0, layer.outputs, _ROWS_AT_ONCE):
        rows = pad(layer.weight[start : start + _ROWS_AT_ONCE], block)
        blocks = rows.reshape(len(rows), -1, block)
        # The range is lopsided, so a block's largest weight takes the long end, whatever its sign.
        low, high = blocks.min(-1, keepdims=True), blocks.max(-1, keepdims=True)
        scale = np.where(-low > high, low, high) / np.float32(-zero)
        code = np.rint(blocks / np.where(scale == 0, 1, scale) + zero).clip(0, 2 * zero - 1).astype(np.uint8)
        codes.append(code if bits == 8 else code[..., ::2] | code[..., 1::2] << 4)
        scales.append(scale[..., 0])
    return graph.op(
        "ms.MatMulNBits",
        x,
        np.concatenate(codes),
        np.concatenate(scales),
        K=layer.inputs,
        N=layer.outputs,
        bits=bits,
        block_size=block,
        accuracy_level=4,
    )
