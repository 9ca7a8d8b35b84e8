"""Blocks for building ONNX graphs straight from a checkpoint.

An architecture is described once, in terms of a `Scheme`, which decides how each product is computed.
Activations are (1, rows, width) throughout.
"""

from .delta_rule import delta_rule
from .graph import Graph, Value
from .llama import Llama, Step
from .scheme import Scheme
from .siglip import Siglip
from .weights import Dense, Norm, Weights

__all__ = [
    "Dense",
    "Graph",
    "Llama",
    "Norm",
    "Scheme",
    "Siglip",
    "Step",
    "Value",
    "Weights",
    "delta_rule",
]
