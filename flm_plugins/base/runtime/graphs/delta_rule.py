"""The gated delta rule. For each token and head, in order:

state = exp(decay) * state
state = state + key.T @ (beta * (value - key @ state))
output = query @ state / sqrt(key width)
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from .graph import Graph, Value


def delta_rule(
    g: Graph, query: Value, key: Value, value: Value, state: Value, decay: Value, beta: Value
) -> Sequence[Value]:
    """The outputs and the next state.

    `state` is a graph's input, (1, heads, key width, value width). The others have a row for each token.
    """
    assert state.shape
    heads, key_width, value_width = (int(str(size)) for size in state.shape[1:])
    if has_linear_attention():
        inputs = query, key, value, state, decay, beta
        return g.ops(2, "ms.LinearAttention", *inputs, q_num_heads=heads, kv_num_heads=heads)

    def by_token(x: Value, *shape: int) -> Value:
        return g.reshape(x, -1, 1, heads, *shape)

    rows = (
        by_token(g.op("Mul", query, np.float32(key_width**-0.5)), 1, key_width),
        by_token(key, 1, key_width),
        by_token(key, key_width, 1),
        by_token(value, 1, value_width),
        by_token(g.op("Exp", decay), 1, 1),
        by_token(beta, 1, 1),
    )
    step = _one_token(f"{state.name}.step")
    state, outputs = g.ops(2, "Scan", state, *rows, body=step, num_scan_inputs=len(rows))
    return g.reshape(outputs, 1, -1, heads * value_width), state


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
    x, y = (ir.val(name, ir.DataType.FLOAT, (1, 1, 1)) for name in "xy")
    attributes: dict[str, int | str] = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"}
    node = ir.node(
        "LinearAttention", [x] * 3, attributes, domain="com.microsoft", outputs=[y, ir.val("state")]
    )
    graph = ir.Graph([x], [y], nodes=[node], opset_imports={"": 17, node.domain: 1}, name="probe")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        model = ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString()
        ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception:  # ONNX Runtime's errors have no closer base class.
        return False
    return True
