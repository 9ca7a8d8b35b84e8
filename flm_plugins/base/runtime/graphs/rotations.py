"""Orthogonal matrices that spread an outlier over many channels, so that one scale suits a whole row."""

from functools import cache

import numpy as np

from ..checkpoint import Floats


@cache
def hadamard(width: int) -> Floats:
    """A Hadamard matrix with random signs. `width` is a power of two."""
    matrix = np.ones((1, 1))
    while len(matrix) < width:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    signs = np.random.default_rng(width).choice([-1, 1], (width, 1))
    return np.asarray(signs * matrix / np.sqrt(width), np.float32)


@cache
def mean_preserving(width: int) -> Floats:
    """A random rotation about the all-ones axis. It commutes with both LayerNorm and RMSNorm."""
    rng = np.random.default_rng(width)
    ones = np.ones((width, 1))
    a, b = (np.linalg.qr(np.hstack([ones, rng.standard_normal((width, width - 1))]))[0] for _ in range(2))
    # Both bases start with the same vector; map the rest of one onto the rest of the other.
    signs = np.append(1, rng.choice([-1, 1], width - 1))
    return np.asarray((a * signs) @ b.T, np.float32)


def rotate(array: Floats, rotation: Floats) -> Floats:
    """Rotate the last axis, block by block if it is wider than the rotation."""
    return np.asarray(array.reshape(-1, len(rotation)) @ rotation).reshape(array.shape)
