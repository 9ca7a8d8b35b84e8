"""Rounding to 8 bits, with a scale for each row of the last axis.

The fast kernels multiply an unsigned left side by a signed right side. On x86 without VNNI they add each
two neighbouring products in 16 bits, which saturates unless the right side leaves room.
"""

from functools import cache

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from flm_plugins.base.runtime.checkpoint import Floats

from ..graph import Graph, Value, run_node

UNSIGNED_ZERO = np.uint8(128)
Zero = np.uint8 | np.int8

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
