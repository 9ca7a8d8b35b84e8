"""Orthogonal matrices that spread an outlier over many channels, so that one scale suits a whole row."""

from functools import cache

import numpy as np

from flm_plugins.base.runtime.checkpoint import Floats


@cache
def hadamard(width: int) -> Floats:
    """A Hadamard matrix with random signs. `width` is a power of two."""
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
