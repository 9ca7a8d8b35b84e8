"""A decoder for CUDA, whose only kernel for attention over remembered tokens is in half precision."""

import numpy as np
import onnx_ir as ir

from .graph import Value
from .scheme import Qkv, Scheme

HALF_ATTENTION = "fp16-attention"


class HalfAttention(Scheme):
    """Everything but attention stays fp32. In fp32 those layers would be left to the CPU."""

    cache_type = np.float16

    def causal_attention(self, qkv: Qkv, layer: int, heads: int, groups: int, depth: int) -> Value:
        q, k, v = (self.graph.op("Cast", x, to=ir.DataType.FLOAT16) for x in qkv)
        mixed = super().causal_attention((q, k, v), layer, heads, groups, depth)
        return self.graph.op("Cast", mixed, to=ir.DataType.FLOAT)
