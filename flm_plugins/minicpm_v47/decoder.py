"""The Qwen3.5 decoder: gated delta-rule layers, with gated attention every few."""

from dataclasses import replace

import numpy as np

from flm_plugins.base.runtime.architecture import Positions
from flm_plugins.base.runtime.checkpoint import Config, Floats
from flm_plugins.base.runtime.graphs import Llama, Norm, Rotary, Scheme, Value, Weights, delta_rule, packing

_PARTS = 2
"""A delta-rule head's values do not mix, so it runs as this many, whose states each fit the L1 cache."""


class Qwen35(Llama):
    def __init__(self, config: Config, prefix: str, *, tied: bool) -> None:
        super().__init__(config, prefix, tied=tied)
        self._kinds: list[str] = config["layer_types"]
        self._taps: int = config["linear_conv_kernel_dim"]
        self._delta_heads: int = config["linear_num_value_heads"]
        self._key_width: int = config["linear_key_head_dim"]
        self._value_width: int = config["linear_value_head_dim"]
        config.require("linear_num_key_heads", self._delta_heads)
        # Frequencies take turns at reading time, height and width, until height's or width's share is spent.
        self._axes = np.zeros(len(self.frequencies), int)
        for axis in (1, 2):
            self._axes[axis : 3 * config["rope_parameters"]["mrope_section"][axis] : 3] = axis

    def angles(self, positions: Positions) -> Floats:
        return np.asarray(positions[:, self._axes].astype(np.float32, order="C") * self.frequencies)

    def norm(self, w: Weights, name: str, width: int) -> Norm:
        norm = super().norm(w, name, width)
        return replace(norm, gain=1 + norm.gain)

    def mix(self, s: Scheme, w: Weights, stream: Value, rotary: Rotary, index: int) -> Value:
        norm = self.norm(w, "input_layernorm", self.width)
        if self._kinds[index] == "linear_attention":
            return self._delta_rule(s, w["linear_attn"], stream, norm, index)
        return self._gated_attention(s, w["self_attn"], stream, norm, rotary, index)

    def _gated_attention(
        self, s: Scheme, w: Weights, stream: Value, norm: Norm, rotary: Rotary, index: int
    ) -> Value:
        g = s.graph
        inner, shared = self.heads * self.head_width, self.kv_heads * self.head_width
        # Each head's rows are its query, then its gate.
        q_proj = w.dense("q_proj", self.width, 2 * inner)
        both = q_proj.weight.reshape(self.heads, 2, self.head_width, self.width)
        q, gate, k, v = s.read(
            stream,
            norm,
            *(replace(q_proj, weight=both[:, half].reshape(inner, self.width)) for half in (0, 1)),
            w.dense("k_proj", self.width, shared),
            w.dense("v_proj", self.width, shared),
        )
        q = _norm_heads(s, q, self.norm(w, "q_norm", self.head_width), self.heads)
        k = _norm_heads(s, k, self.norm(w, "k_norm", self.head_width), self.kv_heads)
        mixed = g.op("Mul", self.attend(s, q, k, v, rotary, index), g.op("Sigmoid", gate))
        return s.write(mixed, w.dense("o_proj", inner, self.width))

    def _delta_rule(self, s: Scheme, w: Weights, stream: Value, norm: Norm, index: int) -> Value:
        g, heads = s.graph, self._delta_heads
        keys, values = heads * self._key_width, heads * self._value_width
        qkv, gate, a, b = s.read(
            stream,
            norm,
            w.dense("in_proj_qkv", self.width, 2 * keys + values),
            w.dense("in_proj_z", self.width, values),
            w.dense("in_proj_a", self.width, heads).map_outputs(_for_each_part),
            w.dense("in_proj_b", self.width, heads).map_outputs(_for_each_part),
        )
        kernel = w.tensor("conv1d.weight", 2 * keys + values, 1, self._taps)[:, 0]
        qkv = packing.causal_convolution(
            g, qkv, kernel, f"{index}.convolution"
        )  # (sequences, longest, width)
        q, k, v = g.ops(3, "Split", s.silu(qkv), np.array([keys, keys, values]), axis=2)
        # An L2 norm is an RMS norm over the root of the width.
        length = Norm(
            np.full(self._key_width, self._key_width**-0.5, np.float32), None, 1e-6 / self._key_width
        )
        q, k = (_norm_heads(s, x, length, heads) for x in (q, k))
        rate = _softplus(s, g.op("Add", a, _for_each_part(w.tensor("dt_bias", heads))), heads * _PARTS)
        decay = g.op("Mul", rate, -np.exp(_for_each_part(w.tensor("A_log", heads))))
        decay, beta = (packing.by_sequence(g, x, heads * _PARTS) for x in (decay, g.op("Sigmoid", b)))
        shape = heads * _PARTS, self._key_width, self._value_width // _PARTS
        past = packing.state(g, f"{index}.recurrent", *shape)
        mixed, present = delta_rule(g, q, k, v, past, decay, beta, _PARTS)
        g.output(f"{past.name}.next", present)
        norm = super().norm(w, "norm", self._value_width)
        mixed = _norm_heads(s, packing.by_token(g, mixed, values), norm, heads)
        return s.write(g.op("Mul", mixed, s.silu(gate)), w.dense("out_proj", values, self.width))


def _softplus(s: Scheme, x: Value, width: int) -> Value:
    """The operator rounds differently past its last whole vector, so every row must fill whole ones."""
    g, missing = s.graph, -width % 4
    if not missing:
        return g.op("Softplus", x)
    padded = g.op("Softplus", g.op("Pad", x, np.array([0, 0, 0, 0, 0, missing])))
    return g.op("Gather", padded, np.arange(width), axis=2)


def _for_each_part(heads: Floats) -> Floats:
    return np.repeat(heads, _PARTS, axis=-1)


def _norm_heads(s: Scheme, x: Value, norm: Norm, heads: int) -> Value:
    width = len(norm.gain)
    return s.graph.reshape(s.norm(s.graph.reshape(x, 0, -1, width), norm), 0, -1, heads * width)
