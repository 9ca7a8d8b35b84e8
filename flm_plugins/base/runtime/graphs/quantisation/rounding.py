"""Rounding to few bits, with a scale for each row or each small block, and rotations that make it lose less.

The fast kernels multiply an unsigned left side by a signed right side. On x86 without VNNI they add each
two neighbouring products in 16 bits, which saturates unless the right side leaves room.
"""

from functools import cache

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from flm_plugins.base.runtime.checkpoint import Floats

from ..graph import Graph, Value, run_node
from ..weights import Dense, pad

UNSIGNED_ZERO = np.uint8(128)
Zero = np.uint8 | np.int8

_ROWS_AT_ONCE = 4096
_LAST = np.array([-1])
_WHOLE_ROW = 1 << 30
"""As a block size. Blocks are rounded on all threads, which a plain `axis` is not."""


@cache
def saturates() -> bool:
    """Whether this processor's products do. Its flags would not tell: an emulator shows its host's."""
    left, right = np.full((16, 64), 255, np.uint8), np.full((64, 16), 127, np.int8)
    return bool((run_node("MatMulInteger", left, right, result=ir.DataType.INT32) != 64 * 255 * 127).any())


def right_zero() -> Zero:
    """The zero point for a right side that is made at run time. Unsigned is slower, and never saturates."""
    return UNSIGNED_ZERO if saturates() else np.int8(0)


def round_weights(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Signed codes and scales, for a right side whose products are summed along this array's last axis."""
    peaks = np.abs(weight).max(axis=-1, initial=1e-30)
    if saturates():
        # Two codes that sum to 128 at most are safe: 255 * 128 < 2**15. Each may round up by a half.
        # That costs under half a bit, where halving every code would cost a whole one.
        pairs = weight[..., :-1:2] + weight[..., 1::2]
        peaks = np.maximum(peaks, np.abs(pairs).max(axis=-1, initial=0))
    scales = peaks / np.float32(127)
    return np.rint(weight / scales[..., None]).astype(np.int8), scales


def row_scales(g: Graph, x: Value) -> Value:
    """The scale that gives each row's largest magnitude the code 127."""
    return g.op("Mul", g.op("ReduceMax", g.op("Abs", x), _LAST), np.float32(1 / 127))


def wide_scales(g: Graph, x: Value) -> Value:
    """`row_scales` for a tensor that outgrows the processor's cache: more nodes, and no copy of it."""
    peaks = g.op("Max", g.op("ReduceMax", x, _LAST), g.op("Neg", g.op("ReduceMin", x, _LAST)))
    return g.op("Mul", peaks, np.float32(1 / 127))


def zeros_like(g: Graph, scales: Value, zero: Zero) -> Value:
    return g.op("Expand", zero, g.op("Shape", scales))


def round_rows(g: Graph, x: Value, scales: Value, zeros: Value | None) -> Value:
    """A row of zeros gets arbitrary codes, times a scale of zero."""
    return g.op("QuantizeLinear", x, scales, zeros, axis=-1, block_size=_WHOLE_ROW)


def round_probabilities(g: Graph, x: Value, peaks: Value) -> tuple[Value, Value]:
    """Codes from 0 to 255, and scales. `peaks` holds each row's largest."""
    scales = g.op("Mul", peaks, np.float32(1 / 255))
    return round_rows(g, x, scales, None), scales


def blockwise_product(graph: Graph, x: Value, layer: Dense, *, bits: int, block: int) -> Value:
    """x @ weight.T, with weights of 4 or 8 bits. x gets 8 bits in the same blocks: slower, and safer."""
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


@cache
def hadamard(width: int) -> Floats:
    """With random signs. It spreads an outlier over `width` channels, which must be a power of two."""
    matrix = np.ones((1, 1))
    while len(matrix) < width:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    signs = np.random.default_rng(width).choice([-1, 1], (width, 1))
    return np.asarray(signs * matrix / np.sqrt(width), np.float32)


@cache
def random_rotation(width: int) -> Floats:
    """A dense one, of any width."""
    normal = np.random.default_rng(width).standard_normal((width, width))
    return np.asarray(np.linalg.qr(normal)[0], np.float32)


def rotate(array: Floats, rotation: Floats) -> Floats:
    """Rotate the last axis, block by block if it is wider than the rotation."""
    return np.asarray(array.reshape(-1, len(rotation)) @ rotation).reshape(array.shape)
