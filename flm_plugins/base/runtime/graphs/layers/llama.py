"""The Llama decoder, and the parts of it that its relatives share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flm_plugins.base.runtime.checkpoint import Config, Floats

from ..graph import Value
from ..scheme import Scheme
from ..weights import Norm, Weights


@dataclass(frozen=True)
class Rotary:
    """The rotary tables of the tokens being fed, which every attention layer reads."""

    cos: Value
    sin: Value


class Llama:
    """The graph turns `embeddings` into `hidden` rows, for the new tokens of one or more sequences.

    What it remembers, it reads from inputs and writes to outputs of the same name plus `.next`. The
    scheme adds those for keys and values. A relative may declare a `packing.state`, which keeps its size.
    """

    def __init__(self, config: Config, prefix: str, *, tied: bool) -> None:
        """`prefix` starts the decoder's tensor names. A `tied` head shares the embeddings' matrix."""
        config.require("hidden_act", "silu")
        config.require("attention_bias", False)
        config.require("rope_scaling", None)
        rope = config.get("rope_parameters", config)
        rope.require("rope_type", "default")
        self.prefix = prefix
        self.embeddings = f"{prefix}.embed_tokens.weight"
        self.head = self.embeddings if tied else "lm_head.weight"
        self.width: int = config["hidden_size"]
        self.mlp_width: int = config["intermediate_size"]
        self.layers: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_width: int = config.get("head_dim", self.width // self.heads)
        self.vocabulary: int = config["vocab_size"]
        self.epsilon: float = config.get("rms_norm_eps", 1e-6)
        self.max_positions: int = config.get("max_position_embeddings", 2048)
        rotated = int(self.head_width * rope.get("partial_rotary_factor", 1))
        self.frequencies = 1 / np.float32(rope.get("rope_theta", 10_000)) ** (
            np.arange(0, rotated, 2, dtype=np.float32) / rotated
        )

    def feeds(self, positions: NDArray[np.int64]) -> dict[str, NDArray[np.generic]]:
        """The graph's inputs that follow from where the new tokens stand."""
        angles = self.angles(positions)
        return {"cos": np.cos(angles), "sin": np.sin(angles)}

    def angles(self, positions: NDArray[np.int64]) -> Floats:
        """Rotary angles (tokens, frequencies) for positions (tokens, 3). Llama reads the first axis only."""
        return np.asarray(positions[:, :1].astype(np.float32) * self.frequencies)

    def build(self, s: Scheme, weights: Weights) -> None:
        g, w = s.graph, weights[self.prefix]
        stream = g.input("embeddings", (1, "tokens", self.width))
        cos, sin = (g.input(name, ("tokens", len(self.frequencies))) for name in ("cos", "sin"))
        rotary = Rotary(cos, sin)
        for index in range(self.layers):
            layer = w[f"layers.{index}"]
            stream = g.op("Add", stream, self.mix(s, layer, stream, rotary, index))
            stream = g.op("Add", stream, self._mlp(s, layer, stream))
        g.output("hidden", s.norm(stream, self.norm(w, "norm", self.width)))

    def norm(self, w: Weights, name: str, width: int) -> Norm:
        return Norm(w.tensor(f"{name}.weight", width), None, self.epsilon)

    def mix(self, s: Scheme, w: Weights, stream: Value, rotary: Rotary, index: int) -> Value:
        """What a layer adds to the stream from earlier tokens."""
        inner, shared = self.heads * self.head_width, self.kv_heads * self.head_width
        q, k, v = s.read(
            stream,
            self.norm(w, "input_layernorm", self.width),
            w.dense("self_attn.q_proj", self.width, inner),
            w.dense("self_attn.k_proj", self.width, shared),
            w.dense("self_attn.v_proj", self.width, shared),
        )
        return s.write(self.attend(s, q, k, v, rotary, index), w.dense("self_attn.o_proj", inner, self.width))

    def attend(self, s: Scheme, q: Value, k: Value, v: Value, rotary: Rotary, index: int) -> Value:
        """Rotate queries and keys, and attend to these and all earlier tokens."""
        q, k = (self._rotate(s, x, heads, rotary) for x, heads in ((q, self.heads), (k, self.kv_heads)))
        return s.causal_attention((q, k, v), index, self.heads, self.kv_heads, self.head_width)

    def _rotate(self, s: Scheme, x: Value, heads: int, rotary: Rotary) -> Value:
        first_row = np.zeros(1, np.int64)  # The tables hold just this pass's tokens, in order.
        return s.graph.op(
            "ms.RotaryEmbedding",
            *(x, first_row, rotary.cos, rotary.sin),
            num_heads=heads,
            rotary_embedding_dim=2 * len(self.frequencies),
        )

    def _mlp(self, s: Scheme, w: Weights, stream: Value) -> Value:
        gate, up = s.read(
            stream,
            self.norm(w, "post_attention_layernorm", self.width),
            w.dense("mlp.gate_proj", self.width, self.mlp_width),
            w.dense("mlp.up_proj", self.width, self.mlp_width),
        )
        return s.write(
            s.graph.op("Mul", s.silu(gate), up), w.dense("mlp.down_proj", self.mlp_width, self.width)
        )
