"""Blocks for building ONNX graphs straight from a checkpoint.

An architecture is described once, in terms of a `Scheme`, which decides how each product is computed.
Activations are (1, rows, width) throughout.
"""

from .graph import Graph, Value
from .layers import packing
from .layers.delta_rule import delta_rule
from .layers.llama import Llama, Rotary
from .layers.siglip import Siglip
from .scheme import Scheme
from .weights import Dense, Norm, Weights

__all__ = [
    "Dense",
    "Graph",
    "Llama",
    "Norm",
    "Rotary",
    "Scheme",
    "Siglip",
    "Value",
    "Weights",
    "delta_rule",
    "packing",
]
