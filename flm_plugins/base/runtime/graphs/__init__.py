"""Blocks for building ONNX graphs straight from a checkpoint.

An architecture is described once, in terms of a `Scheme`, which decides how each product is computed.
Activations are (1, rows, width) throughout.
"""

from .blockwise import Int8Block
from .delta_rule import delta_rule
from .graph import Graph, Value
from .llama import Llama, Step
from .rowwise import Int8
from .rowwise_tower import Int8Tower
from .scheme import Scheme
from .siglip import Siglip
from .weights import Dense, Norm, Weights

SCHEMES: dict[str, type[Scheme]] = {"int8": Int8, "int8-block": Int8Block, "fp32": Scheme}
"""Fastest first."""
TOWER_SCHEMES = SCHEMES | {"int8": Int8Tower}

__all__ = [
    "SCHEMES",
    "TOWER_SCHEMES",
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
