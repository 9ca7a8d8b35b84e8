"""The SigLIP vision tower."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flm_plugins.base.runtime.checkpoint import Config

from ..graph import Value
from ..scheme import Scheme
from ..weights import Dense, Norm, Weights


def patch_order(rows: int, columns: int, merges: Sequence[int]) -> NDArray[np.intp]:
    """Patches' row-major indices, ordered so that each merge of n x n neighbours is a plain reshape."""
    order = np.arange(rows * columns).reshape(rows, columns, 1)
    for n in merges:
        rows, columns = rows // n, columns // n
        order = order.reshape(rows, n, columns, n, -1).swapaxes(1, 2).reshape(rows, columns, -1)
    return order.ravel()


def patches(pixels: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """(height, width, 3) as (patches, size * size * 3), in row-major order."""
    rows, columns = pixels.shape[0] // size, pixels.shape[1] // size
    return pixels.reshape(rows, size, columns, size * 3).swapaxes(1, 2).reshape(rows * columns, -1)


class Siglip:
    """The graph's inputs are `patches`, as bytes, and each patch's row of the table of `positions`."""

    def __init__(self, config: Config, processor: Config) -> None:
        """Sizes that a file may leave out get the defaults that all of transformers' SigLIPs share."""
        config.require("hidden_act", "gelu_pytorch_tanh")
        self.width: int = config["hidden_size"]
        self.mlp_width: int = config.get("intermediate_size", 3072)
        self.layers: int = config.get("num_hidden_layers", 12)
        self.heads: int = config["num_attention_heads"]
        self.patch: int = config["patch_size"]
        self.side: int = config.get("image_size", 224) // self.patch
        """Of the square table of positions."""
        self.epsilon: float = config.get("layer_norm_eps", 1e-6)
        self._mean = np.array(processor["image_mean"], np.float32)
        self._std = np.array(processor["image_std"], np.float32)

    def feeds(self, pixels: NDArray[np.uint8], merges: Sequence[int]) -> dict[str, NDArray[np.generic]]:
        """The graph's inputs for one view. A patch takes the position at its fraction of the picture."""
        rows, columns = pixels.shape[0] // self.patch, pixels.shape[1] // self.patch
        order = patch_order(rows, columns, merges)
        y, x = (np.arange(length, dtype=np.int32) * self.side // length for length in (rows, columns))
        positions = (y[:, None] * self.side + x).ravel()
        return {"patches": patches(pixels, self.patch)[None, order], "positions": positions[None, order]}

    def embed(self, s: Scheme, w: Weights) -> Value:
        g, w = s.graph, w["embeddings"]
        kernel = w.tensor("patch_embedding.weight", self.width, 3, self.patch, self.patch).transpose(
            0, 2, 3, 1
        )
        # Normalising the pixels is folded into the kernel, and the bias into the table of positions.
        layer = Dense((kernel / (255 * self._std)).reshape(self.width, -1))
        bias = w.tensor("patch_embedding.bias", self.width) - (kernel * self._mean / self._std).sum((1, 2, 3))
        table = w.tensor("position_embedding.weight", self.side**2, self.width) + bias
        positions = g.op("Gather", table, g.input("positions", (1, "patches"), np.int32))
        return g.op("Add", s.patches(layer), positions)

    def layer(self, s: Scheme, w: Weights, stream: Value) -> Value:
        stream = self.attend(s, w, s.begin_layer(stream))
        up = w.dense("mlp.fc1", self.width, self.mlp_width, bias=True)
        down = w.dense("mlp.fc2", self.mlp_width, self.width, bias=True)
        return s.graph.op("Add", stream, s.gelu_mlp(stream, self._norm(w, "layer_norm2"), up, down))

    def attend(self, s: Scheme, w: Weights, stream: Value, window: int = 0) -> Value:
        q, k, v, out = (
            w.dense(f"self_attn.{x}_proj", self.width, self.width, bias=True) for x in ("q", "k", "v", "out")
        )
        update = s.self_attention(stream, self._norm(w, "layer_norm1"), q, k, v, out, self.heads, window)
        return s.graph.op("Add", stream, update)

    def finish(self, s: Scheme, w: Weights, stream: Value) -> Value:
        return s.norm(stream, self._norm(w, "post_layernorm"))

    def _norm(self, w: Weights, name: str) -> Norm:
        return w.layer_norm(name, self.width, self.epsilon)
