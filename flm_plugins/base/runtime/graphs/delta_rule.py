"""The gated delta rule. For each token and head, in order:

state = exp(decay) * state
state = state + key.T @ (beta * (value - key @ state))
output = query @ state / sqrt(key width)
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx_ir as ir

from ..sessions import run_node
from .graph import Graph, Value


def delta_rule(
    g: Graph, query: Value, key: Value, value: Value, state: Value, decay: Value, beta: Value, parts: int = 1
) -> Sequence[Value]:
    """The outputs and the next state.

    `state` is a graph's input, (1, heads, key width, value width). The others have a row for each token.
    Each `parts` heads in a row share one query and one key.
    """
    assert state.shape
    name, (heads, key_width, value_width) = state.name, (int(str(size)) for size in state.shape[1:])
    groups = heads // parts
    if has_linear_attention():
        inputs = query, key, value, state, decay, beta
        return g.ops(2, "ms.LinearAttention", *inputs, q_num_heads=groups, kv_num_heads=heads)

    def by_token(x: Value, *shape: int) -> Value:
        return g.reshape(x, -1, groups, *shape)

    rows = (
        by_token(g.op("Mul", query, np.float32(key_width**-0.5)), 1, 1, key_width),
        by_token(key, 1, 1, key_width),
        by_token(key, 1, key_width, 1),
        by_token(value, parts, 1, value_width),
        by_token(g.op("Exp", decay), parts, 1, 1),
        by_token(beta, parts, 1, 1),
    )
    state = g.reshape(state, groups, parts, key_width, value_width)
    step = _one_token(f"{name}.step")
    state, outputs = g.ops(2, "Scan", state, *rows, body=step, num_scan_inputs=len(rows))
    return g.reshape(outputs, 1, -1, heads * value_width), g.reshape(state, 1, heads, key_width, value_width)


def _one_token(name: str) -> ir.Graph:
    """Its values' names start with `name`, since they may not repeat any of the outer graph."""
    nodes: list[ir.Node] = []

    def op(operator: str, *operands: Value) -> Value:
        result = ir.val(f"{name}.{len(nodes)}", ir.DataType.FLOAT)
        nodes.append(ir.node(operator, operands, outputs=[result]))
        return result

    names = "state", "query", "key", "key_column", "value", "kept", "beta"
    inputs = [ir.val(f"{name}.{each}", ir.DataType.FLOAT) for each in names]
    state, query, key, key_column, value, kept, beta = inputs
    state = op("Mul", state, kept)
    error = op("Mul", op("Sub", value, op("MatMul", key, state)), beta)
    state = op("Add", state, op("MatMul", key_column, error))
    outputs = [state, op("MatMul", query, state)]
    return ir.Graph(inputs, outputs, nodes=nodes, name=name)


@cache
def has_linear_attention() -> bool:
    """Whether the installed runtime has the fused operator. The builds in vendors' kits are often too old."""
    x = np.ones((1, 1, 1), np.float32)
    try:
        run_node(
            "ms.LinearAttention", x, x, x, outputs=2, q_num_heads=1, kv_num_heads=1, update_rule="linear"
        )
    except Exception:  # ONNX Runtime's errors have no closer base class.
        return False
    return True
