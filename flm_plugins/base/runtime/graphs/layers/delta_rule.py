"""The gated delta rule. For each token and head, in order:

state = exp(decay) * state
state = state + key.T @ (beta * (value - key @ state))
output = query @ state / sqrt(key width)
"""

from collections.abc import Sequence

from .. import ort_1_23
from ..graph import Graph, Value


def delta_rule(
    g: Graph, query: Value, key: Value, value: Value, state: Value, decay: Value, beta: Value, parts: int = 1
) -> Sequence[Value]:
    """The outputs and the next state.

    `state` is a graph's input, (sequences, heads, key width, value width). The others are (sequences,
    longest, width), and a `decay` and `beta` of zero leave the state alone. Each `parts` heads in a row
    share one query and one key.
    """
    assert state.shape
    heads, inputs = int(str(state.shape[1])), (query, key, value, state, decay, beta)
    if not ort_1_23.has_linear_attention():
        return ort_1_23.scanned_delta_rule(g, *inputs, parts)
    return g.ops(2, "ms.LinearAttention", *inputs, q_num_heads=heads // parts, kv_num_heads=heads)
