"""The Qwen3.5 decoder: gated delta-rule layers, with gated attention every few."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from flm_plugins.base.runtime.architecture import Positions
from flm_plugins.base.runtime.checkpoint import Config, Floats
from flm_plugins.base.runtime.graphs import Llama, Norm, Scheme, Step, Value, Weights, delta_rule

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

    def feeds(self, positions: Positions) -> dict[str, NDArray[np.generic]]:
        """`windows` lists the rows that each token's convolution reads."""
        windows = np.arange(len(positions))[:, None] + np.arange(self._taps)
        return super().feeds(positions) | {"windows": windows.astype(np.int32)}

    def angles(self, positions: Positions) -> Floats:
        return np.asarray(positions[:, self._axes].astype(np.float32, order="C") * self.frequencies)

    def norm(self, w: Weights, name: str, width: int) -> Norm:
        norm = super().norm(w, name, width)
        return replace(norm, gain=1 + norm.gain)

    def mix(self, s: Scheme, w: Weights, stream: Value, step: Step, index: int) -> Value:
        norm = self.norm(w, "input_layernorm", self.width)
        if self._kinds[index] == "linear_attention":
            return self._delta_rule(s, w["linear_attn"], stream, norm, index)
        return self._gated_attention(s, w["self_attn"], stream, norm, step, index)

    def _gated_attention(
        self, s: Scheme, w: Weights, stream: Value, norm: Norm, step: Step, index: int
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
        mixed = g.op("Mul", self.attend(s, q, k, v, step, index), g.op("Sigmoid", gate))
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
        qkv = self._convolve(s, qkv, w.tensor("conv1d.weight", 2 * keys + values, 1, self._taps)[:, 0], index)
        q, k, v = g.ops(3, "Split", s.silu(qkv), np.array([keys, keys, values]), axis=2)
        # An L2 norm is an RMS norm over the root of the width.
        length = Norm(
            np.full(self._key_width, self._key_width**-0.5, np.float32), None, 1e-6 / self._key_width
        )
        q, k = (_norm_heads(s, x, length, heads) for x in (q, k))
        rate = g.op("Softplus", g.op("Add", a, _for_each_part(w.tensor("dt_bias", heads))))
        decay = g.op("Mul", rate, -np.exp(_for_each_part(w.tensor("A_log", heads))))
        name = f"state.{index}.recurrent"
        past = g.input(name, (1, heads * _PARTS, self._key_width, self._value_width // _PARTS))
        mixed, present = delta_rule(g, q, k, v, past, decay, g.op("Sigmoid", b), _PARTS)
        g.output(f"{name}.next", present)
        mixed = _norm_heads(s, mixed, super().norm(w, "norm", self._value_width), heads)
        return s.write(g.op("Mul", mixed, s.silu(gate)), w.dense("out_proj", values, self.width))

    def _convolve(self, s: Scheme, x: Value, kernel: Floats, index: int) -> Value:
        """A causal convolution of each channel. The operators made for it are many times slower."""
        g, lag = s.graph, self._taps - 1
        name = f"state.{index}.convolution"
        rows = g.op("Concat", g.input(name, (1, lag, len(kernel))), x, axis=1)
        g.output(f"{name}.next", g.op("Gather", rows, np.arange(-lag, 0), axis=1))
        indices = g.input("windows", ("tokens", self._taps), np.int32)
        windows = g.op("Gather", rows, indices, axis=1)  # (1, tokens, taps, channels)
        # A product with ones adds up the taps faster than a reduction does.
        sums = g.op("MatMul", np.ones((1, self._taps), np.float32), g.op("Mul", windows, kernel.T))
        return g.reshape(sums, 1, -1, len(kernel))


def _for_each_part(heads: Floats) -> Floats:
    return np.repeat(heads, _PARTS, axis=-1)


def _norm_heads(s: Scheme, x: Value, norm: Norm, heads: int) -> Value:
    width = len(norm.gain)
    return s.graph.reshape(s.norm(s.graph.reshape(x, 1, -1, width), norm), 1, -1, heads * width)
