"""Rounding to 8 bits, with a step for each row of the last axis."""

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats
from .graph import Graph, Value

UNSIGNED_ZERO = np.uint8(128)
"""The fast kernels multiply an unsigned left side by a signed right side."""
SIGNED_ZERO = np.int8(0)

_LAST = np.array([-1])
_WHOLE_ROW = 1 << 30
"""As a block size. Blocks are rounded on all threads, which a plain `axis` is not."""


def round_weights(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Codes and steps."""
    steps = np.abs(weight).max(axis=-1, initial=1e-30) / np.float32(127)
    return np.rint(weight / steps[..., None]).astype(np.int8), steps


def row_steps(g: Graph, x: Value) -> Value:
    """The step that gives each row's largest magnitude the code 127."""
    return g.op("Mul", g.op("ReduceMax", g.op("Abs", x), _LAST), np.float32(1 / 127))


def zeros_like(g: Graph, steps: Value, zero: np.uint8 | np.int8) -> Value:
    return g.op("Expand", zero, g.op("Shape", steps))


def round_rows(g: Graph, x: Value, steps: Value, zeros: Value | None) -> Value:
    """A row of zeros gets arbitrary codes, times a step of zero."""
    return g.op("QuantizeLinear", x, steps, zeros, axis=-1, block_size=_WHOLE_ROW)


def round_probabilities(g: Graph, x: Value, peaks: Value) -> tuple[Value, Value]:
    """Codes from 0 to 255, and steps. `peaks` holds each row's largest."""
    steps = g.op("Mul", peaks, np.float32(1 / 255))
    return round_rows(g, x, steps, None), steps
