"""What only ONNX Runtime 1.23 needs, which is the version in AMD's kit: it has no `LinearAttention`."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx_ir as ir

from .graph import Graph, Value, run_node


@cache
def has_linear_attention() -> bool:
    """Whether the installed runtime has the fused operator."""
    x = np.ones((1, 1, 1), np.float32)
    try:
        run_node(
            "ms.LinearAttention", x, x, x, outputs=2, q_num_heads=1, kv_num_heads=1, update_rule="linear"
        )
    except Exception:  # ONNX Runtime's errors have no closer base class.
        return False
    return True


def scanned_delta_rule(
    g: Graph, query: Value, key: Value, value: Value, state: Value, decay: Value, beta: Value, parts: int
) -> Sequence[Value]:
    """`delta_rule` in standard operators."""
    assert state.shape
    name, (heads, key_width, value_width) = state.name, (int(str(size)) for size in state.shape[1:])
    groups = heads // parts

    def by_group(x: Value, *shape: int) -> Value:
        return g.reshape(x, 0, 0, groups, *shape)

    rows = (
        by_group(g.op("Mul", query, np.float32(key_width**-0.5)), 1, 1, key_width),
        by_group(key, 1, 1, key_width),
        by_group(key, 1, key_width, 1),
        by_group(value, parts, 1, value_width),
        by_group(g.op("Exp", decay), parts, 1, 1),
        by_group(beta, parts, 1, 1),
    )
    state = g.reshape(state, 0, groups, parts, key_width, value_width)
    axes = {"num_scan_inputs": len(rows), "scan_input_axes": [1] * len(rows), "scan_output_axes": [1]}
    state, outputs = g.ops(2, "Scan", state, *rows, body=_one_token(f"{name}.step"), **axes)
    return g.reshape(outputs, 0, 0, heads * value_width), g.reshape(state, 0, heads, key_width, value_width)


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
